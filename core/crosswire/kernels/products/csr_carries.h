// Finishes the rows that span tiles, in an order that depends on the matrix alone. A group takes a
// run of tiles and `places` neighbouring elements of a row, one of each to an item. At most one of
// the rows that end in the run began before it, and all the items share those earlier carries.

KERNEL csr_carries(GLOBAL const I *structure, GLOBAL OUT *y, GLOBAL const OUT *carries, i64 tiles,
                   i64 width, i64 bands, i64 places) {
    LOCAL T own[GROUP], earlier[GROUP];
    LOCAL I reach;
    FOLLOW;
    const i32 id = LOCAL_ID, step = places, run = GROUP / step, slot = id / step, place = id % step;
    const i64 first = (i64)((u32)GROUP_ID / (u32)bands) * run, tile = first + slot;
    const i64 across = (i64)((u32)GROUP_ID % (u32)bands) * step + place;
    I count = 0, row = 0;
    T carry = ZERO;
    if (tile < tiles && across < width) {
        count = structure[RECORD * tile + CARRIES], row = structure[RECORD * tile + ROW];
        carry = FROM_OUT(carries[tile * width + across]);
    }
    own[id] = carry;
    if (id == 0) reach = 0;
    BARRIER();
    if (count > slot && place == 0) reach = count - slot;
    BARRIER();

    GLOBAL OUT *target = y + row * width + across;
    T sum = ZERO, share = ZERO;
    if (count) sum = FROM_OUT(*target);
    if (across < width)
        _Pragma("unroll 8") for (I i = slot; i < reach; i += run)
            share = plus(share, FROM_OUT(carries[(first - 1 - i) * width + across]));
    earlier[id] = share;
    BARRIER();

    const i32 inside = LESSER(count, slot), outside = LESSER(count - slot, run);
    for (i32 i = 1; i <= inside; i++) sum = plus(sum, own[id - i * step]);
    for (i32 i = 0; i < outside; i++) sum = plus(sum, earlier[place + i * step]);
    if (count) *target = TO_OUT(sum);
}
