// A product with quantised weights on a GPU. A sub-group has one row and TOKENS tokens, and each
// lane widens blocks of its own.
#include "quant/quant.cl"

SUB_GROUP_KERNEL(16) quant_teams(
    global const Element* x, global const u32* words, global Result* out, i64 tokens,
    const Sizes sizes
) {
    const i64 row = get_group_id(0), first = get_group_id(1) * TOKENS;
    f32 sums[TOKENS] = {0};
    for (i64 block = LOCAL_ID; block < sizes.blocks; block += 16) {
        f32 weights[32];
        widen(words + row * sizes.words, &sizes, block, weights);
        UNROLLED(t, TOKENS) {
            global const Element* p = x + (min(first + t, tokens - 1) * sizes.blocks + block) * 32;
            UNROLLED(c, 32) sums[t] += weights[c] * VALUE(p[c]);
        }
    }
    UNROLLED(t, TOKENS) {
        const f32 value = sub_group_reduce_add(sums[t]);
        if (LOCAL_ID == 0 && first + t < tokens) out[(first + t) * sizes.rows + row] = RESULT;
    }
}
