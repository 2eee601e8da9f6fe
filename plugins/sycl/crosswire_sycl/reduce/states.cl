// join_lanes(state) for each kind of State in accumulator.h. Shuffling a struct word by word takes
// ten times as long as these built-in reductions. __init__.py defines JOIN_TOTAL for plain values.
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
    const State own = total;
    total.count = sub_group_reduce_add(own.count);
    const Real share = own.count / total.count;
    total.re = sub_group_reduce_add(own.re * share);
    total.im = IS_COMPLEX ? sub_group_reduce_add(own.im * share) : 0;
    const Real re = own.re - total.re, im = own.im - total.im;
    const Real apart = re * (re * own.count) + im * (im * own.count);
    total.squares = sub_group_reduce_add(own.squares + apart);
#else
    JOIN_TOTAL
#endif
    return total;
}
