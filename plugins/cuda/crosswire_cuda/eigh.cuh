// What the core's eigh kernels ask of CUDA C++.

#define IN_LOCAL
#define GROUP_SIZE ((i32)blockDim.x)
#define WIDE __launch_bounds__(MOST_THREADS)
#define SYNCHRONIZE() __syncthreads()
#define LOCAL_BYTES_PARAMETER

extern __shared__ __align__(16) char local_bytes[];

// An exact division has a branch for special cases, which keeps its neighbours from overlapping it.
FUNCTION f32 quick_reciprocal(f32 x) {
    f32 y;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

FUNCTION f64 quick_reciprocal(f64 x) {
    f64 y;
    asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(y) : "d"(x));
    const f64 error = fma(-x, y, 1.0);
    return fma(y, fma(error, error, error), y);
}

template <class T> FUNCTION T quick_quotient(T a, T b) {
    const T inverse = quick_reciprocal(b), q = a * inverse;
    return fma(fma(-q, b, a), inverse, q);
}

// Joins values of which 0 is the identity. Every thread gets the same bits.
template <class T, class Join> FUNCTION T across_block(T x, T *room, Join join) {
    auto across_warp = [&] {
        for (int gap = WARP / 2; gap; gap /= 2) x = join(x, __shfl_xor_sync(ALL_LANES, x, gap));
    };
    const u32 lane = threadIdx.x % WARP, warps = blockDim.x / WARP;
    across_warp();
    if (lane == 0) room[threadIdx.x / WARP] = x;
    __syncthreads();
    if (warps > 1) {
        x = lane < warps ? room[lane] : 0;
        across_warp();
    }
    return x;
}

template <class T> FUNCTION T group_sum(T x, T *room) {
    return across_block(x, room, [](T a, T b) { return a + b; });
}

template <class T> FUNCTION T group_max(T x, T *room) {
    return across_block(x, room, [](T a, T b) { return fmax(a, b); });
}
