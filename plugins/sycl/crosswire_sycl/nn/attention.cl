// Where the rows of attention lie. A row is one token of one query head. Those that share a head of
// keys are counted token by token.
#include "common/loops.cl"

typedef struct {
    i64 kv_heads, group, tokens, keys, causal, window, last_page, strides[6][4];
} Sizes;
#define Q_STRIDE sizes.strides[0]
#define K_STRIDE sizes.strides[1]
#define V_STRIDE sizes.strides[2]
#define LENGTH_STRIDE sizes.strides[3]
#define SINK_STRIDE sizes.strides[4]
#define PAGE_STRIDE sizes.strides[5]

// Queries are multiplied by `scale`. If scores are CAPPED, that is divided by `softcap`.
#define PARAMETERS                                                                           \
    global const Query* q, global const Key* k, global const Key* v, global const i32* lengths, \
    OPTIONAL_INPUTS global Result* out, f32 scale, f32 softcap, const Sizes sizes

// Moves `k` and `v` to a head of keys among all, and defines what the macros below read.
#define FIND_HEAD(number)                                                                    \
    const i64 batch = (number) / sizes.kv_heads, head = (number) % sizes.kv_heads;           \
    const i64 length = clamp((i64)lengths[batch * LENGTH_STRIDE[0]], 0l, sizes.keys);        \
    k += head * K_STRIDE[1], v += head * V_STRIDE[1];

// A key or a value, and how many lie evenly apart from there on, up to `most`.
#if PAGE_SIZE
#define ENTRY_OF(key) (i64) pages[batch * PAGE_STRIDE[0] + (key) / PAGE_SIZE * PAGE_STRIDE[3]]
#define LINE(x, stride, key) \
    (x + clamp(ENTRY_OF(key), 0l, sizes.last_page) * stride[0] + (key) % PAGE_SIZE * stride[2])
#define RUN_FROM(key, most) min((i64)(most), (i64)(PAGE_SIZE - (key) % PAGE_SIZE))
#else
#define LINE(x, stride, key) (x + batch * stride[0] + (key) * stride[2])
#define RUN_FROM(key, most) (most)
#endif

#define HEADS (sizes.kv_heads * sizes.group)
#define TOKEN_OF(row) ((row) / sizes.group)
#define HEAD_OF(row) (head * sizes.group + (row) % sizes.group)
#define QUERY_OF(row) \
    (q + batch * Q_STRIDE[0] + HEAD_OF(row) * Q_STRIDE[1] + TOKEN_OF(row) * Q_STRIDE[2])
#define OUTPUT_OF(row) \
    (out + ((batch * sizes.tokens + TOKEN_OF(row)) * HEADS + HEAD_OF(row)) * V_WIDTH)
// The first key that a row does not see, which may be less than 0, and the first that it sees.
#define END_OF(row) (length - sizes.causal * (sizes.tokens - 1 - TOKEN_OF(row)))
#define BEGIN_OF(row) (WINDOWED ? max(END_OF(row) - sizes.window, 0l) : 0)
#define SCORE(product) (CAPPED ? softcap * tanh(product) : (product))

// The softmax is rescaled as its peak rises. A NaN is passed over there, and spoils the total.
#define WEIGHT(score, peak) exp((score) - ((peak) == -INFINITY ? 0 : (peak)))
#ifdef SINK
#define SINK_WEIGHT(row, peak) WEIGHT(SINK(sinks[HEAD_OF(row) * SINK_STRIDE[1]]), peak)
#else
#define SINK_WEIGHT(row, peak) 0
#endif
#define MEAN(sum, total) ((total) == 0 ? 0 : (sum) / (total))
