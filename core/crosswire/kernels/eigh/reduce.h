// Householder's reduction to a real tridiagonal matrix, by a TEAM of groups of at least n threads.
// The members deal out the columns, which stay in local memory if RESIDENT, and each keeps all the
// vectors. One pass over the columns applies a step's update and multiplies by the next vector.

#define AHEAD (sizeof(number) > 8 ? 2 : 4)  // Rows that a thread loads before it stores any.

// A row's part in the pending update, A -= u w* + w u*, and in the next vector.
typedef struct __attribute__((aligned(16))) { number u, w, next, padding; } Row;

// What a pass finds of one column: its product with the vector, and its first entry.
typedef struct { number product, entry; } Finding;

// The threads of a group as `parts` rows of `width`, for a matrix of `columns` by `rows`.
typedef struct { int width, parts, part, lane; } Grid;

FUNCTION Grid grid_for(int columns, int rows) {
    const int width = columns > 16 ? (columns + 31) & ~31 : 16;
    const Grid grid = {
        width, min(GROUP_SIZE / width, (rows + 3) / 4), LOCAL_ID / width, LOCAL_ID % width
    };
    return grid;
}

FUNCTION number updated(number entry, number u, number w, number row_u, number row_w) {
    return minus_product(minus_product(entry, u, conjugate(row_w)), w, conjugate(row_u));
}

// Updates a column in every `parts` rows from `r`, and gives their sum weighted by the next vector.
FUNCTION number pass(
    MATRIX number *column, int pitch, Row own, IN_LOCAL const Row *rows, int r, int parts, int n
) {
    const int step = parts * pitch;
    MATRIX number *entry = column + r * pitch;
    number sum = of_real(0);
    for (; r + (int)(AHEAD - 1) * parts < n; r += AHEAD * parts, entry += AHEAD * step) {
        number loaded[AHEAD];
        EACH(i, AHEAD) loaded[i] = entry[i * step];
        EACH(i, AHEAD) {
            const Row row = rows[r + i * parts];
            loaded[i] = updated(loaded[i], own.u, own.w, row.u, row.w);
            sum = plus_product(sum, loaded[i], row.next);
        }
        EACH(i, AHEAD) entry[i * step] = loaded[i];
    }
    for (; r < n; r += parts, entry += step) {
        const Row row = rows[r];
        const number fresh = updated(*entry, own.u, own.w, row.u, row.w);
        sum = plus_product(sum, fresh, row.next);
        *entry = fresh;
    }
    return sum;
}

FUNCTION Finding finding_of(IN_LOCAL const number *partials, Grid grid, number entry) {
    Finding finding = {of_real(0), entry};
    _Pragma("unroll 4") for (int part = 0; part < grid.parts; ++part)
        finding.product = plus(finding.product, partials[part * grid.width]);
    return finding;
}

// Step k is I - t u u*, with u in row k of `reflectors`, padded with zeros, and t in row n - 1.
// `bands` gets the diagonal, then the subdiagonal, then the unit.
KERNEL WIDE eigh_reduce(
    GLOBAL const number *input, GLOBAL number *reflectors, GLOBAL real *bands, GLOBAL real *work,
    i64 first, i32 n, i32 padded, i32 work_size, i32 pitch LOCAL_BYTES_PARAMETER
) {
    const int id = LOCAL_ID, member = GROUP_ID % TEAM;
    const i64 matrix = GROUP_ID / TEAM;
    input += (first + matrix) * n * n;
    reflectors += matrix * n * padded;
    bands += matrix * 2 * n;
    IN_LOCAL Row *rows = (IN_LOCAL Row *)local_bytes;
    IN_LOCAL Finding *findings = (IN_LOCAL Finding *)(rows + n);
    IN_LOCAL number *partials = (IN_LOCAL number *)(findings + (TEAM > 1 ? 2 * pitch : 0));
    IN_LOCAL real *sums = (IN_LOCAL real *)(partials + GROUP_SIZE);
#if RESIDENT
    MATRIX number *a = (MATRIX number *)(sums + 64);
#else
    MATRIX number *a = (MATRIX number *)(work + matrix * work_size) + member * n * pitch;
#endif

    Grid grid = grid_for(n, n);
    const int top = grid.part < grid.parts ? grid.part : n;
    real greatest = 0;
    _Pragma("unroll 4") for (int r = top; r < n; r += grid.parts)
        if (r >= grid.lane)
            greatest = fmax(greatest, magnitude(input[r * n + grid.lane], r == grid.lane));
    const real unit = unit_of(group_max(greatest, sums + 32, GROUP_SIZE)), scale = 1 / unit;
    // `a` is the whole transpose. Its columns count from the last, so those left come first.
    _Pragma("unroll 4") for (int r = top; r < n; r += grid.parts) {
        const int c = grid.lane, r_back = n - 1 - r, c_back = n - 1 - c;
        if (r < c) continue;
        const number x = normalized(input[r * n + c], r == c, scale);
        if (c_back % TEAM == member) a[r * pitch + c_back / TEAM] = conjugate(x);
        if (r_back % TEAM == member) a[c * pitch + r_back / TEAM] = x;
    }
    number u = of_real(0), w = u, entry = id < n ? normalized(input[id * n], id == 0, scale) : u;
    if (id < n) rows[id].u = rows[id].w = u;
    SYNCHRONIZE();

    const int back = n - 1 - id;
    real overlap = 0;
    for (int k = 0;; ++k) {
        const bool below = id > k && id < n;
        number x = of_real(0);
        if (id >= k && id < n) {
            const number head = rows[k].u;
            w = plus(w, scaled(u, -overlap));
            x = updated(entry, u, w, head, plus(rows[k].w, scaled(head, -overlap)));
            if (below) rows[id].w = w, rows[id].next = x;
            else if (member == 0) bands[k] = real_part(x);
        }
        if (k == n - 1) break;
        const real norm2 = group_sum(below ? squared(x) : 0, sums, n);

        const int left = n - 1 - k, columns = (left - member + TEAM - 1) / TEAM;
        if (k == 0 || left % 16 == 0) grid = grid_for(columns, left);
        if (grid.part < grid.parts && grid.lane < columns) {
            const Row own = rows[n - 1 - member - grid.lane * TEAM];
            partials[id] = pass(a + grid.lane, pitch, own, rows, k + 1 + grid.part, grid.parts, n);
        }
        real beta = 0;
        number gap = of_real(0), t = gap;
        if (below && norm2 > TINY) {
            const number alpha = rows[k + 1].next;
            beta = -copysign(sqrt(norm2), real_part(alpha));
            gap = plus(of_real(beta), scaled(alpha, -1));
            t = scaled(gap, quick_quotient((real)1, squared(gap)));
            t = scaled(t, quick_quotient((real)1, beta));
        }
        SYNCHRONIZE();

        MATRIX const number *head_row = a + (k + 1) * pitch;
#if TEAM > 1
        // Steps take turns with two buffers, so that the team meets once in each.
        IN_LOCAL Finding *posted = findings + k % 2 * pitch;
        if (id < columns) posted[id] = finding_of(partials + id, grid, head_row[id]);
        SYNCHRONIZE_TEAM();
#endif
        // The pass multiplied by x, and u is x with beta taken from its head.
        u = w = of_real(0);
        if (below) {
#if TEAM > 1
            const Finding finding = *of_member(posted + back / TEAM, back % TEAM);
#else
            const Finding finding = finding_of(partials + back, grid, head_row[back]);
#endif
            entry = finding.entry;
            rows[id].u = u = id == k + 1 ? scaled(gap, -1) : x;
            rows[id].w = w = product(t, plus(finding.product, scaled(entry, -beta)));
        }
        if (k % TEAM == member) {
            if (VECTORS && id < padded) reflectors[k * padded + id] = u;
            if (VECTORS && id == k + 1) reflectors[(n - 1) * padded + k] = t;
            if (id == k + 1) bands[n + k] = beta;
        }
        overlap = group_sum(real_part(product(t, product(conjugate(w), u))), sums + 32, n) / 2;
    }
    if (id == 0 && member == 0) bands[2 * n - 1] = unit;
    SYNCHRONIZE_TEAM();
}
