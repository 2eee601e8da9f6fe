// What the core's eigh kernels ask of CUDA C++.

#define IN_LOCAL
#define GROUP_SIZE ((i32)blockDim.x)
#define SYNCHRONIZE() __syncthreads()
#define LOCAL_BYTES_PARAMETER

// A team is a cluster, whose blocks can read each other's shared memory.
#if TEAM > 1
#define WIDE __launch_bounds__(MOST_THREADS, 1) __cluster_dims__(TEAM)
#define SYNCHRONIZE_TEAM() \
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory")

template <class T> FUNCTION T *of_member(T *shared, int member) {
    asm("mapa.u64 %0, %0, %1;" : "+l"(shared) : "r"(member));
    return shared;
}
#else
#define WIDE __launch_bounds__(MOST_THREADS, 1)
#define SYNCHRONIZE_TEAM SYNCHRONIZE
#endif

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

template <class T, class Join> FUNCTION T across_warp(T x, Join join) {
    for (int gap = 1; gap < WARP; gap *= 2) x = join(x, __shfl_xor_sync(ALL_LANES, x, gap));
    return x;
}

// Joins values of which 0 is the identity, among the warps of the first `count` threads.
template <class T, class Join> FUNCTION T across_block(T x, T *room, int count, Join join) {
    const u32 lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    const u32 warps = (count + WARP - 1) / WARP;
    if (warp < warps) {
        x = across_warp(x, join);
        if (lane == 0) room[warp] = x;
    }
    __syncthreads();
    if (warp >= warps || warps == 1) return x;
    if (warps > 4) return across_warp(lane < warps ? room[lane] : 0, join);
    return join(join(room[0], room[1]), join(warps > 2 ? room[2] : 0, warps > 3 ? room[3] : 0));
}

template <class T> FUNCTION T group_sum(T x, T *room, int count) {
    return across_block(x, room, count, [](T a, T b) { return a + b; });
}

template <class T> FUNCTION T group_max(T x, T *room, int count) {
    return across_block(x, room, count, [](T a, T b) { return fmax(a, b); });
}
