// Scatters in order, so that the last of duplicates wins: a team has some elements of every slice,
// and goes through all the picks.
#include "common/teams.cl"
#include "index/index.cl"

#define INDEX_AT(k) OFFSET(plan.along, 0, k, at)

TEAM_KERNEL scatter(
    global Element* x, global const Element* values, INDICES(DECLARE) global i64* bad,
    const Axes axes, const Plan plan
) {
    EACH_TASK for (i64 at = 0; at < plan.length; at++) {
        PICK
        if (valid) EACH_ROW x[ROW_AT(0) + offset] = values[ROW_AT(1) + INDEX_AT(1)];
    }
}
