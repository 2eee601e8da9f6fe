// Real matrix products on a processor, one block to each work-item. A tile of ROWS x VECTORS
// registers is summed with the vectors along the result's rows, or with DOTS along the inner axis.
// With SUMS_ONLY, a is all ones and is not read.

#include "common/products.cl"

#define EACH_ROW UNROLLED for (i32 i = 0; i < ROWS; i++)
#define EACH_TILE(at, first, last, step) \
    for (i64 at = SINGLE ? 0 : first; at < (SINGLE ? 1 : last); at += SINGLE ? 1 : step)
#define WIDTH (DOTS ? VECTORS : VECTORS * LANES)

#define HALVED(x) ((x).lo + (x).hi)
FUNCTION T total(V x) {
#if LANES == 16
    return HALVED(HALVED(HALVED(HALVED(x))));
#elif LANES == 8
    return HALVED(HALVED(HALVED(x)));
#elif LANES == 4
    return HALVED(HALVED(x));
#else
    return HALVED(x);
#endif
}

// Takes the next digit of `item`, and gives that piece of a length.
#define CUT(first, last, length, size)                                      \
    const i64 first = item % ((length + size - 1) / size) * size;           \
    const i64 last = LESSER(first + size, length);                          \
    item /= (length + size - 1) / size;

// A plan's table, and how many elements each operand reaches.
typedef struct {
    i64 n, cols, m, rows, batch, run, k, span, depth, a_line, a_inner, b_line, b_inner;
    struct { i64 length, a_step, b_step; } loop[LOOPS];
    i64 a_reach, b_reach;
} Sizes;

SERIAL_KERNEL matmul(global const A *restrict all_a, global const A *restrict all_b,
                     global OUT *all_c, Sizes sizes) {
    const i64 n = sizes.n, m = SINGLE ? ROWS : sizes.m, batch = sizes.batch, depth = sizes.depth;
    const i64 a_line = sizes.a_line, a_inner = sizes.a_inner;
    const i64 b_line = sizes.b_line, b_inner = sizes.b_inner;
    global const A *a_end = all_a + sizes.a_reach, *b_end = all_b + sizes.b_reach;
    i64 item = GROUP_ID;
    CUT(first_col, last_col, n, sizes.cols)
    CUT(first_row, last_row, m, sizes.rows)
    CUT(first_matrix, last_matrix, batch, sizes.run)
    CUT(begin, end, sizes.k, sizes.span)
    for (i64 matrix = first_matrix; matrix < last_matrix; matrix++) {
        global const A *a = all_a, *b = all_b;
        global OUT *c = all_c + (begin / sizes.span * batch + matrix) * m * n;
        i64 left = matrix;
        UNROLLED for (i32 i = LOOPS - 1; i >= 0; left /= sizes.loop[i--].length) {
            const i64 turn = i ? left % sizes.loop[i].length : left;
            a += turn * sizes.loop[i].a_step, b += turn * sizes.loop[i].b_step;
        }
        V sums[ROWS][VECTORS];
#if DOTS
        EACH_TILE(row, first_row, last_row, ROWS)
            EACH_TILE(col, first_col, last_col, WIDTH) {
                global const A *lefts[ROWS], *rights[VECTORS];
                EACH_ROW lefts[i] = a + LESSER(row + i, m - 1) * a_line;
                EACH_VECTOR rights[v] = b + LESSER(col + v, n - 1) * b_line;
                EACH_ROW EACH_VECTOR sums[i][v] = 0;
                i64 at = begin;
                for (; at + LANES <= end; at += LANES)
                    EACH_ROW EACH_VECTOR
                        sums[i][v] += WIDENED(lefts[i] + at) * WIDENED(rights[v] + at);
                if (at < end)
                    EACH_ROW EACH_VECTOR sums[i][v] += first_lanes(
                        read(lefts[i] + at, a_end) * read(rights[v] + at, b_end), end - at);
                EACH_ROW EACH_VECTOR
                    if (row + i < m && col + v < n)
                        c[(row + i) * n + col + v] = TO_OUT(total(sums[i][v]));
            }
#else
        T strip[ROWS * DEPTH] __attribute__((aligned(64)));
        T panels[COPIES_B ? PANELS_BYTES / sizeof(T) + WIDTH * DEPTH : 1]
            __attribute__((aligned(64)));
        EACH_TILE(inner, begin, end, depth) {
            const i32 steps = LESSER(end - inner, depth);
            if (COPIES_B) EACH_TILE(col, first_col, last_col, WIDTH) {
                T *panel = panels + (col - first_col) * depth;
                global const A *from = b + col * b_line + inner * b_inner;
                for (i32 d = 0; d < steps; d++, from += b_inner, panel += WIDTH)
                    if (b_line == 1) EACH_VECTOR VSTORE(read(from + v * LANES, b_end), v, panel);
                    else ROLLED for (i32 j = 0; j < WIDTH; j++)
                        panel[j] = col + j < n ? FROM_A(from[j * b_line]) : 0;
            }
            EACH_TILE(wanted, first_row, last_row, ROWS) {
                // The last strip starts early rather than end past the matrix.
                const i64 row = LESSER(wanted, m - ROWS);
                global const A *lines = a + row * a_line + inner * a_inner;
                for (i32 d = 0; COPIES_A && d < steps; d += a_inner == 1 ? LANES : 1)
                    if (a_inner == 1) EACH_ROW
                        VSTORE(read(lines + i * a_line + d, a_end), 0, strip + i * DEPTH + d);
                    else EACH_ROW strip[i * DEPTH + d] = FROM_A(lines[i * a_line + d * a_inner]);
                EACH_TILE(col, first_col, last_col, WIDTH) {
                    const T *panel = panels + (col - first_col) * depth;
                    global const A *from = b + col + inner * b_inner;
                    EACH_ROW EACH_VECTOR sums[i][v] = 0;
                    ROLLED for (i32 d = 0; d < steps; d++, from += b_inner, panel += WIDTH) {
                        V right[VECTORS];
                        EACH_VECTOR
                            right[v] = COPIES_B ? VLOAD(v, panel) : read(from + v * LANES, b_end);
                        EACH_ROW {
                            const T x = SUMS_ONLY  ? 1
                                        : COPIES_A ? strip[i * DEPTH + d]
                                                   : FROM_A(lines[i * a_line + d * a_inner]);
                            EACH_VECTOR sums[i][v] += x * right[v];
                        }
                    }
                    const i64 down = SWAPPED ? 1 : n, across = SWAPPED ? ROWS : 1;
                    EACH_ROW if (row + i >= wanted) EACH_VECTOR {
                        const i64 at = col + v * LANES;
                        global OUT *to = c + (row + i) * down + at * across;
                        write(to, across, n - at, sums[i][v], !SINGLE && inner > begin);
                    }
                }
            }
        }
#endif
    }
}
