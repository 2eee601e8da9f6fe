// Running sums or products. Operand 0 is the input, and 1 the output. An element is read as a
// Plain, and a total is a Value, which for a product of floats has an exponent of its own.
//
// Where rows are CUT into parts, a first launch leaves each part's total, and the second starts
// from the totals before it.
#include "common/teams.cl"

FUNCTION Plain plainly(Plain a, Plain b) { return COMBINE_PLAIN; }
FUNCTION Value both(Value a, Value b) { return NORMAL(COMBINE); }

FUNCTION Plain from_lane(Plain own, i64 lane) {
    AMONG_LANES(SHUFFLE(Plain, own, own, lane))
    return own;
}

// Each lane's value, joined with those of the lanes before it.
FUNCTION Plain scan_lanes(Plain own) {
#if ELEMENT_LANES > 1 && ADDS
    own = sub_group_scan_inclusive_add(+own);
#elif ELEMENT_LANES > 1
    UNROLLED(level, 4) {
        const Plain before = from_lane(own, (LANE - (1 << level)) & (LANES - 1));
        if (LANE >= 1 << level) own = plainly(before, own);
    }
#endif
    return own;
}

// Takes one chain. ADVANCE gives each lane the result for its `own` element.
#define WALK(ADVANCE)                                                                  \
    _Pragma("nounroll") for (i64 at = chain; at < CHAIN_END; at += ELEMENT_LANES) {    \
        const bool inside = AMONG(ELEMENT_LANE, task.stop - at);                       \
        AHEAD(x, 0)                                                                    \
        Plain own = PLAIN_IDENTITY;                                                    \
        if (inside) own = READ(x[AT(0)]);                                              \
        const Plain value = ADVANCE;                                                   \
        if (stores) {                                                                  \
            AHEAD(out, 1)                                                              \
            if (inside) out[AT(1)] = RESULT;                                           \
        }                                                                              \
    }

// Each defines Running, running_from(total), total_of(running), CHAIN and TAKE_CHAIN.
#ifdef OF_PLAIN
#include "scan/products.cl"
#else
#include "scan/sums.cl"
#endif

TEAM_KERNEL scan(
    global const Element* x, global Result* out, global Value* totals, i64 stores, const Plan plan
) {
    EACH_TASK EACH_ROW {
        Value base = IDENTITY;
        if (stores)
            for (i64 part = 0; part < task.part; part++)
                base = both(base, totals[ROW_NUMBER * plan.parts + part]);
        Running running = running_from(base);
        EACH_CHAIN { TAKE_CHAIN }
        if (!stores && ELEMENT_LANE == 0)
            totals[ROW_NUMBER * plan.parts + task.part] = total_of(running);
    }
}
