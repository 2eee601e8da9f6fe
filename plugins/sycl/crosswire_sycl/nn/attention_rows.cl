// Attention for a few tokens on a CPU, at widths that are multiples of 16. A work-item has a row,
// its vectors lie along the width, and it takes the softmax of 16 keys at a time.
#include "nn/attention.cl"
#include "common/vectors.cl"

#define EACH_PIECE(width) UNROLLED(i, (width) / 16)

// The total of each of 16 vectors, which are overwritten.
FUNCTION float16 totals_of(float16* v) {
    UNROLLED(level, 4) UNROLLED(j, 8 >> level) {
        const float16 a = v[2 * j], b = v[2 * j + 1];
        v[j] = (float16)(a.even, b.even) + (float16)(a.odd, b.odd);
    }
    return v[0];
}

// A processor's own prefetcher cannot follow the keys from one page to the next.
#define AHEAD 32
#define FETCH(line, width) \
    UNROLLED(i, ((width) * sizeof(Key) + 63) / 64) \
        __builtin_prefetch((global char*)(line) + 64 * i);

SCALAR_KERNEL attention_rows(PARAMETERS) {
    FIND_HEAD(get_group_id(1))
    const i64 row = GROUP_ID, end = END_OF(row);
    f32 given[WIDTH], peak = -INFINITY;
    float16 query[WIDTH / 16], sums[V_WIDTH / 16] = {0}, total = 0;
    for (int d = 0; d < WIDTH; d++) given[d] = QUERY(QUERY_OF(row)[d]) * scale;
    EACH_PIECE(WIDTH) query[i] = vload16(i, given);
    for (i64 first = BEGIN_OF(row); first < end;) {
        const int count = RUN_FROM(first, min(end - first, 16l));
        global const Key *keys = LINE(k, K_STRIDE, first), *values = LINE(v, V_STRIDE, first);
        const i64 later = min(first + AHEAD, end - 1);
        global const Key *later_keys = LINE(k, K_STRIDE, later);
        global const Key *later_values = LINE(v, V_STRIDE, later);
        first += count;
        float16 dots[16] = {0}, some[V_WIDTH / 16] = {0};
        UNROLLED(j, 16) EACH_PIECE(WIDTH)
            dots[j] += query[i] * VECTOR(keys + min(j, count - 1) * K_STRIDE[2] + 16 * i);
        const int16 lanes = (int16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
        const float16 products = totals_of(dots);
        const float16 scores = lanes < count ? SCORE(products) : -INFINITY;
        const f32 raised = fmax(peak, FOLD(fmax, scores));
        const f32 fade = raised == peak ? 1 : WEIGHT(peak, raised);
        const float16 weights = WEIGHT(scores, raised);
        peak = raised, total = total * fade + weights;
        f32 shares[16];
        vstore16(weights, 0, shares);
        for (int j = 0; j < count; j++) {
            EACH_PIECE(V_WIDTH) some[i] += shares[j] * VECTOR(values + j * V_STRIDE[2] + 16 * i);
#if PAGE_SIZE
            FETCH(later_keys + j * K_STRIDE[2], WIDTH)
            FETCH(later_values + j * V_STRIDE[2], V_WIDTH)
#endif
        }
        EACH_PIECE(V_WIDTH) sums[i] = sums[i] * fade + some[i];
    }
    const f32 whole = FOLD(PLUS, total) + SINK_WEIGHT(row, peak);
    EACH_PIECE(V_WIDTH) {
        f32 means[16];
        vstore16(MEAN(sums[i], whole), 0, means);
        STORE_SOME(OUTPUT_OF(row) + 16 * i, means, 16)
    }
}
