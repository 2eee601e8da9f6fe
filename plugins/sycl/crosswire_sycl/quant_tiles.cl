// A product with quantised weights on a CPU. A work-item rounds TOKENS tokens to 16-bit integers,
// and takes them through some tiles. Each lane has a row, so no sum crosses lanes.
#include "quant.cl"
#include "vectors.cl"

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

FUNCTION void round_block(global const Element* x, global Rounded* to) {
    const float16 values[] = {VECTOR(x), VECTOR(x + 16)};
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

SCALAR_KERNEL quant_tiles(
    global const Element* x, global const u32* words, global Result* out, global Rounded* rounded,
    i64 tokens, i64 height, const Sizes sizes
) {
    const i64 first = get_global_id(1) * TOKENS, top = get_global_id(0) * height;
    rounded += (get_global_id(1) * get_global_size(0) + get_global_id(0)) * sizes.blocks * TOKENS;
    for (i64 t = 0; t < TOKENS; t++)
        for (i64 block = 0; block < sizes.blocks; block++)
            round_block(x + (min(first + t, tokens - 1) * sizes.blocks + block) * 32, rounded + block * TOKENS + t);

    const i64 lines = (sizes.words + sizes.blocks - 1) / sizes.blocks;
    for (i64 row = top; row < min(top + height, sizes.rows); row += TILE) {
        global const u32* w = words + row * sizes.words;
        Reals totals[TOKENS] = {0};
        for (i64 block = 0; block < sizes.blocks; block++) {
            // Each block asks for its share of the next tile, whose sections are read side by side.
            UNROLLED(i, BITS + 1) __builtin_prefetch(w + (sizes.words + block * lines + i) * TILE);
            add_block(w, &sizes, block, rounded + block * TOKENS, totals);
        }
        f32 results[TOKENS * TILE];
        UNROLLED(t, TOKENS) vstore16(totals[t], t, results);
        for (i64 t = 0; t < min((i64)TOKENS, tokens - first); t++)
            STORE_SOME(out + (first + t) * sizes.rows + row, results + t * TILE, sizes.rows - row);
    }
}
