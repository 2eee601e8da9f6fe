// Attention for a prompt on a CPU, at widths that are multiples of 16. Each lane has a row, so
// keys and values need no turning, and no sum crosses lanes.
#include "nn/attention.cl"
#include "common/vectors.cl"

#define KEYS 64
#define ROWS (16 * VECTORS)
#define EACH_VECTOR UNROLLED(r, VECTORS)

// sums[i] = sum over j of left[i * across + j * along] * right[j], for TOGETHER values of i.
FUNCTION void products(
    float16 (*sums)[VECTORS], const f32* left, int across, int along,
    float16 (*right)[VECTORS], int count
) {
    UNROLLED(i, TOGETHER) EACH_VECTOR sums[i][r] = 0;
    _Pragma("nounroll") for (int j = 0; j < count; j++)
        UNROLLED(i, TOGETHER) EACH_VECTOR sums[i][r] += left[i * across + j * along] * right[j][r];
}

FUNCTION void widen_lines(f32* lines, global const Key* from, i64 stride, int width, int count) {
    for (int j = 0; j < count; j++)
        for (int d = 0; d < width; d += 16)
            vstore16(VECTOR(from + j * stride + d), 0, lines + j * width + d);
}

SCALAR_KERNEL attention_tiles(PARAMETERS) {
    FIND_HEAD(get_group_id(1))
    // The last tokens see the most keys, so they go first.
    const i64 top = (get_num_groups(0) - 1 - GROUP_ID) * ROWS, rows = sizes.tokens * sizes.group;
    float16 queries[WIDTH][VECTORS], scores[KEYS][VECTORS], sums[V_WIDTH][VECTORS] = {0};
    float16 peak[VECTORS], total[VECTORS] = {0}, fade[VECTORS], some[TOGETHER][VECTORS];
    f32 lines[KEYS * (WIDTH > V_WIDTH ? WIDTH : V_WIDTH)] = {0};
    i32 ends[ROWS];
    for (int i = 0; i < ROWS; i++) {
        const i64 row = min(top + i, rows - 1);
        global const Query* query = QUERY_OF(row);
        ends[i] = END_OF(row);
        for (int d = 0; d < WIDTH; d++) ((f32*)queries)[d * ROWS + i] = QUERY(query[d]) * scale;
    }
    EACH_VECTOR peak[r] = -INFINITY;

    for (int first = BEGIN_OF(top), count; first < ends[ROWS - 1]; first += count) {
        count = RUN_FROM(first, min(ends[ROWS - 1] - first, KEYS));
        widen_lines(lines, LINE(k, K_STRIDE, first), K_STRIDE[2], WIDTH, count);
        float16 raised[VECTORS];
        EACH_VECTOR raised[r] = peak[r];
        for (int j = 0; j < count; j += TOGETHER) {
            products(some, lines + j * WIDTH, WIDTH, 1, queries, WIDTH);
            UNROLLED(i, TOGETHER) EACH_VECTOR {
                const int16 ahead = vload16(r, ends) - (first + j + i);
                int16 is_seen = ahead > 0;
                if (WINDOWED) is_seen &= ahead <= (int)sizes.window;
                if (PAGE_SIZE % KEYS || WINDOWED) is_seen &= -(j + i < count);
                const float16 score = is_seen ? SCORE(some[i][r]) : -INFINITY;
                scores[j + i][r] = score, raised[r] = score > raised[r] ? score : raised[r];
            }
        }
        EACH_VECTOR {
            fade[r] = WEIGHT(peak[r], raised[r]), peak[r] = raised[r];
            float16 added = 0;
            for (int j = 0; j < count; j++) added += scores[j][r] = WEIGHT(scores[j][r], raised[r]);
            total[r] = total[r] * fade[r] + added;
        }
        widen_lines(lines, LINE(v, V_STRIDE, first), V_STRIDE[2], V_WIDTH, count);
        for (int d = 0; d < V_WIDTH; d += TOGETHER) {
            products(some, lines + d, 1, V_WIDTH, scores, count);
            UNROLLED(i, TOGETHER) EACH_VECTOR
                sums[d + i][r] = sums[d + i][r] * fade[r] + some[i][r];
        }
    }

#ifdef SINK
    for (int i = 0; i < ROWS; i++)
        ((f32*)total)[i] += SINK_WEIGHT(min(top + i, rows - 1), ((f32*)peak)[i]);
#endif
    for (int d = 0; d < V_WIDTH; d++) EACH_VECTOR sums[d][r] = MEAN(sums[d][r], total[r]);
    for (int i = 0; i < min((i64)ROWS, rows - top); i++) {
        global Result* to = OUTPUT_OF(top + i);
        for (int d = 0; d < V_WIDTH; d++) {
            const f32 value = ((f32*)sums)[d * ROWS + i];
            to[d] = RESULT;
        }
    }
}
