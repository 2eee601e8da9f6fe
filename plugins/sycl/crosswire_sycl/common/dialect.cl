// What every kernel starts with: the names that the core's prelude asks for, and a few helpers.

typedef char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef ulong u64;
typedef float f32;
#ifdef HAS_F64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#endif

#define FUNCTION static inline __attribute__((always_inline))
#define KERNEL kernel void
#define GLOBAL global
#define LOCAL local
#define RESTRICT restrict
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define LOCAL_ID ((i32)get_local_id(0))
#define GROUP_ID ((i64)get_group_id(0))

#define bits_of_f32 as_uint
#define f32_of_bits as_float

// The CPU runtime vectorises casts of half, but not vload_half: they are 7 times as fast.
#ifdef cl_khr_fp16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
FUNCTION f32 load_f16(u16 bits) { return (f32)as_half(bits); }
FUNCTION u16 store_f16(f32 x) { return as_ushort((half)x); }
#else
FUNCTION f32 load_f16(u16 bits) { return vload_half(0, (private half*)&bits); }

FUNCTION u16 store_f16(f32 x) {
    u16 bits;
    vstore_half_rte(x, 0, (private half*)&bits);
    return bits;
}
#endif
