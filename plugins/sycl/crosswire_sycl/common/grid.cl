// A work-item for each element of nested loops: dimensions 0 and 1 are the two innermost, and
// dimension 2 is all the others. The CPU runtime turns a work-group into loops, and vectorises the
// innermost.
#include "common/loops.cl"

typedef struct { i64 planes; LOOPS(DEPTH, OPERANDS) loops; } Grid;

#define OUTSIDE(grid)                                                                         \
    ((i64)get_global_id(0) >= grid.loops.length[0]                                            \
     || (i64)get_global_id(1) >= grid.loops.length[1]                                         \
     || (i64)get_global_id(2) >= grid.planes)

// Operand k's offset at this work-item.
#define AT(k)                                                                                 \
    (OFFSET(grid.loops, 2, k, get_global_id(2)) + (i64)get_global_id(1) * grid.loops.stride[k][1] \
     + (i64)get_global_id(0) * STEP(grid.loops, k))

#if VECTORISED
#define GRID_KERNEL KERNEL
#else
#define GRID_KERNEL SCALAR_KERNEL
#endif
