// Work on rows by teams: work-groups of one sub-group, which the CPU runtime makes one vector.
// No barrier or local memory is needed.
//
// A task is a block of neighbouring rows and one part of their length. With ACROSS each lane has
// a row of its own; without, the lanes lie along one row. A team may also be one lane.
#include "common/loops.cl"

#if LANES == 1
#define TEAM_KERNEL SCALAR_KERNEL
#define LANE 0
#else
#define TEAM_KERNEL SUB_GROUP_KERNEL(LANES)
#define LANE ((i64)get_local_id(0))
#endif
#define TEAM GROUP_ID

typedef struct {
    i64 tasks, tasks_each, blocks, block, parts, part, length;
    LOOPS(ACROSS_DEPTH, OPERANDS) across;
    LOOPS(ALONG_DEPTH, OPERANDS) along;
} Plan;

// Rows `first` to `last` of the innermost loop across, at `outer` in the others; and of each
// the elements `start` to `stop`. `base` is each operand's offset at `outer`.
typedef struct { i64 outer, first, last, part, start, stop, base[OPERANDS]; } Task;

FUNCTION Task task_of(const Plan* plan, u64 number) {
    const u64 rest = number / plan->blocks;
    Task task;
    task.outer = rest / plan->parts;
    task.first = number % plan->blocks * plan->block;
    task.last = min(task.first + plan->block, plan->across.length[0]);
    task.part = rest % plan->parts;
    task.start = task.part * plan->part;
    task.stop = min(task.start + plan->part, plan->length);
    UNROLLED(k, OPERANDS) task.base[k] = OFFSET(plan->across, 1, k, task.outer);
    return task;
}

#define EACH_TASK                                                           \
    Task task;                                                                        \
    for (i64 number = TEAM * plan.tasks_each;                                         \
         number < min((TEAM + 1) * plan.tasks_each, plan.tasks)                        \
         && (task = task_of(&plan, number), true);                                    \
         number++)

#if ACROSS
#define ROW_LANES LANES
#define ELEMENT_LANES 1
#define ROW_LANE LANE
#define ELEMENT_LANE 0
#define ROW_STEP(k) STEP(plan.across, k)
#define ELEMENT_STEP(k) plan.along.stride[k][0]
#else
#define ROW_LANES 1
#define ELEMENT_LANES LANES
#define ROW_LANE 0
#define ELEMENT_LANE LANE
#define ROW_STEP(k) plan.across.stride[k][0]
#define ELEMENT_STEP(k) STEP(plan.along, k)
#endif

#if ELEMENT_LANES > 1
#define AMONG_LANES(...) __VA_ARGS__
#else
#define AMONG_LANES(...)
#endif

// Masked loads and stores do not train a CPU's prefetcher: unaided they are up to 5 times slower.
// `p` is where the lanes are now, and `step` the stride along the row.
// Half the distance slows a long product by a fifth, and twice it slows rows that leave gaps.
#if LANES > 1
#define DISTANCE(step) (abs(step) < 64 ? ((step) < 0 ? -1024 : 1024) : 8 * (step))
#define PREFETCH(p, step)                                                                     \
    UNROLLED(line, (LANES * sizeof(*(p)) + 63) / 64)                                          \
        __builtin_prefetch((global char*)((p) + DISTANCE(step)) + 64 * line);
#else
#define PREFETCH(p, step)
#endif

// Whether a lane is one of the first `count`. Comparing 32 bits takes one instruction.
#define AMONG(lane, count) ((i32)(lane) < (i32)min((i64)(count), (i64)LANES))

// Operand k's offset at the start of `row`, and that row's number among all.
#define ROW_AT(k) (task.base[k] + row * ROW_STEP(k))
#define ROW_NUMBER (task.outer * plan.across.length[0] + row)

// Each `row` of the task. `first` is that of lane 0.
#define EACH_ROW                                                                        \
    for (i64 first = task.first, row = first + ROW_LANE; first < task.last;             \
         first += ROW_LANES, row += ROW_LANES)                                          \
        if (AMONG(ROW_LANE, task.last - first))

// The task's part of a row, in chains of CHAIN steps.
#define EACH_CHAIN for (i64 chain = task.start; chain < task.stop; chain += CHAIN * ELEMENT_LANES)
#define CHAIN_END min(chain + CHAIN * ELEMENT_LANES, task.stop)

// Operand k's offset for this lane, where lane 0 is at element `at` of one loop along the row.
#define AT(k) (ROW_AT(k) + (at + ELEMENT_LANE) * ELEMENT_STEP(k))
#define AHEAD(p, k) \
    PREFETCH(p + (task.base[k] + first * ROW_STEP(k) + at * ELEMENT_STEP(k)), ELEMENT_STEP(k))

// Makes `to` what lane `from` has in `value`, of any type.
#define SHUFFLE(T, to, value, from)                                                           \
    {                                                                                         \
        union { T whole; u32 words[(sizeof(T) + 3) / 4]; } moved = {value};                   \
        UNROLLED(w, (sizeof(T) + 3) / 4)                                                      \
            moved.words[w] = intel_sub_group_shuffle(moved.words[w], (u32)(from));            \
        to = moved.whole;                                                                     \
    }

// Joins `total` over the lanes, by an expression of `a` and `b`.
#define JOIN_LANES(T, total, BOTH)                        \
    AMONG_LANES(UNROLLED(level, 4) {                      \
        T a = total, b;                                   \
        SHUFFLE(T, b, a, LANE ^ (1 << level))             \
        total = BOTH;                                     \
    })
