// Any reduction, on the functions of accumulator.h. Operand 0 is the input, and 1 the output.
// Elements are joined a batch at a time, which breaks the chain of additions and rounds less.
// Where rows are cut into parts, the states go to `parts`, and join.cl finishes them.
#include "teams.cl"

#define BATCH 8

// The next BATCH elements of a lane, joined as a tree.
#define ONE(i) single(p[(i) * step], (Position)(at + (i) * ELEMENT_LANES), origin)
#define TWO(i) then(ONE(i), ONE(i + 1))
#define FOUR(i) then(TWO(i), TWO(i + 2))

// Adds `count` elements from `p` on, of which this lane's first is at position `at`.
FUNCTION State add_run(
    State total, global const Element* p, i64 step, i64 count, i64 at, Element origin
) {
    for (; count >= BATCH * ELEMENT_LANES; count -= BATCH * ELEMENT_LANES) {
        total = then(total, then(FOUR(0), FOUR(4)));
        p += BATCH * step, at += BATCH * ELEMENT_LANES;
    }
    State rest = empty();
    _Pragma("nounroll") for (i64 i = 0; i * ELEMENT_LANES < count; i++)
        if (AMONG(ELEMENT_LANE, count - i * ELEMENT_LANES)) rest = then(rest, ONE(i));
    return then(total, rest);
}

#if ALONG_DEPTH == 1
#define RUN_AT(at) ((at) * ELEMENT_STEP(0))
#define RUN_FROM(at) (task.stop - (at))
#else
#define RUN_AT(at) OFFSET(plan.along, 0, 0, at)
#define RUN_FROM(at) min(task.stop - (at), plan.along.length[0] - (i64)((u64)(at) % plan.along.length[0]))
#endif

#define LEAVE(total)                                                              \
    if (plan.parts > 1) ((global State*)out)[ROW_NUMBER * plan.parts + task.part] = total; \
    else out[ROW_AT(1)] = finish(total, plan.length, correction)

#define EACH_VECTOR(v, row)                                                       \
    for (i64 v = 0, row = task.first + LANE; v * LANES < task.last - task.first; v++, row += LANES) \
        if (AMONG(LANE, task.last - task.first - v * LANES))

TEAM_KERNEL reduce(global const Element* x, global Result* out, Real correction, const Plan plan) {
    EACH_TASK(number) {
        const Task task = task_of(&plan, number);
#if defined(SHORT)
        // Rows of SHORT neighbours, which the compiler loads as whole vectors and transposes.
        EACH_VECTOR(v, row) {
            global const Element* p = x + ROW_AT(0);
            State total = single(*p, 0, *p);
            UNROLLED(i, SHORT - 1) total = then(total, single(p[i + 1], i + 1, *p));
            out[ROW_AT(1)] = finish(total, SHORT, correction);
        }
#elif ACROSS
        // A strip of rows advances together, so that memory is read in a few long streams.
        State totals[STRIP];
        EACH_VECTOR(v, row) totals[v] = empty();
        const i64 most = task.last - task.first > LANES ? BATCH : plan.part;
        for (i64 at = task.start, count; at < task.stop; at += count) {
            count = min(RUN_FROM(at), most);
            EACH_VECTOR(v, row) {
                global const Element* p = x + ROW_AT(0);
                totals[v] = add_run(totals[v], p + RUN_AT(at), ELEMENT_STEP(0), count, at, *p);
            }
        }
        EACH_VECTOR(v, row) { LEAVE(totals[v]); }
#else
        for (i64 row = task.first; row < task.last; row++) {
            global const Element* p = x + ROW_AT(0);
            const i64 step = ELEMENT_STEP(0);
            State total = empty();
            for (i64 at = task.start, count; at < task.stop; at += count) {
                count = RUN_FROM(at);
                total = add_run(total, p + RUN_AT(at) + LANE * step, LANES * step, count, at + LANE, *p);
            }
            JOIN_TOTAL
            if (LANE == 0) { LEAVE(total); }
        }
#endif
    }
}
