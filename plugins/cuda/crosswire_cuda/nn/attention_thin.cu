// Attention on tensor cores, for up to 8 rows of float16 or bfloat16: decoding. A warp takes 16
// keys at a time, straight from memory to registers. Loads are 16 bytes wide, which permutes the
// columns: alike for queries and keys, and for values until they are stored.

#include "nn/attention_split.cuh"
#include "common/tensor_cores.cuh"

typedef Pack<u32, 4> Eight;

KERNEL __launch_bounds__(BLOCK, 1) attention_thin(
    const u16* q, const u16* k, const u16* v, const i32* lengths, const MASK* mask, u16* out,
    Partial* parts, u32* arrivals, const f32 scale, const Sizes n, const Heads heads
) {
    __shared__ Partials partials;
    Head head(q, k, v, mask, lengths, scale, n, heads);
    const int warp = threadIdx.x / WARP, g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
    const Index row = head.tile * ROWS + min(g, ROWS - 1);
    prepare(head, partials);
    follow();
    Eight query[WIDTH / 32];
    UNROLLED(d, WIDTH / 32) query[d] = ((const Eight*)head.query(row))[4 * d + t];
    head.read_length();
    const Index end = head.end(head.tile * ROWS + ROWS - 1);
    const int sharers = count_sharers(end);
    if (blockIdx.y >= sharers) return;

    // Scores have a row for each query. The sums are transposed, and have a column for each.
    f32 top = -INFINITY, weight = 0, sums[WIDTH / 16][4] = {};
    for (Index key = blockIdx.y * STEP + warp * 16; key < end; key += sharers * STEP) {
        // Keys past the end repeat the last, and get no weight.
        const auto own = [&](int i) { return key + i / 2 * 8 + 2 * t + i % 2; };
        Eight keys[2][WIDTH / 32], values[4][WIDTH / 64];
        UNROLLED(j, 2) {
            const u16* const from = head.k + min(key + 8 * j + g, end - 1) * n.k_key;
            UNROLLED(d, WIDTH / 32) keys[j][d] = ((const Eight*)from)[4 * d + t];
        }
        UNROLLED(i, 4) UNROLLED(d, WIDTH / 64)
            values[i][d] = ((const Eight*)(head.v + min(own(i), end - 1) * n.v_key))[8 * d + g];

        f32 products[2][4] = {}, scores[4], next = top;
        UNROLLED(d, WIDTH / 32) UNROLLED(w, 2) UNROLLED(j, 2) {
            const u32 a[4] = {query[d].at[2 * w], 0, query[d].at[2 * w + 1], 0};
            multiply(products[j], a, keys[j][d].at[2 * w], keys[j][d].at[2 * w + 1]);
        }
        UNROLLED(i, 4)
            next = fmax(next, scores[i] = head.score(products[i / 2][i % 2], row, own(i)));
        UNROLLED(i, 2) next = fmax(next, __shfl_xor_sync(ALL_LANES, next, 1 << i));
        const f32 kept = exponential(top - origin(next));
        top = next, weight *= kept;
        UNROLLED(i, 4) weight += scores[i] = exponential(scores[i] - origin(top));
        UNROLLED(i, 2) {
            const f32 by = __shfl_sync(ALL_LANES, kept, 4 * (2 * t + i));
            UNROLLED(d, WIDTH / 16) sums[d][i] *= by, sums[d][i + 2] *= by;
        }
        UNROLLED(d, WIDTH / 16) {
            const auto word = [&](int i) { return values[i][d / 4].at[d % 4]; };
            u32 a[4];
            UNROLLED(i, 4) a[i] = __byte_perm(word(i & 2), word(i | 1), i % 2 ? 0x7632 : 0x5410);
            multiply(sums[d], a, pair(scores[0], scores[1]), pair(scores[2], scores[3]));
        }
    }

    UNROLLED(i, 2) weight += __shfl_xor_sync(ALL_LANES, weight, 1 << i);
    if (g < ROWS) partials.of[g][warp].top = top, partials.of[g][warp].weight = weight;
    UNROLLED(d, WIDTH / 16) UNROLLED(i, 4) if (2 * t + i % 2 < ROWS)
        partials.of[2 * t + i % 2][warp].sums[d / 4 * 64 + 8 * g + d % 4 * 2 + i / 2] = sums[d][i];
    finish(partials, sharers, out, parts, arrivals);
}
