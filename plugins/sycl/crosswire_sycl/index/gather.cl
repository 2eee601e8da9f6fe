// Gathers, with a work-item for each element that is selected.
#include "common/grid.cl"
#include "index/index.cl"

#define INDEX_AT AT

GRID_KERNEL gather(
    global const Element* x, INDICES(DECLARE) global Element* out, global i64* bad,
    const Axes axes, const Grid grid
) {
    if (OUTSIDE(grid)) return;
    PICK
    if (valid) out[AT(1)] = x[AT(0) + offset];
}
