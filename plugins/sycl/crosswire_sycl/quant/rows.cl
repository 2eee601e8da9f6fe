// The exact weights of some rows, with a work-item for each.
#include "quant/quant.cl"

SCALAR_KERNEL quant_rows(
    global const u32* words, global const Index* indices, global f32* out, global i64* bad,
    const Sizes sizes
) {
    const i64 item = get_global_id(0), given = indices[item];
    const i64 row = given < 0 ? given + sizes.rows : given;
    if ((u64)row >= (u64)sizes.rows) {
        bad[0] = given, bad[1] = sizes.rows;
        return;
    }
    for (i64 block = 0; block < sizes.blocks; block++) {
        f32 weights[32];
        widen(words + row / TILE * TILE * sizes.words + row % TILE, &sizes, block, weights);
        UNROLLED(c, 32) out[(item * sizes.blocks + block) * 32 + c] = weights[c];
    }
}
