// A sparse matrix times a vector or a dense matrix on a processor, one tile to each work-item.
// With ALONE, a single item does all the tiles of a small matrix, and adds up the carries itself.
// Here the dense operand and the result are arrays of real numbers, PARTS to an element.

#include "common/products.cl"

#define EACH (LANES / PARTS)

#if IS_COMPLEX
FUNCTION V times_i(V pairs) {
    V turned;
    turned.even = -pairs.odd, turned.odd = pairs.even;
    return turned;
}
#endif

// The products of a vector of entries.
FUNCTION V products(global const A *data, global const COLUMN *columns, global const B *x) {
    V values, factors;
    UNROLLED for (i32 j = 0; j < EACH; j++) {
        const T value = FROM_A(data[j]), factor = FROM_B(x[columns[j]]);
#if IS_COMPLEX
        values[2 * j] = value.re, values[2 * j + 1] = value.im;
        factors[2 * j] = factor.re, factors[2 * j + 1] = factor.im;
#else
        values[j] = value, factors[j] = factor;
#endif
    }
#if IS_COMPLEX
    V real = values, imaginary = values;
    real.odd = values.even, imaginary.even = values.odd;
    return real * factors + imaginary * times_i(factors);
#else
    return values * factors;
#endif
}

FUNCTION V lane_sums(const T *terms, i32 count) {
    if (__builtin_expect(count <= EACH, 1))
        return first_lanes(VLOAD(0, (const REAL *)terms), count * PARTS);
    V sums = 0;
    ROLLED for (; count > EACH; count -= EACH, terms += EACH) sums += VLOAD(0, (const REAL *)terms);
    return sums + first_lanes(VLOAD(0, (const REAL *)terms), count * PARTS);
}

// One vector of the sums of each of EACH vectors.
FUNCTION V totals(V *sums) {
    const PICKS lanes = VLOAD(0, LANE_NUMBERS), even = lanes / PARTS * 2 * PARTS + lanes % PARTS;
    UNROLLED for (i32 left = EACH / 2; left; left /= 2)
        UNROLLED for (i32 i = 0; i < left; i++)
            sums[i] = shuffle2(sums[2 * i], sums[2 * i + 1], even) +
                      shuffle2(sums[2 * i], sums[2 * i + 1], even + PARTS);
    return sums[0];
}

// Writes the sums of up to EACH rows, whose lanes are added up together. It gives their end.
FUNCTION i64 sum_rows(const T *terms, i64 begin, global const I *ends, i64 first, i64 rows,
                      global OUT *y) {
    V sums[EACH];
    UNROLLED for (i32 i = 0; i < EACH; i++) {
        const i64 end = ends[LESSER(i, rows - 1)] - first;
        sums[i] = lane_sums(terms + begin, end - begin), begin = end;
    }
    write((global RESULT *)y, 1, rows * PARTS, totals(sums), false);
    return begin;
}

// Writes the rows that end in a tile. The carry goes to `carry`, or with ALONE is added to it.
FUNCTION void multiply(global const A *restrict data, global const COLUMN *restrict columns,
                       global const I *restrict structure, global const B *restrict x,
                       global OUT *y, global OUT *carry, i64 tile, i64 indptr_start, i64 width,
                       i64 cols) {
    global const I *record = structure + RECORD * tile;
    const i64 first = record[ENTRY], count = record[RECORD + ENTRY] - first;
    const i64 rows = record[RECORD + ROW] - record[ROW];
    global const I *ends = structure + indptr_start + record[ROW] + 1;
    global const B *x_end = x + cols * width;
    data += first, columns += first, x += record[BASE] * width, y += record[ROW] * width;

#if !VECTORS
    // First all the products, so that no load of x waits for a branch on a row's length.
    T terms[TILE + LANES] __attribute__((aligned(64)));
    i64 at = 0;
    for (; at + EACH <= count; at += EACH) {
        __builtin_prefetch(data + at + TILE), __builtin_prefetch(columns + at + TILE);
        VSTORE(products(data + at, columns + at, x), 0, (REAL *)(terms + at));
    }
    ROLLED for (; at < count; at++) terms[at] = times(FROM_A(data[at]), FROM_B(x[columns[at]]));

    i64 begin = 0, row = 0;
    for (; row + EACH <= rows; row += EACH)
        begin = sum_rows(terms, begin, ends + row, first, EACH, y + row);
    if (row < rows) begin = sum_rows(terms, begin, ends + row, first, rows - row, y + row);
    if (SPLIT && (!ALONE || begin < count)) {
        V rest[EACH] = {lane_sums(terms + begin, count - begin)};
        write((global RESULT *)carry, 1, PARTS, totals(rest), ALONE);
    }

#else
    for (i64 row = 0, begin = 0; row < rows + SPLIT; row++) {
        const i64 end = row < rows ? ends[row] - first : count;
        const bool adds = ALONE && row == rows;
        if (adds && begin == end) break;
        global OUT *target = SPLIT && row == rows ? carry : y + row * width;
        for (i64 across = 0; across < width * PARTS; across += VECTORS * LANES) {
            V sums[VECTORS], turned[VECTORS];
            EACH_VECTOR sums[v] = turned[v] = 0;
            ROLLED for (i64 at = begin; at < end; at++) {
                global const STORED *line =
                    (global const STORED *)(x + columns[at] * width) + across;
                const T value = FROM_A(data[at]);
                EACH_VECTOR {
                    const V factors = read(line + v * LANES, (global const STORED *)x_end);
#if IS_COMPLEX
                    sums[v] += value.re * factors;
                    if (COMPLEX_DATA) turned[v] += value.im * factors;
#else
                    sums[v] += value * factors;
#endif
                }
            }
            EACH_VECTOR {
#if IS_COMPLEX
                sums[v] += times_i(turned[v]);
#endif
                const i64 place = across + v * LANES;
                write((global RESULT *)target + place, 1, width * PARTS - place, sums[v], adds);
            }
        }
        begin = end;
    }
#endif
}

SERIAL_KERNEL csr_rows(global const A *data, global const COLUMN *columns,
                       global const I *structure, global const B *x, global OUT *y,
#if SPLIT && !ALONE
                       global OUT *carries,
#endif
                       i64 indptr_start, i64 width, i64 cols) {
#if ALONE
    // From the last tile back, so that a carry finds its row written.
    for (i64 tile = indptr_start / RECORD - 2; tile >= 0; tile--) {
        global OUT *open_row = y + structure[RECORD * (tile + 1) + ROW] * width;
        multiply(data, columns, structure, x, y, open_row, tile, indptr_start, width, cols);
    }
#elif SPLIT
    global OUT *carry = carries + GROUP_ID * width;
    multiply(data, columns, structure, x, y, carry, GROUP_ID, indptr_start, width, cols);
#else
    multiply(data, columns, structure, x, y, 0, GROUP_ID, indptr_start, width, cols);
#endif
}
