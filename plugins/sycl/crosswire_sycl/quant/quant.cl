// Reads quantised weights, as the core's plugin/quant.py lays them out. `w` is a row's first word,
// and its others lie TILE apart. With VECTORS, 16 neighbouring rows are read at once.
#include "common/loops.cl"

typedef struct { i64 rows, blocks, high, factors, scales, words; } Sizes;

#if VECTORS
typedef uint16 Words;
typedef float16 Reals;
#define WORD(index) (*(global const uint16*)(w + (index) * TILE))
#define SIGNED_BYTE(words, i) convert_float16(as_int16((words) << (24 - 8 * (i))) >> 24)
FUNCTION Reals of_halves(Words bits) { return convert_float16(as_half16(convert_ushort16(bits))); }
#else
typedef u32 Words;
typedef f32 Reals;
#define WORD(index) w[(index) * TILE]
#define SIGNED_BYTE(words, i) (f32)(i8)((words) >> 8 * (i))
FUNCTION Reals of_halves(Words bits) { return load_f16((u16)bits); }
#endif

#define LOW_BITS (BITS == 8 ? 8 : 4)
#define HIGH_BITS (BITS - LOW_BITS)
// Into how many parts with a scale of their own a block falls.
#define RUNS (SPAN > 32 && !OFFSETS ? 2 : 1)
#define HALF(first, index) (WORD((first) + ((index) >> 1)) >> (u32)((index) & 1) * 16)
#define FIELD(first, bits) \
    (WORD((first) + block * (bits) + quad % (bits)) >> ((bits) * (quad / (bits)) + 8 * odd) \
     & 0x10001u * ((1u << (bits)) - 1))

// The codes of columns `odd` and `odd + 2` of a quad, in 16 bits each.
FUNCTION Words pair_of(global const u32* w, const Sizes* sizes, i64 block, int quad, int odd) {
#if HIGH_BITS
    return FIELD(0, LOW_BITS) | FIELD(sizes->high, HIGH_BITS) << 4;
#else
    return FIELD(0, LOW_BITS);
#endif
}

// Scale 0 or 1 of a block: that of each run, or with OFFSETS the scale and the floor.
FUNCTION Reals scale_of(global const u32* w, const Sizes* sizes, i64 block, int i) {
    const i64 span = (u64)block / (SPAN / 32);
    const Reals scale = of_halves(HALF(sizes->scales, OFFSETS ? 2 * span + i : span));
    return SPAN > 32 ? scale * SIGNED_BYTE(HALF(sizes->factors, block), i) : scale;
}

#if !VECTORS
FUNCTION void widen(global const u32* w, const Sizes* sizes, i64 block, f32* weights) {
    const f32 scales[] = {scale_of(w, sizes, block, 0), scale_of(w, sizes, block, 1)};
    UNROLLED(c, 32) {
        const i32 code = pair_of(w, sizes, block, c / 4, c % 2) >> 8 * (c & 2) & 0xffff;
        weights[c] = scales[c / (32 / RUNS)] * (code - ZERO);
        if (OFFSETS) weights[c] -= scales[1];
    }
}
#endif
