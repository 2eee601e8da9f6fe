// What the core's eigh kernels ask of OpenCL C.

#define IN_LOCAL local
#define GROUP_SIZE ((i32)get_local_size(0))
#define WIDE
#define SYNCHRONIZE() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define SYNCHRONIZE_TEAM SYNCHRONIZE
#define LOCAL_BYTES_PARAMETER , local uint4 *local_bytes

#define quick_reciprocal(x) (1 / (x))
#define quick_quotient(a, b) ((a) / (b))
#define group_sum(x, room, count) (SYNCHRONIZE(), work_group_reduce_add(x))
#define group_max(x, room, count) (SYNCHRONIZE(), work_group_reduce_max(x))
