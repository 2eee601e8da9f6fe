// Finishes a reduction whose rows reduce.cl has cut into parts: one lane joins a row's states.
#include "common/teams.cl"

// A lane adds up this many states before it adds them to its total.
#define CHAIN 64

TEAM_KERNEL reduce_parts(
    global const State* states, global Result* out, Real correction, i64 count, const Plan plan
) {
    EACH_TASK {
        for (i64 row = task.first; row < task.last; row++) {
            State total = empty();
            for (i64 start = 0; start < plan.length; start += CHAIN) {
                State some = empty();
                const i64 end = min(start + CHAIN, plan.length);
                for (i64 at = start; at < end; at++)
                    some = join(some, states[ROW_NUMBER * plan.length + at]);
                total = join(total, some);
            }
            out[ROW_AT(0)] = finish(total, count, correction);
        }
    }
}
