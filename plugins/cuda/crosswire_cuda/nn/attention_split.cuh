// For kernels in which each warp sees some of the keys, for the same ROWS rows. Where rows are few,
// steps of STEP keys are also dealt out to the blocks of a grid's column, and the last of those to
// finish joins their results.

#include "nn/attention.cuh"

constexpr int WARPS = BLOCK / WARP;

typedef Pack<Real, 4> Four;

// A softmax over some keys: the sum of weighted values, the greatest score, the sum of weights.
struct alignas(16) Partial {
    Real sums[PADDED], top, weight;
};

struct Partials {
    Partial of[ROWS][WARPS];
    Index places[ROWS];  // In the output, or -1.
};

// What can be done before follow(). The length may yet change, but is a good guess until then.
FUNCTION void prepare(Head& head, Partials& partials) {
    constexpr int LINE = SECTOR_BYTES / sizeof(KV), LINES = (PADDED + LINE - 1) / LINE;
    const Index row = head.tile * ROWS + threadIdx.x;
    if (threadIdx.x < ROWS) partials.places[threadIdx.x] = row < head.rows ? head.place(row) : -1;
    if (gridDim.y == 1) return;
    head.read_length();
    for (int i = threadIdx.x; i < PREFETCHED * STEP * LINES; i += BLOCK) {
        const int nth = i / LINES, c = i % LINES * LINE;
        const Index key = (blockIdx.y + nth / STEP * gridDim.y) * STEP + nth % STEP;
        if (key >= head.length) return;
        if (c < WIDTH) prefetch(head.k + key * head.n.k_key + c);
        if (c < V_WIDTH) prefetch(head.v + key * head.n.v_key + c);
    }
}

// The blocks of a column that have work.
FUNCTION int count_sharers(Index end) {
    const Index steps = (end + STEP - 1) / STEP;
    return steps <= STEPS_ALONE ? 1 : steps < gridDim.y ? steps : gridDim.y;
}

// Four columns of a row's softmax.
struct Joined {
    Real top = -INFINITY, weight = 0;
    Four sums = {};

    // Takes in the first `count` of N partial results. It has no branch, so their loads overlap.
    template <int N> FUNCTION void take(const Partial* parts, int count, int column) {
        Real tops[N], next = top;
        UNROLLED(i, N) next = fmax(next, tops[i] = parts[min(i, count - 1)].top);
        const Real kept = exponential(top - origin(next));
        top = next, weight *= kept;
        UNROLLED(c, 4) sums.at[c] *= kept;
        UNROLLED(i, N) {
            const Partial& part = parts[min(i, count - 1)];
            const Four more = *(const Four*)(part.sums + column);
            const Real by = (i < count) * exponential(tops[i] - origin(top));
            weight += by * part.weight;
            UNROLLED(c, 4) sums.at[c] += by * more.at[c];
        }
    }
};

// Stores the block's rows, once each warp has left its results in `partials`.
FUNCTION void finish(Partials& partials, int sharers, OUT* out, Partial* parts, u32* arrivals) {
    static_assert(ROWS * PADDED <= 4 * BLOCK);
    constexpr int AT_ONCE = 16;
    const int r = threadIdx.x / (PADDED / 4), column = threadIdx.x % (PADDED / 4) * 4;
    Joined joined;
    __syncthreads();
    if (r < ROWS) joined.take<WARPS>(partials.of[r], WARPS, column);
    if (sharers > 1) {
        parts += (blockIdx.x * ROWS + r) * gridDim.y;
        if (r < ROWS) {
            Partial& own = parts[blockIdx.y];
            *(Four*)(own.sums + column) = joined.sums;
            if (column == 0) own.top = joined.top, own.weight = joined.weight;
        }
        __syncthreads();
        bool last = false;
        if (threadIdx.x == 0) {
            __threadfence();
            last = atomicInc(arrivals + blockIdx.x, sharers - 1) == sharers - 1;
            if (last) __threadfence();
        }
        if (!__syncthreads_or(last) || r >= ROWS) return;
        joined = Joined();
#pragma unroll 1
        for (int i = 0; i < sharers; i += AT_ONCE)
            joined.take<AT_ONCE>(parts + i, sharers - i, column);
    }
    if (r >= ROWS || partials.places[r] < 0) return;
    const Real by = joined.weight == 0 ? 0 : RATIO((Real)1, joined.weight);
    out += partials.places[r] + column;
    UNROLLED(c, 4) if (column + c < V_WIDTH) out[c] = STORE_OUT(joined.sums.at[c] * by);
}
