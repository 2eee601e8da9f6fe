// Jacobi's method, one N x N matrix to a thread, all in registers. For the smallest sizes.
// Matrices pass through local memory, so that a group reads and writes whole cache lines.

#define N SIDE
#define MOST_SWEEPS 128
#define PITCH (N * N | 1)

// Only the lower triangle is kept.
#define GET(i, j) ((i) > (j) ? a[i][j] : conjugate(a[j][i]))
#define SET(i, j, x) if ((i) > (j)) a[i][j] = (x); else a[j][i] = conjugate(x)

FUNCTION void rotate_pair(number *x, number *y, real c, number s) {
    const number old = *x;
    *x = minus_product(scaled(old, c), conjugate(s), *y);
    *y = plus_product(scaled(*y, c), s, old);
}

KERNEL eigh_jacobi(
    GLOBAL const number *input, GLOBAL real *values,
#if VECTORS
    GLOBAL number *vectors,
#endif
    i64 batch LOCAL_BYTES_PARAMETER
) {
    const i64 first = (i64)GROUP_ID * GROUP_SIZE;
    const int count = min((i64)GROUP_SIZE, batch - first), id = LOCAL_ID;
    IN_LOCAL number *staged = (IN_LOCAL number *)local_bytes, *own = staged + id * PITCH;
    IN_LOCAL real *staged_values = (IN_LOCAL real *)(staged + GROUP_SIZE * PITCH);
    EACH(step, N * N) {
        const int i = id + step * GROUP_SIZE;
        const number x = i < count * N * N ? input[first * N * N + i] : of_real(0);
        staged[i / (N * N) * PITCH + i % (N * N)] = x;
    }
    SYNCHRONIZE();

    number a[N][N], v[N][N];
    real d[N], greatest = 0, norm = 0;
    EACH(i, N) EACH(j, N) if (j <= i) greatest = fmax(greatest, magnitude(own[i * N + j], i == j));
    const real unit = unit_of(greatest), scale = 1 / unit;
    EACH(i, N) EACH(j, N) {
        v[i][j] = of_real(i == j);
        if (j > i) continue;
        a[i][j] = normalized(own[i * N + j], i == j, scale);
        norm += squared(a[i][j]);
    }
    EACH(i, N) d[i] = real_part(a[i][i]);

    const real enough = EPSILON * EPSILON / 16 * norm;
    for (int sweep = 0; sweep < MOST_SWEEPS; ++sweep) {
        real off = 0;
        EACH(i, N) EACH(j, N) if (j < i) off += squared(a[i][j]);
        if (off <= enough) break;
        // The pairs with one sum share no row, so their angles do not wait for each other.
        EACH(sum, N) EACH(p, N) {
            const int q = (sum + N - p) % N;
            if (q <= p) continue;
            const number b = GET(p, q);
            const real half_gap = (d[q] - d[p]) / 2, b2 = squared(b);
            const real r2 = half_gap * half_gap + b2;
            const real pivot = half_gap + copysign(r2 * rsqrt(r2), half_gap);
            // A turn for an entry at rounding level, between equal values, undoes those before it.
            const real h = b2 > enough / 4 ? quick_reciprocal(pivot) : 0, shift = h * b2;
            const real c = rsqrt(1 + h * shift);
            const number s = scaled(b, c * h);
            d[p] -= shift;
            d[q] += shift;
            SET(p, q, of_real(0));
            EACH(k, N) {
                if (VECTORS) rotate_pair(&v[k][p], &v[k][q], c, s);
                if (k == p || k == q) continue;
                number x = GET(k, p), y = GET(k, q);
                rotate_pair(&x, &y, c, s);
                SET(k, p, x);
                SET(k, q, y);
            }
        }
    }

    EACH(j, N) {
        int rank = 0;
        EACH(i, N) rank += before(d[i], i, d[j], j);
        staged_values[id * N + rank] = d[j] * unit;
#if VECTORS
        // Each rotation's cosine is off by a rounding, which adds up in the length alone.
        real length = 0;
        EACH(i, N) length += squared(v[i][j]);
        EACH(i, N) own[i * N + rank] = marked(scaled(v[i][j], (3 - length) / 2), unit);
#endif
    }
    SYNCHRONIZE();
    for (int i = id; i < count * N; i += GROUP_SIZE) values[first * N + i] = staged_values[i];
#if VECTORS
    for (int i = id; i < count * N * N; i += GROUP_SIZE)
        vectors[first * N * N + i] = staged[i / (N * N) * PITCH + i % (N * N)];
#endif
}
