// Work on rows by teams: sub-groups of 16 lanes, which are one vector on a CPU and one thread on
// an Intel GPU. No barrier or local memory is needed, so one kernel serves both.
//
// A task is a block of neighbouring rows and one part of their length. With ACROSS each lane has
// a row of its own; without, the lanes lie along one row.
#include "loops.cl"

#define LANES 16
#define TEAM_KERNEL __attribute__((intel_reqd_sub_group_size(LANES))) KERNEL
#define LANE ((i64)get_sub_group_local_id())
#define TEAM ((i64)get_group_id(0) * get_num_sub_groups() + get_sub_group_id())

typedef struct {
    i64 tasks, tasks_each, blocks, block, parts, part, length;
    LOOPS(ACROSS_DEPTH, OPERANDS) across;
    LOOPS(ALONG_DEPTH, OPERANDS) along;
} Plan;

// Rows `first` to `last` of the innermost loop across, at `outer` in the others; and of each
// the elements `start` to `stop`.
typedef struct { i64 outer, first, last, part, start, stop; } Task;

FUNCTION Task task_of(const Plan* plan, u64 number) {
    const u64 rest = number / plan->blocks;
    Task task;
    task.outer = rest / plan->parts;
    task.first = number % plan->blocks * plan->block;
    task.last = min(task.first + plan->block, plan->across.length[0]);
    task.part = rest % plan->parts;
    task.start = task.part * plan->part;
    task.stop = min(task.start + plan->part, plan->length);
    return task;
}

#define EACH_TASK(number)                        \
    for (i64 number = TEAM * plan.tasks_each;    \
         number < min((TEAM + 1) * plan.tasks_each, plan.tasks); number++)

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

// Whether a lane is one of the first `count`. Comparing 32 bits takes one instruction.
#define AMONG(lane, count) ((i32)(lane) < (i32)min((i64)(count), (i64)LANES))

// Operand k's offset at the start of `row`, and that row's number among all.
#define ROW_AT(k) (OFFSET(plan.across, 1, k, task.outer) + row * ROW_STEP(k))
#define ROW_NUMBER (task.outer * plan.across.length[0] + row)

// Makes `to` what lane `from` has in `value`, of any type.
#define SHUFFLE(T, to, value, from)                                                           \
    {                                                                                         \
        union { T whole; u32 words[(sizeof(T) + 3) / 4]; } moved = {value};                   \
        UNROLLED(w, (sizeof(T) + 3) / 4) moved.words[w] = intel_sub_group_shuffle(moved.words[w], (u32)(from)); \
        to = moved.whole;                                                                     \
    }

// Joins `total` over the lanes, by an expression of `a` and `b`.
#define JOIN_LANES(T, total, BOTH)                        \
    UNROLLED(level, 4) {                                  \
        T a = total, b;                                   \
        SHUFFLE(T, b, a, LANE ^ (1 << level))             \
        total = BOTH;                                     \
    }
