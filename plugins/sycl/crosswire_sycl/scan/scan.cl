// Running sums or products. Operand 0 is the input, and 1 the output. A running value is kept in
// two pieces, which bounds its rounding error: up to the present chain, and within it.
//
// Where rows are CUT into parts, a first launch leaves each part's total, and the second starts
// from the totals before it.
#include "common/teams.cl"

#define CHAIN 64

FUNCTION Value both(Value a, Value b) { return COMBINE; }

// Each lane's value, joined with those of the lanes before it.
FUNCTION Value scan_lanes(Value own) {
#if ELEMENT_LANES > 1 && ADDS
    own = sub_group_scan_inclusive_add(+own);
#elif ELEMENT_LANES > 1
    UNROLLED(level, 4) {
        Value before;
        SHUFFLE(Value, before, own, (LANE - (1 << level)) & (LANES - 1))
        if (LANE >= 1 << level) own = both(before, own);
    }
#endif
    return own;
}

FUNCTION Value of_last_lane(Value own) {
    AMONG_LANES(SHUFFLE(Value, own, own, LANES - 1))
    return own;
}

TEAM_KERNEL scan(
    global const Element* x, global Result* out, global Value* totals, i64 stores, const Plan plan
) {
    EACH_TASK EACH_ROW {
        Value base = IDENTITY;
        if (stores)
            for (i64 part = 0; part < task.part; part++)
                base = both(base, totals[ROW_NUMBER * plan.parts + part]);
        EACH_CHAIN {
            Value within = IDENTITY;
            _Pragma("nounroll") for (i64 at = chain; at < CHAIN_END; at += ELEMENT_LANES) {
                const bool inside = AMONG(ELEMENT_LANE, task.stop - at);
                AHEAD(x, 0)
                Value own = IDENTITY;
                if (inside) own = VALUE(x[AT(0)]);
                own = scan_lanes(own);
                const Value value = both(base, both(within, own));
                if (stores) {
                    AHEAD(out, 1)
                    if (inside) out[AT(1)] = RESULT;
                }
                within = both(within, of_last_lane(own));
            }
            base = both(base, within);
        }
        if (!stores && ELEMENT_LANE == 0) totals[ROW_NUMBER * plan.parts + task.part] = base;
    }
}
