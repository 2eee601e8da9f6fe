// A program with reductions along rows. Each stage is one walk along the row, which the later ones
// find in the cache. rowcode.py defines PARAMETERS, and BODY in terms of the macros here.
//
// Where rows are CUT into parts, each stage is a launch: a task leaves its totals, and the tasks of
// later stages each join them.
#include "teams.cl"

// A lane adds up this many elements before it adds them to its total.
#define CHAIN 64

#define AT(k) (ROW_AT(k) + (at + ELEMENT_LANE) * ELEMENT_STEP(k))
#define EACH_CHAIN for (i64 chain = task.start; chain < task.stop; chain += CHAIN * ELEMENT_LANES)
#define EACH_ELEMENT                                                                            \
    _Pragma("nounroll")                                                                         \
    for (i64 at = chain; at < min(chain + CHAIN * ELEMENT_LANES, task.stop); at += ELEMENT_LANES) \
        if (AMONG(ELEMENT_LANE, task.stop - at))
#define ONCE_A_ROW if (ELEMENT_LANE == 0 && task.part == 0)

// A value that costs more to compute again than to load is kept in a slot of the workspace.
#define KEPT(T, slot)                                                                           \
    ((global T*)(workspace + (OWNER * SLOTS + slot) * slot_bytes))                              \
        [(at - task.start) * (LANES / ELEMENT_LANES) + LANE]

#if CUT
#define STAGE(number) if (stage == number)
#define OWNER ((task.outer * plan.parts + task.part) * ((plan.across.length[0] + ROW_LANES - 1) / ROW_LANES) + first / ROW_LANES)
#define TOTALS(T, slot) ((global T*)(totals + slot * totals_bytes) + ROW_NUMBER * plan.parts)
#define EACH_PART for (i64 part = ELEMENT_LANE; part < plan.parts; part += ELEMENT_LANES)
#else
#define STAGE(number)
#define OWNER TEAM
#endif

#if ACROSS
#define AMONG_LANES(...)
#else
#define AMONG_LANES(...) __VA_ARGS__
#endif

TEAM_KERNEL rows(
    PARAMETERS, global char* workspace, i64 slot_bytes, i64 slots_bytes, i64 totals_bytes, i64 stage,
    const Plan plan
) {
    global char* const totals = workspace + slots_bytes;
    EACH_TASK(number) {
        const Task task = task_of(&plan, number);
        for (i64 first = task.first; first < task.last; first += ROW_LANES) {
            const i64 row = first + ROW_LANE;
            if (AMONG(ROW_LANE, task.last - first)) { BODY }
        }
    }
}
