// Finishes the rows that span tiles, in an order that depends on the matrix alone. A work-item adds
// the carries of the tiles before its own to one element of the first row that ends in that tile.
#include "common/products.cl"

SERIAL_KERNEL csr_carries(global const I *structure, global OUT *y, global const OUT *carries,
                          i64 width) {
    const i64 tile = GROUP_ID / width, across = GROUP_ID % width;
    global const I *record = structure + RECORD * tile;
    const i64 count = record[CARRIES];
    if (!count) return;
    T sum = ZERO;
    _Pragma("unroll 8") for (i64 i = 1; i <= count; i++)
        sum = plus(sum, FROM_B(carries[(tile - i) * width + across]));
    y += record[ROW] * width + across;
    *y = TO_OUT(plus(FROM_B(*y), sum));
}
