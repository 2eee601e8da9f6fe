// Rounds tokens to bfloat16, after a norm if there is one, and lays them out in slabs. A block
// takes a token.

#include "quant/tiles.cuh"
#include "common/group.cuh"

KERNEL __launch_bounds__(BLOCK) quant_slabs(const X* x, const NORM* norm, Slab* out, f32 eps) {
    x += GROUP_ID * COLS, out += GROUP_ID / TOKENS * 2 * STEPS;
    follow();
    f32 by = 1;
    if (NORMED) {
        f32 squares = 0;
#pragma unroll 4
        for (int c = 4 * threadIdx.x; c < COLS; c += 4 * BLOCK) {
            const auto given = load_pack<4>(x + c);
            UNROLLED(i, 4) squares += LOAD_X(given.at[i]) * LOAD_X(given.at[i]);
        }
        squares = join_group<1, BLOCK, 0>(squares, [](f32 a, f32 b) { return a + b; });
        by = rsqrtf(squares / COLS + eps);
    }
    for (int item = threadIdx.x; item < 8 * STEPS; item += BLOCK) {
        Pack<X, 4> given[4] = {};
        Pack<NORM, 4> weights[4] = {};
        UNROLLED(b, 4) if (const int c = item / 8 * 128 + 32 * b + item % 8 * 4; c < COLS) {
            given[b] = load_pack<4>(x + c);
            if (NORMED) weights[b] = load_pack<4>(norm + c);
        }
        const auto value = [&](int b, int i) {
            return LOAD_X(given[b].at[i]) * by * (NORMED ? LOAD_NORM(weights[b].at[i]) : 1);
        };
        UNROLLED(half, 2) {
            Pack<u32, 4> pairs;
            UNROLLED(b, 4) pairs.at[b] = pair(value(b, 2 * half), value(b, 2 * half + 1));
            out[item / 4][blockIdx.x % TOKENS][item % 4 * 2 + half ^ blockIdx.x % 8] = pairs;
        }
    }
}
