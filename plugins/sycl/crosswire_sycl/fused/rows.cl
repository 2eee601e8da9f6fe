// A program with reductions along rows. Each stage is one walk along the row, which the later ones
// find in the cache. rowcode.py writes BODY in terms of the macros here.
//
// Where rows are CUT into parts, each stage is a launch: a task leaves its totals, and the tasks of
// later stages each join them.
#include "common/teams.cl"

// A lane adds up this many elements before it adds them to its total.
#define CHAIN 64

#define EACH_ELEMENT(...)                                                                       \
    const i64 end = CHAIN_END;                                                                  \
    i64 at = chain;                                                                             \
    WHOLE_VECTORS(for (; at + ELEMENT_LANES <= end; at += ELEMENT_LANES) { __VA_ARGS__ })       \
    _Pragma("nounroll") for (; at < end; at += ELEMENT_LANES)                                   \
        if (AMONG(ELEMENT_LANE, end - at)) { __VA_ARGS__ }

// A second copy of the loop, in which no lane is masked, takes a CPU a tenth less time. Only there
// does it load volatile operands lane by lane.
#if ELEMENT_LANES > 1 && (SINGLY || LARGE)
#define WHOLE_VECTORS(...) _Pragma("nounroll") __VA_ARGS__
#else
#define WHOLE_VECTORS(...)
#endif

#define ONCE_A_ROW if (ELEMENT_LANE == 0 && task.part == 0)

// A value that costs more to compute again than to load is kept in a slot of the workspace.
#define KEPT(T, slot)                                                                           \
    ((global T*)(slots + (OWNER * SLOTS + slot) * slot_bytes))                                  \
        [(at - task.start) * (LANES / ELEMENT_LANES) + LANE]

#if CUT
#define STAGE(number) if (stage == number)
#define LINES ((plan.across.length[0] + ROW_LANES - 1) / ROW_LANES)
#define OWNER ((task.outer * plan.parts + task.part) * LINES + first / ROW_LANES)
#define TOTALS(T, number) ((global T*)(workspace + number * totals_bytes) + ROW_NUMBER * plan.parts)
#define EACH_PART for (i64 part = ELEMENT_LANE; part < plan.parts; part += ELEMENT_LANES)
#else
#define STAGE(number)
#define OWNER TEAM
#endif

TEAM_KERNEL rows(
    PARAMETERS, global char* workspace, i64 totals_bytes, i64 slot_bytes, i64 stage, const Plan plan
) {
    global char* const slots = workspace + REDUCTIONS * totals_bytes;
    EACH_TASK EACH_ROW { BODY }
}
