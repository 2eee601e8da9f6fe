// Attention with a sub-group for each row, for widths that are no multiple of 16. The lanes lie
// along the width, and share the softmax of 16 keys at a time.
#include "nn/attention.cl"

#define PIECES(width) (((width) + 15) / 16)
#define EACH_PIECE(width) \
    UNROLLED(i, PIECES(width)) if (16 * i + 16 <= (width) || 16 * i + lane < (width))

SUB_GROUP_KERNEL(16) attention_teams(PARAMETERS) {
    FIND_HEAD(get_group_id(1))
    const i64 row = GROUP_ID, lane = get_local_id(0), end = END_OF(row);
    f32 query[PIECES(WIDTH)], sums[PIECES(V_WIDTH)] = {0}, peak = -INFINITY, total = 0;
    EACH_PIECE(WIDTH) query[i] = QUERY(QUERY_OF(row)[16 * i + lane]) * scale;
    for (i64 first = BEGIN_OF(row); first < end;) {
        const int count = RUN_FROM(first, min(end - first, 16l));
        global const Key *keys = LINE(k, K_STRIDE, first), *values = LINE(v, V_STRIDE, first);
        first += count;
        f32 score = -INFINITY;
        for (int j = 0; j < count; j++) {
            f32 dot = 0;
            EACH_PIECE(WIDTH) dot += query[i] * KEY(keys[j * K_STRIDE[2] + 16 * i + lane]);
            dot = sub_group_reduce_add(dot);
            score = (i32)lane == j ? SCORE(dot) : score;
        }
        const f32 raised = fmax(peak, sub_group_reduce_max(score));
        const f32 fade = WEIGHT(peak, raised), weight = WEIGHT(score, raised);
        peak = raised, total = total * fade + weight;
        f32 some[PIECES(V_WIDTH)] = {0};
        for (int j = 0; j < count; j++) {
            const f32 share = sub_group_broadcast(weight, j);
            EACH_PIECE(V_WIDTH) some[i] += share * KEY(values[j * V_STRIDE[2] + 16 * i + lane]);
        }
        UNROLLED(i, PIECES(V_WIDTH)) sums[i] = sums[i] * fade + some[i];
    }
    total = sub_group_reduce_add(total) + SINK_WEIGHT(row, peak);
    EACH_PIECE(V_WIDTH) {
        const f32 value = MEAN(sums[i], total);
        OUTPUT_OF(row)[16 * i + lane] = RESULT;
    }
}
