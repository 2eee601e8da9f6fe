// What goes before and after cuSOLVER, in place. A matrix without an answer ends as NaN throughout.
// A matrix is `rows` of `width` reals, PARTS to an element, and `blocks` blocks share it.
// One may read what another is overwriting, but then with NaN, and both come to the same end.

#define SHAPE const i64 blocks, const i64 rows, const i64 width
#define BLOCK blockDim.x
#define MATRIX (GROUP_ID / blocks)
#define OWN_SHARE(i, size) \
    for (i64 i = GROUP_ID % blocks * BLOCK + LOCAL_ID; i < (size); i += blocks * BLOCK)

KERNEL __launch_bounds__(MOST_THREADS) identity(T* x, SHAPE) {
    OWN_SHARE(i, rows * width) x[MATRIX * rows * width + i] = i % (width + PARTS) == 0;
}

// For a solution, in which a zero pivot need not show, nor need a NaN of the `given` matrix.
// An inverse is also bad if any of it is not finite.
KERNEL __launch_bounds__(MOST_THREADS) blank(T* x, const T* given, const i32* failures, SHAPE) {
    x += MATRIX * rows * width, given += MATRIX * rows * rows * PARTS;
    bool bad = failures[MATRIX];
    if (INVERTS) OWN_SHARE(i, rows * width) bad |= !isfinite(x[i]);
    OWN_SHARE(i, rows * rows * PARTS) bad |= isnan(given[i]);
    if (__syncthreads_or(bad))
        for (i64 i = LOCAL_ID; i < rows * width; i += BLOCK) x[i] = NAN;
}

// For Cholesky's factor, which it turns from column-major to row-major, with zeros above it.
// Each element is squared on the way to the diagonal, so one that is not finite shows there.
KERNEL __launch_bounds__(MOST_THREADS) triangle(T* x, const i32* failures, SHAPE) {
    x += MATRIX * rows * width;
    bool bad = failures[MATRIX];
    for (i64 i = LOCAL_ID; i < rows; i += BLOCK) bad |= !isfinite(x[i * (width + PARTS)]);
    bad = __syncthreads_or(bad);
    OWN_SHARE(i, rows * width) {
        const i64 row = i / width, column = i % width / PARTS;
        if (bad) x[i] = NAN;
        else if (column > row) x[column * width + row * PARTS + i % PARTS] = x[i], x[i] = 0;
    }
}
