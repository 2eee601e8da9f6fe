// Turns a tridiagonal matrix's eigenvectors into the original's, by its reflectors in reverse.
// A group takes some columns, and each thread holds ROWS rows of one of them in registers.

#define AHEAD 8  // Loads that a thread has in flight.

// A thread's part of a reflector. The room for t also keeps neighbours in different banks.
typedef struct __attribute__((aligned(16))) { number u[ROWS], t; } Piece;

FUNCTION void stage(IN_LOCAL Piece *pieces, GLOBAL const number *source, u32 count) {
    for (u32 first = LOCAL_ID; first < count; first += AHEAD * GROUP_SIZE) {
        number loaded[AHEAD];
        EACH(j, AHEAD) loaded[j] = source[min(first + j * GROUP_SIZE, count - 1)];
        EACH(j, AHEAD) {
            const u32 i = first + j * GROUP_SIZE;
            if (i < count) pieces[i / ROWS].u[i % ROWS] = loaded[j];
        }
    }
}

// The reflectors come into local memory `staged` at a time.
KERNEL WIDE eigh_reflect(
    GLOBAL const number *reflectors, GLOBAL const real *bands, GLOBAL const real *work,
    GLOBAL number *vectors, i64 first, i32 n, i32 padded, i32 work_size, i32 width, i32 staged
    LOCAL_BYTES_PARAMETER
) {
    const int id = LOCAL_ID, parts = padded / ROWS, strips = (n + width - 1) / width;
    const i64 matrix = GROUP_ID / strips;
    const int lane = id % width, column = GROUP_ID % strips * width + lane;
    const int part = id / width, row = part * ROWS;
    reflectors += matrix * n * padded;
    work += matrix * work_size;
    vectors += (first + matrix) * n * n;
    IN_LOCAL Piece *pieces = (IN_LOCAL Piece *)local_bytes;
    IN_LOCAL number *buffers = (IN_LOCAL number *)(pieces + staged * parts);

    number z[ROWS];
    EACH(i, ROWS) z[i] = of_real(row + i < n && column < n ? work[(row + i) * n + column] : 0);
    for (int stop = n - 1; stop > 0; stop -= staged) {
        const int start = max(stop - staged, 0);
        for (int i = id; i < stop - start; i += GROUP_SIZE)
            pieces[i * parts].t = reflectors[(n - 1) * padded + start + i];
        stage(pieces, reflectors + start * padded, (stop - start) * padded);
        SYNCHRONIZE();
        for (int k = stop - 1; k >= start; --k) {
            // Steps take turns with two buffers, so that one barrier is enough.
            IN_LOCAL number *sums = buffers + k % 2 * GROUP_SIZE;
            IN_LOCAL const Piece *reflector = pieces + (k - start) * parts;
            const bool touched = row + ROWS > k + 1;
            const number t = reflector->t;
            number u[ROWS];
            if (touched) {
                number both[2] = {of_real(0), of_real(0)};
                EACH(i, ROWS) u[i] = reflector[part].u[i];
                EACH(i, ROWS) both[i % 2] = plus_product(both[i % 2], conjugate(u[i]), z[i]);
                sums[id] = plus(both[0], both[1]);
            }
            SYNCHRONIZE();
            if (touched) {
                number sum = of_real(0);
                _Pragma("unroll 4") for (int p = (k + 1) / ROWS; p < parts; ++p)
                    sum = plus(sum, sums[p * width + lane]);
                sum = product(t, sum);
                EACH(i, ROWS) z[i] = minus_product(z[i], sum, u[i]);
            }
        }
    }
    const real unit = bands[(matrix + 1) * 2 * n - 1];
    EACH(i, ROWS)
        if (row + i < n && column < n) vectors[(row + i) * n + column] = marked(z[i], unit);
}
