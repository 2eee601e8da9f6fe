// What every kernel starts with: the names that the core's prelude asks for, and a few helpers.
// It includes no header, so NVRTC alone can compile it.

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

#define HAS_F64
#define FUNCTION __device__ __forceinline__
#define KERNEL extern "C" __global__ void
#define GLOBAL
#define LOCAL __shared__
#define RESTRICT __restrict__
#define BARRIER() __syncthreads()
#define LOCAL_ID ((i32)threadIdx.x)
#define GROUP_ID ((i64)blockIdx.x)
#define ALIGNED(bytes) alignas(bytes)
#define LARGER(a, b) fmax(a, b)
#define RATIO(a, b) (sizeof(a) == 4 ? __fdividef(a, b) : (a) / (b))
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)

constexpr int WARP = 32;
constexpr u32 ALL_LANES = 0xffffffffu;

FUNCTION u32 bits_of_f32(f32 x) { return __float_as_uint(x); }
FUNCTION f32 f32_of_bits(u32 bits) { return __uint_as_float(bits); }

FUNCTION f32 load_f16(u16 bits) {
    f32 x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

FUNCTION u16 store_f16(f32 x) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}

#if __CUDA_ARCH__ >= 800
#define HAS_OWN_F32

// The instruction for a pair has four times the rate of that for one.
FUNCTION u16 store_bf16(f32 x) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %1;" : "=r"(pair) : "f"(x));
    return pair;
}

FUNCTION f32 maximum_f32(f32 a, f32 b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

FUNCTION f32 minimum_f32(f32 a, f32 b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
#endif

// Waits for the kernel before this one, and lets the next one start up to its own call of this.
FUNCTION void follow() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Starts a sector on its way to the cache. It is a hint, and so allowed before follow().
FUNCTION void prefetch(const void* p) {
#if __CUDA_ARCH__ >= 800
    asm volatile("prefetch.global.L2 [%0];" :: "l"(p));
#endif
}

// A NumPy array among a launch's constants.
template <class T, int N> struct List {
    T at[N];
    FUNCTION T operator[](int i) const { return at[i]; }
};

// N neighbouring elements, moved in accesses of up to 16 bytes.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
    T at[N];
};

template <int N, class T> FUNCTION bool is_aligned(const T* p) {
    return (u64)p % alignof(Pack<T, N>) == 0;
}
