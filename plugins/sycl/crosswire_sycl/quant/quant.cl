// Reads quantised weights, as the core's plugin/quant.py lays them out. `w` is a row's first word,
// and its others lie TILE apart. With VECTORS, 16 neighbouring rows are read at once.
#include "common/loops.cl"

typedef struct { i64 rows, blocks, high, factors, scales, words; } Sizes;

#if VECTORS
typedef uint16 Words;
typedef float16 Reals;
#define WORD(index) (*(global const uint16*)(w + (index) * TILE))
#define SIGNED_BYTE(words, i) convert_float16(as_int16((words) << (24 - 8 * (i))) >> 24)
#define REALS(words) convert_float16(as_int16(words))
#define AS_REALS as_float16
#define ENTRIES(codes) as_uint16(shuffle((int16)(TABLE), codes))
FUNCTION Reals of_halves(Words bits) { return convert_float16(as_half16(convert_ushort16(bits))); }
#else
typedef u32 Words;
typedef f32 Reals;
#define WORD(index) w[(index) * TILE]
#define SIGNED_BYTE(words, i) (f32)(i8)((words) >> 8 * (i))
#define REALS(words) (f32)(words)
#define AS_REALS as_float
#define ENTRIES(codes) (u32)((int16)(TABLE))[(codes) & 15]
FUNCTION Reals of_halves(Words bits) { return load_f16((u16)bits); }
#endif

#define HIGH_BITS (BITS - LOW_BITS)
// Number `index` of a section whose numbers have so many bits, in the lowest bits.
#define NUMBER(first, index, bits) \
    (WORD((first) + (u64)(index) / (32 / (bits))) >> (u32)((u64)(index) % (32 / (bits))) * (bits))
#define FIELD(first, bits) \
    (WORD((first) + block * (bits) + quad % (bits)) >> ((bits) * (quad / (bits)) + 8 * odd) \
     & 0x10001u * ((1u << (bits)) - 1))

// The codes of columns `odd` and `odd + 2` of a quad, or their TABLE's entries, in 16 bits each.
FUNCTION Words pair_of(global const u32* w, const Sizes* sizes, i64 block, int quad, int odd) {
    const Words low = FIELD(0, LOW_BITS);
#if HIGH_BITS
    return low | FIELD(sizes->high, HIGH_BITS) << LOW_BITS;
#elif defined(TABLE)
    return (ENTRIES(low) & 0xffff) | ENTRIES(low >> 16) << 16;
#else
    return low;
#endif
}

// The scale of one run of a block. With OFFSETS, part 1 is its floor.
FUNCTION Reals scale_of(global const u32* w, const Sizes* sizes, i64 block, int run, int part) {
#if POWERS
    const Words power = NUMBER(sizes->scales, block, 8) & 255;
    return AS_REALS(power < 2 ? (power + 1) << 21 : (power - 1) << 23);
#else
    const i64 span = (u64)block / (SPAN / 32);
    Reals scale = of_halves(NUMBER(sizes->scales, (1 + OFFSETS) * span + part, 16));
#if FACTOR_BYTES
    const Words factors = NUMBER(sizes->factors, block, 8 * FACTOR_BYTES);
    const int bits = 8 / RUNS;
    scale *= OFFSETS ? REALS(factors >> bits * (2 * run + part) & (1u << bits) - 1)
                     : SIGNED_BYTE(factors, run);
#endif
    return scale;
#endif
}

#if !VECTORS
FUNCTION void widen(global const u32* w, const Sizes* sizes, i64 block, f32* weights) {
    UNROLLED(c, 32) {
        const i16 code = pair_of(w, sizes, block, c / 4, c % 2) >> 8 * (c & 2);
        weights[c] = scale_of(w, sizes, block, c / (32 / RUNS), 0) * (code - ZERO);
        if (OFFSETS) weights[c] -= scale_of(w, sizes, block, c / (32 / RUNS), 1);
    }
}
#endif
