// A product with quantised experts. A work-item takes a group of picks through a band of rows.
#include "quant/products.cl"
#include "quant/picks.cl"

SCALAR_KERNEL quant_experts(
    global const Element* x, global const u32* words, global const Index* picks, global Result* out,
    global Rounded* rounded, global i64* bad, const Picks how, const Sizes sizes
) {
    i64 expert, members[TOKENS], at[TOKENS];
    const int count = group_of(picks, &how, get_global_id(1), bad, &expert, members);
    if (!count) return;
    const i64 top = get_global_id(0) * how.height;
    UNROLLED(t, TOKENS) at[t] = (get_global_id(0) * how.count + members[t]) * sizes.blocks;
    for (int t = 0; t < count; t++) {
        global const Element* token = x + members[t] / how.sharing * sizes.blocks * 32;
        for (i64 block = 0; block < sizes.blocks; block++) {
            const float16 values[] = {VECTOR(token + 32 * block), VECTOR(token + 32 * block + 16)};
            round_block(values, rounded + at[t] + block);
        }
    }

    for (i64 row = top; row < min(top + how.height, sizes.rows); row += TILE) {
        global const u32* w = words + expert * how.pitch + row * sizes.words;
        Reals totals[TOKENS];
        multiply(w, w + TILE * sizes.words, &sizes, rounded, at, 1, totals);
        f32 results[TOKENS][TILE];
        UNROLLED(t, TOKENS) vstore16(totals[t], 0, results[t]);
        for (int t = 0; t < count; t++) {
            STORE_SOME(out + members[t] * sizes.rows + row, results[t], sizes.rows - row);
        }
    }
}
