// A product with quantised weights on a CPU. A work-item takes TOKENS tokens through some tiles.
// In a layer, x may be NORMED first, and the result GATED and ADDED to a residual.
#include "quant/products.cl"

SCALAR_KERNEL quant_tiles(
    global const Element* x, global const u32* words, LAYER_PARAMETERS global Result* out,
    global Rounded* rounded, i64 tokens, i64 height, f32 eps, const Sizes sizes
) {
    const i64 first = get_global_id(1) * TOKENS, top = get_global_id(0) * height;
    const i64 cols = sizes.blocks * 32, rows = sizes.rows / (1 + GATED);
    rounded += (get_global_id(1) * get_global_size(0) + get_global_id(0)) * sizes.blocks * TOKENS;
    for (i64 t = 0; t < TOKENS; t++) {
        global const Element* token = x + min(first + t, tokens - 1) * cols;
#ifdef NORMED
        float16 squares = 0;
        for (i64 c = 0; c < cols; c += 16) squares += VECTOR(token + c) * VECTOR(token + c);
        const f32 shrink = 1 / sqrt(FOLD(PLUS, squares) / cols + eps);
#endif
        for (i64 c = 0; c < cols; c += 32) {
            float16 values[] = {VECTOR(token + c), VECTOR(token + c + 16)};
#ifdef NORMED
            UNROLLED(h, 2) values[h] = values[h] * shrink * NORMED(norm + c + 16 * h);
#endif
            round_block(values, rounded + c / 32 * TOKENS + t);
        }
    }

    i64 at[TOKENS];
    UNROLLED(t, TOKENS) at[t] = t;
    for (i64 row = top; row < min(top + height, rows); row += TILE) {
        global const u32 *w = words + row * sizes.words, *next = w + TILE * sizes.words;
        Reals totals[TOKENS], others[TOKENS];
        multiply(w, GATED ? w + rows * sizes.words : next, &sizes, rounded, at, TOKENS, totals);
        if (GATED) {
            multiply(w + rows * sizes.words, next, &sizes, rounded, at, TOKENS, others);
            UNROLLED(t, TOKENS) totals[t] = totals[t] / (1 + exp(-totals[t])) * others[t];
        }
        f32 results[TOKENS][TILE];
        UNROLLED(t, TOKENS) vstore16(totals[t], 0, results[t]);
        for (i64 t = 0; t < min((i64)TOKENS, tokens - first); t++) {
            const i64 place = (first + t) * rows + row;
#ifdef ADDED
            for (i64 i = 0; i < min((i64)TILE, rows - row); i++)
                results[t][i] += ADDED(residual[place + i]);
#endif
            STORE_SOME(out + place, results[t], rows - row);
        }
    }
}
