// Lays out the columns of a new sparse matrix. A group finds the least and the greatest index of
// one tile, and counts the tile's columns from the least. An index may be anything at all.

KERNEL csr_columns(GLOBAL const I *indices, GLOBAL const i64 *starts, GLOBAL COLUMN *columns,
                   GLOBAL I *bounds) {
    LOCAL I lows[GROUP], highs[GROUP];
    const i32 id = LOCAL_ID, count = starts[GROUP_ID + 1] - starts[GROUP_ID];
    indices += starts[GROUP_ID], columns += starts[GROUP_ID];
    I low = count ? indices[0] : 0, high = low;
    for (i32 i = id; i < count; i += GROUP)
        low = min(low, indices[i]), high = max(high, indices[i]);
    lows[id] = low, highs[id] = high;
    BARRIER();
    for (i32 upper = GROUP / 2; upper; upper /= 2) {
        if (id < upper) {
            lows[id] = min(lows[id], lows[id + upper]);
            highs[id] = max(highs[id], highs[id + upper]);
        }
        BARRIER();
    }
    low = lows[0];
    for (i32 i = id; i < count; i += GROUP) columns[i] = (COLUMN)((u64)indices[i] - (u64)low);
    if (id == 0) bounds[2 * GROUP_ID] = low, bounds[2 * GROUP_ID + 1] = highs[0];
}
