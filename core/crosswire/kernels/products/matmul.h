// Batched matrix products that are bound by memory: tiny matrices, few rows or few columns. Also
// integers. An item keeps TILE_M x TILE_N sums in registers and reads its operands through the
// cache, with any strides. The inner axis may be shared among lanes of a group, and among groups;
// those groups write partial results, which a second launch with SUMS_ONLY (a is all ones) adds up.

DECLARE_PACK(PackA, A, PACK_A)
DECLARE_PACK(PackB, B, PACK_B)
DECLARE_PACK(PackOut, OUT, PACK_OUT)

#define EACH_SUM \
    UNROLLED for (i32 i = 0; i < TILE_M; i++) UNROLLED for (i32 j = 0; j < TILE_N; j++)

// Where packs allow it, an item's lines are spread out, so that neighbours touch neighbours.
#define SPREAD_A (INNER_A || PACK_A == 1)
#define SPREAD_B ((INNER_B || PACK_B == 1) && PACK_OUT == 1)
#define LINE_A(i) (SPREAD_A ? row + (i) * (I)down : row * TILE_M + (i))
#define LINE_B(j) (SPREAD_B ? col + (j) * (I)across : col * TILE_N + (j))

// Fills tile[COUNT][TILE_K], with packs along the inner axis or across it. Past the last line it
// reads that line again, so nothing is out of bounds and no branch is needed.
#define FETCH(tile, X, base, COUNT, lines, line_stride, inner_stride)                              \
    UNROLLED for (i32 i = 0; i < COUNT; i += INNER_##X ? 1 : PACK_##X)                             \
    UNROLLED for (i32 d = 0; d < TILE_K; d += INNER_##X ? PACK_##X : 1) {                          \
        const I line = LESSER(LINE_##X(i), (I)lines - (INNER_##X ? 1 : PACK_##X));                 \
        const I offset = INNER_##X ? line * (I)line_stride + at + d                                \
                                   : line * (PACK_##X > 1 ? 1 : (I)line_stride) +                  \
                                         (at + d) * (I)inner_stride;                               \
        const Pack##X pack = *(GLOBAL const Pack##X *)(base + offset);                             \
        UNROLLED for (i32 v = 0; v < PACK_##X; v++)                                                \
            tile[i + (INNER_##X ? 0 : v)][d + (INNER_##X ? v : 0)] = FROM_##X(pack.at[v]);         \
    }

typedef struct {
    i64 batch, m, k, n, a_row, a_inner, b_col, b_inner;
    i64 lanes, adjacent, span, groups; // How the inner axis is SHARED.
    struct { i64 length, a_step, b_step; } loop[LOOPS];
} Sizes;

KERNEL matmul(GLOBAL const A *a, GLOBAL const B *b, GLOBAL OUT *c, const Sizes sizes) {
    FOLLOW;
    const i64 batch = sizes.batch, m = sizes.m, k = sizes.k, n = sizes.n;
    const u32 id = LOCAL_ID;
#if SHARED
    // `adjacent` items with different tiles, then the lanes of each, and then more such sets.
    const u32 lanes = sizes.lanes, groups = sizes.groups;
    const u32 side = sizes.adjacent, set = side * lanes, sets = GROUP / set;
    const u32 lane = id % set / side, part = (u32)GROUP_ID / groups;
    U item = ((U)((u32)GROUP_ID % groups) * sets + id / set) * side + id % side;
    const I span = sizes.span;
    const I begin = part * span + lane * TILE_K, end = LESSER((I)k, (part + 1) * span);
    const I step = (I)lanes * TILE_K;
    bool works = id < sets * set;
    c += part * batch * m * n;
#else
    U item = (U)GROUP_ID * GROUP + id;
    const I begin = 0, end = k, step = TILE_K;
    bool works = true;
#endif
    const U across = ((U)n + TILE_N - 1) / TILE_N, down = ((U)m + TILE_M - 1) / TILE_M;
    const I col = item % across, row = item / across % down;
    item = item / across / down;
    works = works && item < (U)batch;
    c += (I)item * (I)m * (I)n;
    UNROLLED for (i32 i = LOOPS - 1; i > 0; item /= (U)sizes.loop[i--].length) {
        const I turn = item % (U)sizes.loop[i].length;
        a += turn * (I)sizes.loop[i].a_step, b += turn * (I)sizes.loop[i].b_step;
    }

    T sum[TILE_M][TILE_N];
    EACH_SUM sum[i][j] = ZERO;
    if (works) {
        a += (I)item * (I)sizes.loop[0].a_step, b += (I)item * (I)sizes.loop[0].b_step;
        const i32 unroll = AHEAD;
        _Pragma("unroll unroll") for (I at = begin; at < end; at += step) {
            T right[TILE_N][TILE_K];
            FETCH(right, B, b, TILE_N, n, sizes.b_col, sizes.b_inner)
#if SUMS_ONLY
            UNROLLED for (i32 d = 0; d < TILE_K; d++)
                EACH_SUM sum[i][j] = plus(sum[i][j], right[j][d]);
#else
            T left[TILE_M][TILE_K];
            FETCH(left, A, a, TILE_M, m, sizes.a_row, sizes.a_inner)
            UNROLLED for (i32 d = 0; d < TILE_K; d++)
                EACH_SUM sum[i][j] = plus_times(sum[i][j], left[i][d], right[j][d]);
#endif
        }
    }

#if SHARED
    LOCAL T shared[TILE_M * TILE_N][GROUP / 2];
    for (u32 upper = lanes / 2; upper; upper /= 2) {
        // Only the upper half of the lanes still at work writes, so half of the room suffices.
        const u32 place = id / set * (set / 2) + id % set;
        if (works && lane >= upper && lane < 2 * upper)
            EACH_SUM shared[i * TILE_N + j][place - upper * side] = sum[i][j];
        BARRIER();
        if (works && lane < upper)
            EACH_SUM sum[i][j] = plus(sum[i][j], shared[i * TILE_N + j][place]);
        BARRIER();
    }
    works = works && lane == 0;
#endif
    UNROLLED for (i32 i = 0; i < TILE_M; i++)
    UNROLLED for (i32 j = 0; j < TILE_N; j += PACK_OUT)
        if (works && LINE_A(i) < (I)m && LINE_B(j) < (I)n) {
            PackOut pack;
            UNROLLED for (i32 v = 0; v < PACK_OUT; v++) pack.at[v] = TO_OUT(sum[i][j + v]);
            *(GLOBAL PackOut *)(c + (LINE_A(i) * (I)n + LINE_B(j))) = pack;
        }
}
