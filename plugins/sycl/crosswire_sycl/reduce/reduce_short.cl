// A reduction over LENGTH elements, a dozen at most, in terms of accumulator.cl. Where up to
// four and their rows are neighbours, a CPU's compiler loads whole vectors and transposes them.
#include "common/grid.cl"

GRID_KERNEL reduce_short(
    global const Element* x, global Result* out, Real correction, i64 step, const Grid grid
) {
    if (OUTSIDE(grid)) return;
    global const LANEWISE Element* row = x + AT(0);
    const Element first = *row;
#ifdef TAKES_SEVERAL
    Element held[LENGTH];
    bool used[LENGTH];
    UNROLLED(i, LENGTH) held[i] = i ? row[i * (NEIGHBOURS ? 1 : step)] : first, used[i] = true;
    const State total = several(held, used, LENGTH, first);
#else
    State total = single(first, 0, first);
    UNROLLED(i, LENGTH - 1)
        total = then(total, single(row[(i + 1) * (NEIGHBOURS ? 1 : step)], i + 1, first));
#endif
    out[AT(1)] = finish(total, LENGTH, correction);
}
