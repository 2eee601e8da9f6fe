// A sparse matrix times a vector, for rows of any mix of lengths. A group streams one tile's
// products into local memory, and adds them up in eights and in sixty-fours. One item then sums
// each row from the largest pieces that it covers, so no row takes more than 60 steps.

#define EACH (TILE / GROUP)
// One spare place in 33 keeps rows of a power of two off each other's banks.
#define PLACE(i) ((i) + ((i) >> 5))

KERNEL csr_vector(GLOBAL const A *RESTRICT data, GLOBAL const COLUMN *RESTRICT columns,
                  GLOBAL const I *RESTRICT structure, GLOBAL const B *RESTRICT x,
                  GLOBAL OUT *RESTRICT y,
#if SPLIT
                  GLOBAL OUT *RESTRICT carries,
#endif
                  i64 indptr_start, i64 levels) {
    LOCAL T sums[PLACE(TILE + TILE / 8 + TILE / 64)];
    const i32 id = LOCAL_ID;
    GLOBAL const I *record = structure + RECORD * (i64)GROUP_ID;
    const I first_row = record[ROW], first = record[ENTRY];
    const i32 rows = record[RECORD + ROW] - first_row, count = record[RECORD + ENTRY] - first;
    GLOBAL const I *indptr = structure + indptr_start + first_row;
    x += record[BASE];
    data += first + id;
    columns += first + id;

    COLUMN column[EACH];
    A value[EACH];
    UNROLLED for (i32 i = 0; i < EACH; i++)
        if (id + i * GROUP < count) column[i] = columns[i * GROUP], value[i] = data[i * GROUP];
    // The row after the last is the carry's.
    I begin = indptr[LESSER(id, rows)], end = indptr[LESSER(id + 1, rows)];
    B factor[EACH];
    UNROLLED for (i32 i = 0; i < EACH; i++)
        if (id + i * GROUP < count) factor[i] = x[column[i]];
    UNROLLED for (i32 i = 0; i < EACH; i++)
        if (id + i * GROUP < count)
            sums[PLACE(id + i * GROUP)] = times(FROM_A(value[i]), FROM_B(factor[i]));
    BARRIER();

    for (i32 level = 0, from = 0; level < (i32)levels; from += TILE >> 3 * level++) {
        for (i32 i = id; i < count >> 3 * (level + 1); i += GROUP) {
            const i32 place = PLACE(from + 8 * i);
            T sum = sums[place];
            UNROLLED for (i32 j = 1; j < 8; j++) sum = plus(sum, sums[place + j]);
            sums[PLACE(from + (TILE >> 3 * level) + i)] = sum;
        }
        BARRIER();
    }

    for (i32 row = id; row < rows + SPLIT; row += GROUP) {
        i32 low = GREATER(begin - first, 0), high = row < rows ? end - first : count, from = 0;
        begin = indptr[LESSER(row + GROUP, rows)], end = indptr[LESSER(row + GROUP + 1, rows)];
        T sum = ZERO;
        for (i32 level = 0; level < (i32)levels && high - low > 16; from += TILE >> 3 * level++) {
            for (; low & 7; low++) sum = plus(sum, sums[PLACE(from + low)]);
            for (; high & 7; high--) sum = plus(sum, sums[PLACE(from + high - 1)]);
            low >>= 3, high >>= 3;
        }
        for (low += from, high += from; low < high; low += 8)
            UNROLLED for (i32 j = 0; j < 8; j++)
                if (low + j < high) sum = plus(sum, sums[PLACE(low + j)]);
#if SPLIT
        if (row == rows) carries[GROUP_ID] = TO_OUT(sum);
        else
#endif
        y[first_row + row] = TO_OUT(sum);
    }
}
