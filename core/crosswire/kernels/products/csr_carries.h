// Finishes the rows that span tiles. LANES items share one element of such a row: they add up the
// carries of the tiles before, in an order that depends on the matrix alone.

KERNEL csr_carries(GLOBAL const I *structure, GLOBAL OUT *y,
                   GLOBAL const OUT *carries, i64 tiles, i64 width, i64 lanes) {
    LOCAL T partial[GROUP];
    FOLLOW;
    const i32 id = LOCAL_ID, places = GROUP / (i32)lanes, lane = id / places;
    const i64 element = (i64)GROUP_ID * places + id % places;
    const i64 tile = element / width, across = element % width;
    const i64 count = tile < tiles ? structure[RECORD * tile + CARRIES] : 0;
    T sum = ZERO;
    _Pragma("unroll 8") for (i64 i = lane; i < count; i += lanes)
        sum = plus(sum, FROM_OUT(carries[element - (i + 1) * width]));
    partial[id] = sum;
    BARRIER();
    if (count && lane == 0) {
        for (i32 other = id + places; other < GROUP; other += places)
            sum = plus(sum, partial[other]);
        GLOBAL OUT *target = y + structure[RECORD * tile + ROW] * width + across;
        *target = TO_OUT(plus(sum, FROM_OUT(*target)));
    }
}
