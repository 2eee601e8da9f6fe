// Any reduction, on the functions of accumulator.cl. Operand 0 is the input, and 1 the output.
// Elements are joined a batch at a time, which breaks the chain of additions and rounds less.
// Where rows are cut into parts, the states go to `out`, and reduce_parts.cl finishes them.
#include "reduce/states.cl"

#define BATCH SEVERAL

#define ONE(i) \
    single(p[(i) * step + own], (Position)(at + (i) * ELEMENT_LANES + ELEMENT_LANE), origin)
#define TWO(i) then(ONE(i), ONE(i + 1))
#define FOUR(i) then(TWO(i), TWO(i + 2))

#ifdef TAKES_SEVERAL
// The first `count` of a batch of elements that lie `step` apart.
FUNCTION State of_batch(
    global const LANEWISE Element* p, i64 step, i64 own, i32 count, Element origin
) {
    Element held[BATCH];
    bool used[BATCH];
    UNROLLED(i, BATCH) {
        used[i] = i < count;
        held[i] = origin;
        if (used[i]) held[i] = p[i * step + own];
    }
    return several(held, used, count, origin);
}
#define WHOLE_BATCH of_batch(p, step, own, BATCH, origin)
#else
#define WHOLE_BATCH then(FOUR(0), FOUR(4))
#endif

// Adds the `count` elements from position `at` on. They start at `p` and lie `stride` apart, and
// this lane's are `own` further.
FUNCTION State add_run(
    State total, global const LANEWISE Element* p, i64 stride, i64 own, i64 count, i64 at, Element origin
) {
    const i64 step = stride * ELEMENT_LANES;
    for (; count >= BATCH * ELEMENT_LANES; count -= BATCH * ELEMENT_LANES) {
        UNROLLED(i, BATCH) { PREFETCH(p + i * step, stride) }
        total = then(total, WHOLE_BATCH);
        p += BATCH * step, at += BATCH * ELEMENT_LANES;
    }
#ifdef TAKES_SEVERAL
    if (count == 0) return total;
    _Pragma("nounroll") for (i64 i = 0; i * ELEMENT_LANES < count; i++) {
        PREFETCH(p + i * step, stride)
    }
    const i32 left = (u32)((i32)count - (i32)ELEMENT_LANE + ELEMENT_LANES - 1) / ELEMENT_LANES;
    return left ? then(total, of_batch(p, step, own, left, origin)) : total;
#else
    State rest = empty();
    _Pragma("nounroll") for (i64 i = 0; i * ELEMENT_LANES < count; i++) {
        PREFETCH(p + i * step, stride)
        if (AMONG(ELEMENT_LANE, count - i * ELEMENT_LANES)) rest = then(rest, ONE(i));
    }
    return then(total, rest);
#endif
}

#if ALONG_DEPTH == 1
#define RUN_AT(at) ((at) * ELEMENT_STEP(0))
#define RUN_FROM(at) (task.stop - (at))
#else
#define RUN_AT(at) OFFSET(plan.along, 0, 0, at)
#define RUN_FROM(at) \
    min(task.stop - (at), plan.along.length[0] - (i64)((u64)(at) % plan.along.length[0]))
#endif

#define LEAVE(total)                                                              \
    if (plan.parts > 1) ((global State*)out)[ROW_NUMBER * plan.parts + task.part] = total; \
    else out[ROW_AT(1)] = finish(total, plan.length, correction)

#define EACH_VECTOR(v, row)                                                       \
    for (i64 v = 0, row = task.first + LANE; v * LANES < task.last - task.first;  \
         v++, row += LANES)                                                       \
        if (AMONG(LANE, task.last - task.first - v * LANES))

// A strip's states are kept word by word. A CPU's compiler then loads each word of all the lanes as
// one vector, where it would gather the fields of a struct.
typedef u32 Word;
#define WORDS ((sizeof(State) + 3) / 4)
typedef union { State state; Word words[WORDS]; } Kept;

FUNCTION State get(const Word* from) {
    Kept kept;
    UNROLLED(w, WORDS) kept.words[w] = from[w * STRIP];
    return kept.state;
}

FUNCTION void put(Word* to, State state) {
    const Kept kept = {state};
    UNROLLED(w, WORDS) to[w * STRIP] = kept.words[w];
}

TEAM_KERNEL reduce(global const Element* x, global Result* out, Real correction, const Plan plan) {
    EACH_TASK {
#if ACROSS
        // A strip of rows advances together, so that memory is read in a few long streams.
        Word totals[WORDS * STRIP];
        EACH_VECTOR(v, row) put(totals + v, empty());
        const i64 most = task.last - task.first > LANES ? BATCH : plan.part;
        for (i64 at = task.start, count; at < task.stop; at += count) {
            count = min(RUN_FROM(at), most);
            EACH_VECTOR(v, row) {
                global const Element* p = x + task.base[0] + (task.first + v * LANES) * ROW_STEP(0);
                const i64 own = LANE * ROW_STEP(0);
                State total = get(totals + v);
                total = add_run(total, p + RUN_AT(at), ELEMENT_STEP(0), own, count, at, p[own]);
                put(totals + v, total);
            }
        }
        EACH_VECTOR(v, row) { LEAVE(get(totals + v)); }
#else
        for (i64 row = task.first; row < task.last; row++) {
            global const Element* p = x + ROW_AT(0);
            const i64 step = ELEMENT_STEP(0);
            State total = empty();
            for (i64 at = task.start, count; at < task.stop; at += count) {
                count = RUN_FROM(at);
                total = add_run(total, p + RUN_AT(at), step, LANE * step, count, at, *p);
            }
            total = join_lanes(total);
            if (LANE == 0) { LEAVE(total); }
        }
#endif
    }
}
