// A sparse matrix times a vector, for rows of any mix of lengths. A group streams one tile's
// products into local memory, and adds them up in eights, LEVELS times over. One item then sums
// each row from the largest pieces that it covers, so even the longest takes few steps.
// With DIAGONAL there is no vector: a row's sum is of its entries in column `row + offset`.

#define EACH (TILE / GROUP)
#define LEVEL(n) ((n) == 0 ? 0 : (n) == 1 ? TILE : TILE + TILE / 8)
// One spare place in 33 keeps the eights off each other's banks.
#define PLACE(i) (LEVELS ? (i) + ((i) >> 5) : (i))
// An item's i-th entry. Loads start on a cache line, and the items before the tile take its end.
#define ALIGNMENT LESSER(32, GROUP)
#define AT(i) ((i) ? own + (i) * GROUP : own & (TILE - 1))
#define EIGHT UNROLLED for (i32 j = 0; j < 8; j++)

KERNEL csr_vector(GLOBAL const A *data, GLOBAL const COLUMN *columns,
                  GLOBAL const I *structure,
#if !DIAGONAL
                  GLOBAL const B *x,
#endif
                  GLOBAL OUT *y,
#if SPLIT
                  GLOBAL OUT *carries,
#endif
                  i64 indptr_start, i64 offset) {
    LOCAL T sums[PLACE(LEVEL(LEVELS) + (TILE >> 3 * LEVELS))];
    LOCAL u16 ends[TILE];
    FOLLOW;
    const i32 id = LOCAL_ID;
    GLOBAL const I *record = structure + RECORD * (i64)GROUP_ID;
    const I first_row = record[ROW], first = record[ENTRY], base = record[BASE];
    const i32 rows = record[RECORD + ROW] - first_row, count = record[RECORD + ENTRY] - first;
    const I indptr = (I)indptr_start + first_row;
    data += first, columns += first;
    const i32 own = id - (i32)(first & (ALIGNMENT - 1));

    // Places past the tile's last entry get a product too, which no row covers. That way there is
    // no branch, and all the loads are in flight at once.
    I column[EACH];
    T value[EACH];
    UNROLLED for (i32 i = 0; i < EACH; i++) column[i] = AT(i) < count ? columns[AT(i)] : 0;
    UNROLLED for (i32 i = 0; i < EACH; i++) {
        value[i] = ZERO;
        if (AT(i) < count) value[i] = FROM_A(data[AT(i)]);
    }
    const I end = structure[indptr + LESSER(id + 1, rows)];
    UNROLLED for (i32 i = 0; i < EACH; i++) {
#if DIAGONAL
        const i64 row = base + column[i] - offset - first_row;
        const I entry = first + AT(i);
        if (row < 0 || row > rows || entry < structure[indptr + row] ||
            (row < rows && entry >= structure[indptr + row + 1]))
            value[i] = ZERO;
#else
        const B factor = x[base + column[i]];
        value[i] = times(value[i], FROM_B(factor));
#endif
    }
    ends[id] = end - first;
    if (rows > GROUP)
        UNROLLED for (i32 i = 1; i < EACH; i++)
            ends[id + i * GROUP] = structure[indptr + LESSER(id + i * GROUP + 1, rows)] - first;
    UNROLLED for (i32 i = 0; i < EACH; i++)
        sums[i && GROUP % 32 == 0 ? PLACE(own) + PLACE(i * GROUP) : PLACE(AT(i))] = value[i];
    BARRIER();

    UNROLLED for (i32 level = 0; level < LEVELS; level++) {
        ROLLED for (i32 i = id; i < TILE >> 3 * (level + 1); i += GROUP) {
            T sum = ZERO;
            EIGHT sum = plus(sum, sums[PLACE(LEVEL(level) + 8 * i) + j]);
            sums[PLACE(LEVEL(level + 1) + i)] = sum;
        }
        BARRIER();
    }

    // The row after the last is the carry's.
    ROLLED for (i32 row = id; row < rows + SPLIT; row += GROUP) {
        i32 low = row ? ends[row - 1] : 0, high = row < rows ? ends[row] : count, from = 0;
        T sum = ZERO;
        UNROLLED for (i32 level = 0; level < LEVELS; level++)
            if (high - low > 8) {
                const i32 head = PLACE(from + (low & ~7)), tail = PLACE(from + (high & ~7));
                EIGHT if (j >= (low & 7)) sum = plus(sum, sums[head + j]);
                EIGHT if (j < (high & 7)) sum = plus(sum, sums[tail + j]);
                low = (low >> 3) + 1, high >>= 3, from = LEVEL(level + 1);
            }
        ROLLED for (low += from, high += from; low < high; low += 8)
            EIGHT if (j < high - low) sum = plus(sum, sums[PLACE(low + j)]);
#if SPLIT
        if (row == rows) carries[GROUP_ID] = TO_OUT(sum);
        else
#endif
        y[first_row + row] = TO_OUT(sum);
    }
}
