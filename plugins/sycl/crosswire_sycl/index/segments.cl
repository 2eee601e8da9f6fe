// Sums rows by their segment, without atomics. A task adds some columns of one part of the rows,
// in order, into that part's own table; a second launch adds up the tables. Operand 0 is the
// input, and 1 the segment numbers.
#include "common/teams.cl"

FUNCTION Value both(Value a, Value b) { return COMBINE; }

TEAM_KERNEL add_rows(
    global const Element* x, global const Index* ids, global Value* tables, global i64* bad,
    i64 count, const Plan plan
) {
    const i64 width = plan.across.length[0];
    EACH_TASK {
        global Value* table = tables + task.part * count * width;
        for (i64 id = 0; id < count; id++) EACH_ROW table[id * width + row] = ZERO;
        for (i64 at = task.start; at < task.stop; at++) {
            const i64 given = ids[at * ELEMENT_STEP(1)], id = given < 0 ? given + count : given;
            if ((u64)id >= (u64)count) bad[0] = given, bad[1] = count;
            else EACH_ROW {
                AHEAD(x, 0)
                table[id * width + row] = both(table[id * width + row], VALUE(x[AT(0)]));
            }
        }
    }
}

KERNEL add_tables(global const Value* tables, global Result* out, i64 size, i64 parts) {
    const i64 i = get_global_id(0);
    if (i >= size) return;
    Value value = tables[i];
    for (i64 part = 1; part < parts; part++) value = both(value, tables[part * size + i]);
    out[i] = RESULT;
}
