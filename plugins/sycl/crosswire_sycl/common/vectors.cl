// For a CPU's kernels that are written in vectors of 16 floats.

FUNCTION float16 widen_float32(global const f32* p) { return vload16(0, p); }
FUNCTION float16 widen_float16(global const u16* p) {
    return convert_float16(as_half16(vload16(0, p)));
}
FUNCTION float16 widen_bfloat16(global const u16* p) {
    return as_float16(convert_uint16(vload16(0, p)) << 16);
}

// Joins the lanes of a vector by a function of two.
#define PLUS(a, b) ((a) + (b))
#define HALVED(f, v) f((v).lo, (v).hi)
#define FOLD(f, v) HALVED(f, HALVED(f, HALVED(f, HALVED(f, v))))

// Stores the first `count` of 16 floats, each as the RESULT of its `value`.
#define STORE_SOME(to, from, count)                                                            \
    if ((count) >= 16) {                                                                       \
        Result some[16];                                                                       \
        UNROLLED(lane, 16) { const f32 value = (from)[lane]; some[lane] = RESULT; }            \
        vstore16(vload16(0, some), 0, to);                                                     \
    } else                                                                                     \
        for (int lane = 0; lane < (count); lane++) {                                           \
            const f32 value = (from)[lane];                                                    \
            (to)[lane] = RESULT;                                                               \
        }
