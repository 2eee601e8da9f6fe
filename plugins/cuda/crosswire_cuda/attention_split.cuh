// For kernels in which each warp sees some of the keys, for the same ROWS rows. Where rows are few,
// steps of STEP keys are also dealt out to the blocks of a grid's column, and the last of those to
// finish joins their results.

#include "attention.cuh"

constexpr int WARPS = BLOCK / WARP;

// A softmax over some keys: the sum of weighted values, the greatest score, the sum of weights.
struct alignas(16) Partial {
    Real sums[PADDED], top, weight;
};

typedef Partial Partials[ROWS][WARPS];

// Before follow(), when the length may yet change, but is a good guess at what will be read.
FUNCTION void prefetch_keys(Head& head) {
    constexpr int LINE = 128 / sizeof(KV), LINES = (PADDED + LINE - 1) / LINE;
    if (!SPLIT) return;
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
    return !SPLIT || steps <= STEPS_ALONE ? 1 : steps < gridDim.y ? steps : gridDim.y;
}

// Joins the warps' partial results, and hands each element to `take`.
template <class Take> FUNCTION void join_warps(const Partials& partials, Take take) {
    __syncthreads();
    UNROLLED(turn, (ROWS * PADDED + BLOCK - 1) / BLOCK) {
        const int element = turn * BLOCK + threadIdx.x, r = element / PADDED, c = element % PADDED;
        if (r >= ROWS) return;
        Real top = -INFINITY, weight = 0, sum = 0;
        UNROLLED(w, WARPS) top = fmax(top, partials[r][w].top);
        UNROLLED(w, WARPS) {
            const Real by = exponential(partials[r][w].top - origin(top));
            weight += by * partials[r][w].weight, sum += by * partials[r][w].sums[c];
        }
        take(r, c, top, weight, sum);
    }
}

// Each warp joins some of the blocks' results.
FUNCTION void collect(Partials& partials, const Partial* parts, int sharers) {
    constexpr int OWN = (PADDED + WARP - 1) / WARP, AT_ONCE = 2;
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    Real tops[ROWS], weights[ROWS] = {}, sums[ROWS][OWN] = {};
    UNROLLED(r, ROWS) tops[r] = -INFINITY;
    for (int sharer = warp; sharer < sharers; sharer += AT_ONCE * WARPS) {
        UNROLLED(j, AT_ONCE) UNROLLED(r, ROWS) {
            // Without a branch, so that all the loads are in flight together.
            const bool wanted = sharer + j * WARPS < sharers;
            const Partial& part = parts[(wanted ? sharer + j * WARPS : sharer) * ROWS + r];
            const Real top = fmax(tops[r], part.top), kept = exponential(tops[r] - origin(top));
            const Real by = wanted * exponential(part.top - origin(top));
            tops[r] = top, weights[r] = kept * weights[r] + by * part.weight;
            UNROLLED(i, OWN)
                sums[r][i] = kept * sums[r][i] + by * part.sums[(i * WARP + lane) % PADDED];
        }
    }
    UNROLLED(r, ROWS) {
        UNROLLED(i, OWN) partials[r][warp].sums[(i * WARP + lane) % PADDED] = sums[r][i];
        partials[r][warp].top = tops[r], partials[r][warp].weight = weights[r];
    }
}

// Stores the block's rows, once each warp has left its results in `partials`.
FUNCTION void finish(
    const Head& head, Partials& partials, int sharers, OUT* out, Partial* parts, u32* arrivals
) {
    if (sharers > 1) {
        parts += blockIdx.x * gridDim.y * ROWS;
        join_warps(partials, [&](int r, int c, Real top, Real weight, Real sum) {
            Partial& part = parts[blockIdx.y * ROWS + r];
            part.sums[c] = sum;
            if (c == 0) part.top = top, part.weight = weight;
        });
        __syncthreads();
        bool last = false;
        if (threadIdx.x == 0) {
            __threadfence();
            last = atomicInc(arrivals + blockIdx.x, sharers - 1) == sharers - 1;
            __threadfence();
        }
        if (!__syncthreads_or(last)) return;
        collect(partials, parts, sharers);
    }
    join_warps(partials, [&](int r, int c, Real, Real weight, Real sum) {
        const Index row = head.tile * ROWS + r;
        if (row < head.rows && c < V_WIDTH)
            out[head.place(row) + c] = STORE_OUT(weight == 0 ? 0 : sum / weight);
    });
}
