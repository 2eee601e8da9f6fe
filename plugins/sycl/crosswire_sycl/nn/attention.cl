// Where the rows of attention lie. A row is one token of one query head. Those that share a head of
// keys are counted token by token.
#include "common/loops.cl"

typedef struct { i64 kv_heads, group, tokens, keys, causal, q[4], k[4], v[4], lengths[4]; } Sizes;

#define PARAMETERS                                                                           \
    global const Query* q, global const Key* k, global const Key* v, global const i32* lengths, \
    global Result* out, f32 scale, const Sizes sizes

// Moves `k` and `v` to a head of keys among all, and defines what the macros below read.
#define FIND_HEAD(number)                                                                    \
    const i64 batch = (number) / sizes.kv_heads, head = (number) % sizes.kv_heads;           \
    const i64 length = clamp((i64)lengths[batch * sizes.lengths[0]], 0l, sizes.keys);        \
    k += batch * sizes.k[0] + head * sizes.k[1], v += batch * sizes.v[0] + head * sizes.v[1];

#define HEADS (sizes.kv_heads * sizes.group)
#define TOKEN_OF(row) ((row) / sizes.group)
#define HEAD_OF(row) (head * sizes.group + (row) % sizes.group)
#define QUERY_OF(row) \
    (q + batch * sizes.q[0] + HEAD_OF(row) * sizes.q[1] + TOKEN_OF(row) * sizes.q[2])
#define OUTPUT_OF(row) \
    (out + ((batch * sizes.tokens + TOKEN_OF(row)) * HEADS + HEAD_OF(row)) * V_WIDTH)
// How many keys a row sees, which may be less than none.
#define SEEN_BY(row) (length - sizes.causal * (sizes.tokens - 1 - TOKEN_OF(row)))

// The softmax is rescaled as its peak rises. A NaN is passed over there, and spoils the total.
#define WEIGHT(score, peak) exp((score) - ((peak) == -INFINITY ? 0 : (peak)))
#define MEAN(sum, total) ((total) == 0 ? 0 : (sum) / (total))
