// Attention in plain arithmetic, for every dtype and width. LANES threads share a key, of which
// each holds PIECES runs of PIECE elements, and a thread takes KEYS keys at each step.

#include "nn/attention_split.cuh"

constexpr int OWN = PIECES * PIECE, SLOTS = BLOCK / LANES;

// A softmax so far: its greatest score, and the sums of weights and of weighted values.
struct Running {
    Real top = -INFINITY, weight = 0, sums[OWN] = {};

    FUNCTION void raise(Real to) {
        const Real by = exponential(top - origin(to));
        top = to, weight *= by;
        UNROLLED(i, OWN) sums[i] *= by;
    }
};

FUNCTION int column(int i) { return (i / PIECE * LANES + threadIdx.x % LANES) * PIECE + i % PIECE; }

// A thread's elements of a query, key or value, with zeros past its end.
template <class T> struct Share {
    Pack<T, PIECE> pieces[PIECES] = {};

    FUNCTION void load(const T* from, int width) {
        UNROLLED(p, PIECES) {
            const int first = column(p * PIECE);
            if (IN_PACKS && first < width) pieces[p] = *(const Pack<T, PIECE>*)(from + first);
            UNROLLED(i, PIECE)
                if (!IN_PACKS && first + i < width) pieces[p].at[i] = from[first + i];
        }
    }
    FUNCTION T operator[](int i) const { return pieces[i / PIECE].at[i % PIECE]; }
};

KERNEL __launch_bounds__(BLOCK, sizeof(Real) == 4 ? 2 : 1) attention(
    const Q* q, const KV* k, const KV* v, const i32* lengths, const MASK* mask, OUT* out,
    Partial* parts, u32* arrivals, const Real scale, const Sizes n, const Heads heads
) {
    __shared__ Partials partials;
    Head head(q, k, v, mask, lengths, scale, n, heads);
    const Index first = head.tile * ROWS;
    const int slot = threadIdx.x / LANES;
    prepare(head, partials);
    follow();
    Share<Q> queries[ROWS];
    UNROLLED(r, ROWS) queries[r].load(head.query(first + r), WIDTH);
    head.read_length();
    const Index end = head.end(first + ROWS - 1);
    const int sharers = count_sharers(end);
    if (blockIdx.y >= sharers) return;

    Running running[ROWS];
    for (Index start = blockIdx.y * STEP; start < end; start += sharers * STEP) {
        const Index key = start + slot;
        Share<KV> keys[KEYS], values[KEYS];
        UNROLLED(j, KEYS) if (key + j * SLOTS < end) {
            keys[j].load(head.k + (key + j * SLOTS) * n.k_key, WIDTH);
            values[j].load(head.v + (key + j * SLOTS) * n.v_key, V_WIDTH);
        }
        UNROLLED(r, ROWS) {
            Running& own = running[r];
            Real scores[KEYS], top = own.top;
            UNROLLED(j, KEYS) {
                Real product = 0;
                UNROLLED(i, OWN) product += (Real)LOAD_Q(queries[r][i]) * LOAD_KV(keys[j][i]);
                for (int gap = 1; gap < LANES; gap *= 2)
                    product += __shfl_xor_sync(ALL_LANES, product, gap);
                scores[j] = head.score(product, first + r, key + j * SLOTS);
                top = fmax(top, scores[j]);
            }
            own.raise(top);
            UNROLLED(j, KEYS) {
                const Real weight = exponential(scores[j] - origin(top));
                own.weight += weight;
                UNROLLED(i, OWN) own.sums[i] += weight * LOAD_KV(values[j][i]);
            }
        }
    }

    UNROLLED(r, ROWS) {
        Running& own = running[r];
        Real top = own.top;
        for (int gap = LANES; gap < WARP; gap *= 2)
            top = fmax(top, __shfl_xor_sync(ALL_LANES, top, gap));
        own.raise(top);
        for (int gap = LANES; gap < WARP; gap *= 2) {
            own.weight += __shfl_xor_sync(ALL_LANES, own.weight, gap);
            UNROLLED(i, OWN) own.sums[i] += __shfl_xor_sync(ALL_LANES, own.sums[i], gap);
        }
        Partial& partial = partials.of[r][threadIdx.x / WARP];
        if (threadIdx.x % WARP < LANES) UNROLLED(i, OWN) partial.sums[column(i)] = own.sums[i];
        if (threadIdx.x % WARP == 0) partial.top = top, partial.weight = own.weight;
    }
    finish(partials, sharers, out, parts, arrivals);
}
