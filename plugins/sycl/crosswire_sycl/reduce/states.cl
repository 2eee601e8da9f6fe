// join_lanes(state) for each kind of State in accumulator.cl. Shuffling a struct word by word takes
// ten times as long as these built-in reductions. __init__.py defines JOIN_TOTAL for the others.
#include "common/teams.cl"

FUNCTION State join_lanes(State total) {
#if ELEMENT_LANES > 1 && defined(SEARCHES)
    const Value own = total.best;
    const bool has_nan = sub_group_any(own != own);
    total.best = 1 SEARCHES 0 ? sub_group_reduce_max(+own) : sub_group_reduce_min(+own);
    const bool is_best = has_nan ? own != own : own == total.best;
    total.at = sub_group_reduce_min(is_best ? total.at : NOWHERE);
    if (has_nan) total.best = (Value)NAN;
#elif ELEMENT_LANES > 1 && defined(SPREAD)
    const State own = in_unit(total, sub_group_reduce_max(total.unit));
    total.unit = own.unit;
    total.count = sub_group_reduce_add(own.count);
    const Real share = own.count / total.count;
    Real squares = own.squares;
    EACH_COMPONENT(c) {
        total.mean[c] = sub_group_reduce_add(own.mean[c] * share);
        const Real apart = own.mean[c] - total.mean[c];
        squares += apart * (apart * own.count);
    }
    total.squares = sub_group_reduce_add(squares);
#elif defined(SHRUNK)
    JOIN_TOTAL(total.plain)
    JOIN_TOTAL(total.shrunk)
#else
    JOIN_TOTAL(total)
#endif
    return total;
}
