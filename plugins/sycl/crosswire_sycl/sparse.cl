// A sparse matrix times a vector or a dense matrix on a processor, one tile to each work-item.
// Here the dense operand and the result are arrays of real numbers, PARTS to an element.

#include "recipes.cl"

SERIAL_KERNEL csr_rows(GLOBAL const A *RESTRICT data, GLOBAL const COLUMN *RESTRICT columns,
                GLOBAL const I *RESTRICT structure, GLOBAL const B *RESTRICT x,
                GLOBAL OUT *RESTRICT y,
#if SPLIT
                GLOBAL OUT *RESTRICT carries,
#endif
                i64 indptr_start, i64 width, i64 cols) {
    GLOBAL const I *record = structure + RECORD * GROUP_ID;
    const i64 first = record[ENTRY], count = record[RECORD + ENTRY] - first;
    const i64 rows = record[RECORD + ROW] - record[ROW];
    GLOBAL const I *ends = structure + indptr_start + record[ROW] + 1;
    GLOBAL const B *x_end = x + cols * width;
    data += first, columns += first, x += record[BASE] * width, y += record[ROW] * width;

#if !VECTORS
    // First all the products, so that no load of x waits for a branch on a row's length.
    T terms[TILE + LANES] __attribute__((aligned(64)));
    i64 at = 0;
    for (; at + 8 <= count; at += 8) {
        PREFETCH(data + at + TILE), PREFETCH(columns + at + TILE);
        UNROLLED for (i32 j = 0; j < 8; j++)
            terms[at + j] = times(FROM_A(data[at + j]), FROM_B(x[columns[at + j]]));
    }
    ROLLED for (; at < count; at++) terms[at] = times(FROM_A(data[at]), FROM_B(x[columns[at]]));
#endif

    for (i64 row = 0, begin = 0; row < rows + SPLIT; row++) {
        const i64 end = row < rows ? ends[row] - first : count;
        GLOBAL OUT *target = y + row * width;
#if SPLIT
        if (row == rows) target = carries + GROUP_ID * width;
#endif
#if !VECTORS
        V sums = 0;
        ROLLED for (; end - begin > LANES / PARTS; begin += LANES / PARTS)
            sums += VLOAD(0, (REAL *)(terms + begin));
        sums += first_lanes(VLOAD(0, (REAL *)(terms + begin)), (end - begin) * PARTS);
        const PAIR pair = folded(sums);
#if IS_COMPLEX
        *target = number(pair.x, pair.y);
#else
        *target = TO_OUT(pair.x + pair.y);
#endif
#else
        for (i64 across = 0; across < width * PARTS; across += VECTORS * LANES) {
            V sums[VECTORS], turned[VECTORS];
            EACH_VECTOR sums[v] = turned[v] = 0;
            ROLLED for (i64 at = begin; at < end; at++) {
                GLOBAL const STORED *line = (GLOBAL const STORED *)(x + columns[at] * width) + across;
                const T value = FROM_A(data[at]);
                EACH_VECTOR {
                    const V factors = read(line + v * LANES, (GLOBAL const STORED *)x_end);
#if IS_COMPLEX
                    sums[v] += value.re * factors;
                    if (COMPLEX_DATA) turned[v] += value.im * factors;
#else
                    sums[v] += value * factors;
#endif
                }
            }
            EACH_VECTOR {
                if (IS_COMPLEX) sums[v].even -= turned[v].odd, sums[v].odd += turned[v].even;
                const i64 place = across + v * LANES;
                write((GLOBAL RESULT *)target + place, 1, width * PARTS - place, sums[v], false);
            }
        }
#endif
        begin = end;
    }
}
