// Lays out the columns of a new sparse matrix on a processor, one tile to each work-item: it finds
// the least and the greatest index, and counts the tile's columns from the least.

#define LANES 16

__attribute__((vec_type_hint(float4), reqd_work_group_size(1, 1, 1)))
KERNEL csr_columns(global const I *indices, global const i64 *starts, global COLUMN *columns,
                   global I *bounds) {
    const i64 first = starts[GROUP_ID], count = starts[GROUP_ID + 1] - first;
    const i64 vectors = count / LANES;
    indices += first, columns += first;
    I low = count ? indices[0] : 0, high = low;
    INDICES lows = low, highs = low;
    for (i64 v = 0; v < vectors; v++)
        lows = min(lows, vload16(v, indices)), highs = max(highs, vload16(v, indices));
    for (i32 i = 0; i < LANES; i++) low = min(low, lows[i]), high = max(high, highs[i]);
    for (i64 i = vectors * LANES; i < count; i++)
        low = min(low, indices[i]), high = max(high, indices[i]);
    bounds[2 * GROUP_ID] = low, bounds[2 * GROUP_ID + 1] = high;
    for (i64 v = 0; v < vectors; v++) vstore16(TO_COLUMNS(vload16(v, indices) - low), v, columns);
    for (i64 i = vectors * LANES; i < count; i++) columns[i] = (u64)indices[i] - (u64)low;
}
