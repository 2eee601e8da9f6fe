// A product with quantised weights on a CPU. A work-item rounds TOKENS tokens to 16-bit integers,
// and takes them through some tiles. Each lane has a row, so no sum crosses lanes.
// In a layer, x may be NORMED first, and the result GATED and ADDED to a residual.
#include "quant/quant.cl"
#include "common/vectors.cl"

// What a block of x is scaled to: int8's range, and six bits more. Its sums stay within 32 bits.
#define LARGEST (127 * 64)

// One block of one token. `sums` has each run's, times -ZERO; or with OFFSETS, one as a float.
typedef struct { i32 pairs[16]; f32 scale; i32 sums[3]; } Rounded;

typedef short Shorts __attribute__((ext_vector_type(32)));
typedef int Ints __attribute__((ext_vector_type(32)));

// In each lane, the sum of the products of two 16-bit numbers: one instruction on x86.
FUNCTION int16 dot_pairs(Words codes, i32 pair) {
    const Ints a = __builtin_convertvector(__builtin_astype(codes, Shorts), Ints);
    const Ints b = __builtin_convertvector(__builtin_astype((int16)pair, Shorts), Ints);
    const Ints products = a * b;
    return products.even + products.odd;
}

FUNCTION void round_block(const float16* values, global Rounded* to) {
    // As integers, NaN and infinity are the largest, so they spoil the scale.
    const int16 sizes = max(as_int16(fabs(values[0])), as_int16(fabs(values[1])));
    const f32 largest = as_float(FOLD(max, sizes));
    i32 sums[2];
    UNROLLED(h, 2) {
        const float16 shares = values[h] / (largest == 0 ? 1 : largest);
        // Adding this rounds to a whole number, which is then in the lowest bits.
        const f32 shifter = 0x1.8p23f;
        const int16 whole = as_int16(fma(shares, LARGEST, shifter)) - as_int(shifter);
        vstore8(as_int8(convert_short16(whole).s021346578a9bcedf), h, to->pairs);
        sums[h] = FOLD(PLUS, whole);
    }
    to->scale = largest / LARGEST;
    if (RUNS == 1) sums[0] += sums[1];
    UNROLLED(run, RUNS) to->sums[run] = OFFSETS ? as_int((f32)sums[run]) : -ZERO * sums[run];
}

FUNCTION void add_block(
    global const u32* w, const Sizes* sizes, i64 block, global const Rounded* x, Reals* totals
) {
    UNROLLED(run, RUNS) {
        int16 dots[TOKENS];
        UNROLLED(t, TOKENS) dots[t] = OFFSETS ? 0 : x[t].sums[run];
        UNROLLED(i, 16 / RUNS) {
            const int pair = run * 16 / RUNS + i;
            const Words codes = pair_of(w, sizes, block, pair / 2, pair % 2);
            UNROLLED(t, TOKENS) dots[t] += dot_pairs(codes, x[t].pairs[pair]);
        }
        const Reals scale = scale_of(w, sizes, block, run);
        UNROLLED(t, TOKENS) {
            Reals part = convert_float16(dots[t]) * scale;
            if (OFFSETS) part -= scale_of(w, sizes, block, 1) * as_float(x[t].sums[0]);
            totals[t] += part * x[t].scale;
        }
    }
}

// Each block asks for its share of the tile that is `next`, as sections are read side by side.
FUNCTION void multiply(
    global const u32* w, global const u32* next, const Sizes* sizes, global const Rounded* x,
    Reals* totals
) {
    UNROLLED(t, TOKENS) totals[t] = 0;
    for (i64 block = 0; block < sizes->blocks; block++) {
        UNROLLED(i, BITS + 1) __builtin_prefetch(next + (block * (BITS + 1) + i) * TILE);
        add_block(w, sizes, block, x + block * TOKENS, totals);
    }
}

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

    for (i64 row = top; row < min(top + height, rows); row += TILE) {
        global const u32 *w = words + row * sizes.words, *next = w + TILE * sizes.words;
        Reals totals[TOKENS], others[TOKENS];
        multiply(w, GATED ? w + rows * sizes.words : next, &sizes, rounded, totals);
        if (GATED) {
            multiply(w + rows * sizes.words, next, &sizes, rounded, others);
            UNROLLED(t, TOKENS) totals[t] = totals[t] / (1 + exp(-totals[t])) * others[t];
        }
        f32 results[TOKENS][TILE];
        UNROLLED(t, TOKENS) vstore16(totals[t], 0, results[t]);
        for (i64 t = 0; t < min((i64)TOKENS, tokens - first); t++) {
            const i64 at = (first + t) * rows + row;
#ifdef ADDED
            for (i64 i = 0; i < min((i64)TILE, rows - row); i++)
                results[t][i] += ADDED(residual[at + i]);
#endif
            STORE_SOME(out + at, results[t], rows - row);
        }
    }
}
