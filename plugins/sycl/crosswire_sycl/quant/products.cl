// Rounds tokens to 16-bit integers, and takes TOKENS of them through a tile of quantised weights.
// Each lane has a row, so no sum crosses lanes.
#include "quant/quant.cl"
#include "common/vectors.cl"

// What a block of x is scaled to: int8's range, and six bits more. Its sums stay within 32 bits.
#define LARGEST (127 * 64)

// One block of one token. `sums` has each run's: as a float with OFFSETS, else times -ZERO.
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
    global const u32* w, const Sizes* sizes, i64 block, global const Rounded* x, const i64* at,
    Reals* totals
) {
    UNROLLED(run, RUNS) {
        int16 dots[TOKENS];
        UNROLLED(t, TOKENS) dots[t] = OFFSETS ? 0 : x[at[t]].sums[run];
        UNROLLED(i, 16 / RUNS) {
            const int pair = run * 16 / RUNS + i;
            const Words codes = pair_of(w, sizes, block, pair / 2, pair % 2);
            UNROLLED(t, TOKENS) dots[t] += dot_pairs(codes, x[at[t]].pairs[pair]);
        }
        const Reals scale = scale_of(w, sizes, block, run, 0);
        UNROLLED(t, TOKENS) {
            Reals part = convert_float16(dots[t]) * scale;
            if (OFFSETS) part -= scale_of(w, sizes, block, run, 1) * as_float(x[at[t]].sums[run]);
            totals[t] += part * x[at[t]].scale;
        }
    }
}

// Each block asks for its share of the tile that is `next`, as sections are read side by side.
// Token t has its first block at x[at[t]], and the others `step` apart.
FUNCTION void multiply(
    global const u32* w, global const u32* next, const Sizes* sizes, global const Rounded* x,
    const i64* at, i64 step, Reals* totals
) {
    UNROLLED(t, TOKENS) totals[t] = 0;
    for (i64 block = 0; block < sizes->blocks; block++) {
        UNROLLED(i, BITS + 1) __builtin_prefetch(next + (block * (BITS + 1) + i) * TILE);
        add_block(w, sizes, block, x + block * step, at, totals);
    }
}
