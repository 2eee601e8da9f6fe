// A sparse matrix times a dense one. A group takes one tile and one band of the dense columns. Its
// items form teams that lie across the band, and each team walks an equal share of the tile's rows
// and entries. What a team has summed of an unfinished row goes to the team that finishes it.

#define AHEAD 4 // Entries whose loads are in flight at once.

DECLARE_PACK(Factors, B, PACK)
DECLARE_PACK(Results, OUT, PACK)
#define ACROSS UNROLLED for (i32 j = 0; j < PACK; j++)

FUNCTION void flush(GLOBAL OUT *target, T *sum) {
    Results results;
    ACROSS results.at[j] = TO_OUT(sum[j]), sum[j] = ZERO;
    *(GLOBAL Results *)target = results;
}

KERNEL csr_matrix(GLOBAL const A *data, GLOBAL const COLUMN *columns,
                  GLOBAL const I *structure, GLOBAL const B *x,
                  GLOBAL OUT *y,
#if SPLIT
                  GLOBAL OUT *carries,
#endif
                  i64 indptr_start, i64 width, i64 bands, i64 team_size) {
    LOCAL COLUMN column[TILE];
    LOCAL u16 ends[TILE];
    LOCAL u16 open_row[GROUP];
    LOCAL T open_sum[PACK][GROUP];
    FOLLOW;
    const i32 id = LOCAL_ID, lanes = team_size, teams = GROUP / lanes, team = id / lanes;
    const i64 tile = (u32)GROUP_ID / (u32)bands;
    const i64 across = ((GROUP_ID - tile * bands) * lanes + id % lanes) * PACK;
    GLOBAL const I *record = structure + RECORD * tile;
    const I first_row = record[ROW], first = record[ENTRY];
    const i32 rows = record[RECORD + ROW] - first_row, count = record[RECORD + ENTRY] - first;
    for (i32 i = id; i < count; i += GROUP) column[i] = columns[first + i];
    for (i32 i = id; i < rows; i += GROUP)
        ends[i] = structure[indptr_start + first_row + i + 1] - first;
    BARRIER();

    const bool works = team < teams && across < width;
    const i32 share = (rows + count + teams - 1) / teams;
    i32 row_at[2], entry_at[2];
    UNROLLED for (i32 side = 0; side < 2; side++) {
        const i32 steps = LESSER((team + side) * share, rows + count);
        i32 low = 0, high = rows;
        while (low < high) {
            const i32 middle = (low + high) >> 1;
            if (ends[middle] + middle < steps) low = middle + 1;
            else high = middle;
        }
        row_at[side] = low, entry_at[side] = steps - low;
    }
    data += first;
    x += record[BASE] * width + across;
    y += first_row * width + across;
    T sum[PACK];
    ACROSS sum[j] = ZERO;
    if (works) {
        i32 row = row_at[0];
        for (i32 entry = entry_at[0]; entry < entry_at[1]; entry += AHEAD) {
            A value[AHEAD];
            Factors factors[AHEAD];
            UNROLLED for (i32 i = 0; i < AHEAD; i++) {
                const i32 at = LESSER(entry + i, entry_at[1] - 1);
                value[i] = data[at];
                factors[i] = *(GLOBAL const Factors *)(x + column[at] * width);
            }
            UNROLLED for (i32 i = 0; i < AHEAD; i++)
                if (entry + i < entry_at[1]) {
                    for (; row < row_at[1] && ends[row] <= entry + i; row++)
                        flush(y + row * width, sum);
                    ACROSS sum[j] = plus_times(sum[j], FROM_A(value[i]), FROM_B(factors[i].at[j]));
                }
        }
        for (; row < row_at[1]; row++) flush(y + row * width, sum);
    }
    open_row[id] = row_at[1];
    ACROSS open_sum[j][id] = sum[j];
    BARRIER();

    if (works && row_at[0] < row_at[1] && team > 0) {
        GLOBAL OUT *target = y + row_at[0] * width;
        ACROSS sum[j] = FROM_OUT(target[j]);
        for (i32 other = id - lanes; other >= 0 && open_row[other] == row_at[0]; other -= lanes)
            ACROSS sum[j] = plus(sum[j], open_sum[j][other]);
        flush(target, sum);
    }
#if SPLIT
    if (works && team == teams - 1) {
        ACROSS sum[j] = ZERO;
        for (i32 other = id; other >= 0 && open_row[other] == rows; other -= lanes)
            ACROSS sum[j] = plus(sum[j], open_sum[j][other]);
        flush(carries + tile * width + across, sum);
    }
#endif
}
