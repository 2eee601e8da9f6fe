// A program without reductions, for any strides. elementwise.py defines PARAMETERS and BODY.
#include "common/grid.cl"

GRID_KERNEL elementwise(PARAMETERS, const Grid grid) {
    if (OUTSIDE(grid)) return;
    BODY
}
