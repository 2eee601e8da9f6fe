// A reduction over LENGTH elements, at most four, on the functions of accumulator.h. Where they
// and their rows are neighbours, the compiler loads whole vectors and transposes them.
#include "common/grid.cl"

GRID_KERNEL reduce_short(
    global const Element* x, global Result* out, Real correction, i64 step, const Grid grid
) {
    if (OUTSIDE(grid)) return;
    global const Element* row = x + AT(0);
    State total = single(*row, 0, *row);
    UNROLLED(i, LENGTH - 1)
        total = then(total, single(row[(i + 1) * (NEIGHBOURS ? 1 : step)], i + 1, *row));
    out[AT(1)] = finish(total, LENGTH, correction);
}
