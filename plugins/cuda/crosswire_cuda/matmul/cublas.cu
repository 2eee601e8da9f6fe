// Lists the address of every matrix of a, b and c, for batches that no single stride describes.

KERNEL addresses(u64 a, u64 b, u64 c, u64 *table, i64 count, List<i64, LOOPS> lengths,
                 List<i64, 3 * LOOPS> steps) {
    const i64 item = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    if (item >= count) return;
    i64 left = item;
#pragma unroll
    for (int loop = LOOPS - 1; loop >= 0; left /= lengths[loop--]) {
        const i64 turn = left % lengths[loop];
        a += turn * steps[loop], b += turn * steps[LOOPS + loop];
        c += turn * steps[2 * LOOPS + loop];
    }
    table[item] = a, table[count + item] = b, table[2 * count + item] = c;
}
