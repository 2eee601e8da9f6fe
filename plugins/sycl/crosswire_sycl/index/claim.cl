// Scatters many picks at once on a GPU, in three launches. Each pick clears its place in a table,
// then claims it with its number, and only the highest claimant stores. That number is the last
// operand.
#include "common/grid.cl"
#include "index/index.cl"

#define INDEX_AT AT

GRID_KERNEL claim(
    global Element* x, global const Element* values, INDICES(DECLARE) global u32* table,
    global i64* bad, const Axes axes, i64 stage, const Grid grid
) {
    if (OUTSIDE(grid)) return;
    PICK
    if (!valid) return;
    const u32 number = AT(OPERANDS - 1);
    if (stage == 0) table[place] = 0;
    else if (stage == 1) atomic_max(table + place, number);
    else if (table[place] == number) x[AT(0) + offset] = values[AT(1)];
}
