// A product with experts of floats. A work-item takes a group of picks through a band of rows,
// ROWS at a time. The lanes lie along a row, unless that has gaps.
#include "common/loops.cl"
#include "common/vectors.cl"
#include "quant/picks.cl"

#define ROWS 4

SCALAR_KERNEL quant_float_experts(
    global const Element* x, global const Weight* weights, global const Index* picks,
    global Result* out, global i64* bad, const Picks how, i64 rows, i64 cols, i64 down, i64 across
) {
    i64 expert, members[TOKENS];
    const int count = group_of(picks, &how, get_global_id(1), bad, &expert, members);
    if (!count) return;
    const i64 top = get_global_id(0) * how.height, whole = across == 1 ? cols & -16 : 0;
    global const Element* tokens[TOKENS];
    UNROLLED(t, TOKENS) tokens[t] = x + members[t] / how.sharing * cols;

    for (i64 row = top; row < min(top + how.height, rows); row += ROWS) {
        global const Weight* lines[ROWS];
        UNROLLED(r, ROWS) lines[r] = weights + expert * how.pitch + min(row + r, rows - 1) * down;
        float16 sums[TOKENS][ROWS];
        UNROLLED(t, TOKENS) UNROLLED(r, ROWS) sums[t][r] = 0;
        for (i64 c = 0; c < whole; c += 16)
            UNROLLED(t, TOKENS) UNROLLED(r, ROWS)
                sums[t][r] += VECTOR(tokens[t] + c) * WEIGHTS(lines[r] + c);
        f32 totals[TOKENS][ROWS];
        UNROLLED(t, TOKENS) UNROLLED(r, ROWS) totals[t][r] = FOLD(PLUS, sums[t][r]);
        for (int t = 0; t < count; t++)
            for (int r = 0; r < min((i64)ROWS, rows - row); r++) {
                f32 value = totals[t][r];
                for (i64 c = whole; c < cols; c++)
                    value += VALUE(tokens[t][c]) * WEIGHT(lines[r][c * across]);
                out[members[t] * rows + row + r] = RESULT;
            }
    }
}
