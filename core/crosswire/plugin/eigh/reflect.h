// Turns a tridiagonal matrix's eigenvectors into the original's, by its reflectors in reverse.
// A group takes some columns, and each thread holds ROWS rows of one of them in registers.

typedef struct __attribute__((aligned(16))) { number at[ROWS]; } Piece;

KERNEL eigh_reflect(
    GLOBAL const number *reflectors, GLOBAL const real *bands, GLOBAL const real *work,
    GLOBAL number *vectors, i64 first, i32 n, i32 padded, i32 work_size, i32 width
    LOCAL_BYTES_PARAMETER
) {
    const int id = LOCAL_ID, parts = padded / ROWS, strips = (n + width - 1) / width;
    const i64 matrix = GROUP_ID / strips;
    const int lane = id % width, column = GROUP_ID % strips * width + lane, row = id / width * ROWS;
    reflectors += matrix * n * padded;
    work += matrix * work_size;
    vectors += (first + matrix) * n * n;

    number z[ROWS];
    EACH(i, ROWS) z[i] = of_real(row + i < n && column < n ? work[(row + i) * n + column] : 0);
    for (int k = n - 2; k >= 0; --k) {
        // Steps take turns with two buffers, so that one barrier is enough.
        IN_LOCAL number *partials = (IN_LOCAL number *)local_bytes + k % 2 * GROUP_SIZE;
        const bool touched = row + ROWS > k + 1;
        const number t = reflectors[(n - 1) * padded + k];
        Piece u;
        if (touched) {
            u = *(GLOBAL const Piece *)(reflectors + k * padded + row);
            number sums[2] = {of_real(0), of_real(0)};
            EACH(i, ROWS) sums[i % 2] = plus_product(sums[i % 2], conjugate(u.at[i]), z[i]);
            partials[id] = plus(sums[0], sums[1]);
        }
        SYNCHRONIZE();
        if (touched) {
            number sum = of_real(0);
            for (int p = (k + 1) / ROWS; p < parts; ++p) sum = plus(sum, partials[p * width + lane]);
            sum = product(t, sum);
            EACH(i, ROWS) z[i] = minus_product(z[i], sum, u.at[i]);
        }
    }
    const real unit = bands[(matrix + 1) * 2 * n - 1];
    EACH(i, ROWS)
        if (row + i < n && column < n) vectors[(row + i) * n + column] = marked(z[i], unit);
}
