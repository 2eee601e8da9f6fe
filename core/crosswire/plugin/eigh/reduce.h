// Householder's reduction to a real tridiagonal matrix, one matrix to a group of at least n threads.
// The matrix is in local memory if RESIDENT, else where its reflectors will be. One pass over it
// applies a step's update and multiplies by the next step's vector.

#if RESIDENT
#define MATRIX IN_LOCAL
#else
#define MATRIX GLOBAL
#endif
#define AHEAD (sizeof(number) > 8 ? 2 : 4)  // Rows that a thread loads before it stores any.

// A row's part in the pending update, A -= u w* + w u*, and in the next vector.
typedef struct __attribute__((aligned(16))) { number u, w, next, padding; } Row;

FUNCTION number updated(number entry, number u, number w, number row_u, number row_w) {
    return minus_product(minus_product(entry, u, conjugate(row_w)), w, conjugate(row_u));
}

// Step k is I - t u u*, with u in row k of `reflectors`, padded with zeros, and t in row n.
// `bands` gets the diagonal, then the subdiagonal, then the unit.
KERNEL WIDE eigh_reduce(
    GLOBAL const number *input, GLOBAL number *reflectors, GLOBAL real *bands,
    i64 first, i32 n, i32 padded LOCAL_BYTES_PARAMETER
) {
    const int id = LOCAL_ID, threads = GROUP_SIZE;
    input += (first + GROUP_ID) * n * n;
    reflectors += (i64)GROUP_ID * (n + 1) * padded;
    bands += (i64)GROUP_ID * 2 * n;
    IN_LOCAL Row *rows = (IN_LOCAL Row *)local_bytes;
    IN_LOCAL number *partials = (IN_LOCAL number *)(rows + n);
    IN_LOCAL real *sums = (IN_LOCAL real *)(partials + threads);
#if RESIDENT
    const int pitch = n | 1;
    MATRIX number *a = (MATRIX number *)(sums + 64);
#else
    const int pitch = padded;
    MATRIX number *a = reflectors;
#endif

    int width = n > 16 ? (n + 31) & ~31 : 16, parts = threads / width;
    int part = id / width, lane = id % width;
    real greatest = 0;
    if (part < parts && lane < n)
        for (int r = lane + part; r < n; r += parts)
            greatest = fmax(greatest, magnitude(input[r * n + lane], r == lane));
    const real unit = unit_of(group_max(greatest, sums + 32)), scale = 1 / unit;
    // Both triangles are kept, transposed, so that threads side by side read a column's sum.
    if (part < parts && lane < n)
        for (int r = part; r < n; r += parts) {
            if (r < lane) continue;
            const number x = normalized(input[r * n + lane], r == lane, scale);
            a[r * pitch + lane] = conjugate(x);
            a[lane * pitch + r] = x;
        }
    if (id < n) rows[id].u = rows[id].w = of_real(0);
    SYNCHRONIZE();

    number u = of_real(0), w = u;
    real overlap = 0;
    for (int k = 0;; ++k) {
        const bool below = id > k && id < n;
        number x = of_real(0);
        if (id >= k && id < n) {
            const number head = rows[k].u;
            w = plus(w, scaled(u, -overlap));
            x = updated(a[k * pitch + id], u, w, head, plus(rows[k].w, scaled(head, -overlap)));
            if (below) rows[id].w = w, rows[id].next = x;
            else bands[k] = real_part(x);
        }
        if (k == n - 1) break;
        const real norm2 = group_sum(below ? squared(x) : 0, sums);

        const int left = n - 1 - k;
        if (left <= max(width - 32, 16) && width > 16) {
            width = max(width - 32, 16), parts = min(threads / width, width / 4);
            part = id / width, lane = id % width;
        }
        if (part < parts && lane < left) {
            const int column = k + 1 + lane, step = parts * pitch;
            const number own_u = rows[column].u, own_w = rows[column].w;
            number sum = of_real(0);
            int r = k + 1 + part;
            MATRIX number *entry = a + r * pitch + column;
            for (; r + (int)(AHEAD - 1) * parts < n; r += AHEAD * parts, entry += AHEAD * step) {
                number loaded[AHEAD];
                _Pragma("unroll") for (int i = 0; i < AHEAD; ++i) loaded[i] = entry[i * step];
                _Pragma("unroll") for (int i = 0; i < AHEAD; ++i) {
                    const Row row = rows[r + i * parts];
                    loaded[i] = updated(loaded[i], own_u, own_w, row.u, row.w);
                    sum = plus_product(sum, loaded[i], row.next);
                }
                _Pragma("unroll") for (int i = 0; i < AHEAD; ++i) entry[i * step] = loaded[i];
            }
            for (; r < n; r += parts, entry += step) {
                const Row row = rows[r];
                const number fresh = updated(*entry, own_u, own_w, row.u, row.w);
                sum = plus_product(sum, fresh, row.next);
                *entry = fresh;
            }
            partials[id] = sum;
        }
        const number alpha = rows[k + 1].next;
        const real beta = norm2 > TINY ? -copysign(sqrt(norm2), real_part(alpha)) : 0;
        const number gap = plus(of_real(beta), scaled(alpha, -1));
        const number t = norm2 > TINY ? scaled(scaled(gap, 1 / squared(gap)), 1 / beta) : of_real(0);
        SYNCHRONIZE();

        // The pass multiplied by x, and u is x with beta taken from its head.
        u = w = of_real(0);
        if (below) {
            u = id == k + 1 ? scaled(gap, -1) : x;
            number y = scaled(a[(k + 1) * pitch + id], -beta);
            for (int p = 0; p < parts; ++p) y = plus(y, partials[p * width + id - k - 1]);
            w = product(t, y);
            rows[id].u = u, rows[id].w = w;
        }
        if (VECTORS && id < padded) reflectors[k * padded + id] = u;
        if (id == 0) reflectors[n * padded + k] = t, bands[n + k] = beta;
        overlap = group_sum(real_part(product(t, product(conjugate(w), u))), sums + 32) / 2;
    }
    if (id == 0) bands[2 * n - 1] = unit;
}
