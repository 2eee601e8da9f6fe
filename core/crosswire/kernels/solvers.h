// Solvers for batches of small real matrices, N by N and dense: a work-item to a matrix.
// Every index is known once the loops are unrolled, so a matrix stays in registers.

#define EACH(i, from, to) _Pragma("unroll") for (int i = from; i < to; i++)

typedef struct { T at[N][N]; int pivot[N]; } Factors;

// Gaussian elimination with partial pivoting. A zero pivot stays on the diagonal.
FUNCTION Factors factored(GLOBAL const T* x) {
    Factors f;
    EACH(i, 0, N) EACH(j, 0, N) f.at[i][j] = x[i * N + j];
    EACH(k, 0, N) {
        int best = k;
        T most = fabs(f.at[k][k]);
        EACH(i, k + 1, N) if (fabs(f.at[i][k]) > most) most = fabs(f.at[i][k]), best = i;
        f.pivot[k] = best;
        EACH(i, k + 1, N) EACH(j, k, N) {
            const T upper = f.at[k][j], lower = f.at[i][j];
            f.at[k][j] = i == best ? lower : upper;
            f.at[i][j] = i == best ? upper : lower;
        }
        EACH(i, k + 1, N) {
            if (most != 0) f.at[i][k] /= f.at[k][k];
            EACH(j, k + 1, N) f.at[i][j] -= f.at[i][k] * f.at[k][j];
        }
    }
    return f;
}

FUNCTION void blank(GLOBAL T* out, i64 count) {
    for (i64 i = 0; i < count; i++) out[i] = NAN;
}

// The right sides are those of `b`, or the identity where there is none. A NaN anywhere in the
// matrix reaches a pivot. One in a right side stays in its column.
FUNCTION void solve_all(GLOBAL const T* a, GLOBAL const T* b, int given, GLOBAL T* out,
                        i64 columns) {
    const Factors f = factored(a);
    int good = 1;
    EACH(k, 0, N) good &= fabs(f.at[k][k]) > 0;
    for (i64 c = 0; c < columns; c++) {
        T y[N];
        EACH(i, 0, N) y[i] = given ? b[i * columns + c] : (T)(i == c);
        EACH(k, 0, N) {
            EACH(i, k + 1, N) {
                const T upper = y[k], lower = y[i];
                y[k] = i == f.pivot[k] ? lower : upper;
                y[i] = i == f.pivot[k] ? upper : lower;
            }
            EACH(i, k + 1, N) y[i] -= f.at[i][k] * y[k];
        }
        EACH(back, 0, N) {
            const int i = N - 1 - back;
            EACH(j, i + 1, N) y[i] -= f.at[i][j] * y[j];
            y[i] /= f.at[i][i];
            good &= given || isfinite(y[i]);
            out[i * columns + c] = y[i];
        }
    }
    if (!good) blank(out, N * columns);
}

#define OWN_MATRIX                             \
    const i64 m = GROUP_ID * GROUP + LOCAL_ID; \
    if (m >= count) return

#if defined(SOLVE)
KERNEL solve(GLOBAL const T* a, GLOBAL const T* b, GLOBAL T* out, i64 count, i64 columns) {
    OWN_MATRIX;
    solve_all(a + m * N * N, b + m * N * columns, 1, out + m * N * columns, columns);
}
#elif defined(INV)
KERNEL inv(GLOBAL const T* a, GLOBAL T* out, i64 count) {
    OWN_MATRIX;
    solve_all(a + m * N * N, a, 0, out + m * N * N, N);
}
#elif defined(DET)
KERNEL det(GLOBAL const T* a, GLOBAL T* out, i64 count) {
    OWN_MATRIX;
    const Factors f = factored(a + m * N * N);
    // Exponents add up apart, so that only the result can overflow.
    T product = 1;
    int exponent = 0;
    EACH(k, 0, N) {
        int own;
        product *= frexp(f.pivot[k] == k ? f.at[k][k] : -f.at[k][k], &own);
        exponent += own;
    }
    out[m] = ldexp(product, exponent) + 0;
}
#elif defined(SLOGDET)
KERNEL slogdet(GLOBAL const T* a, GLOBAL T* signs, GLOBAL T* logarithms, i64 count) {
    OWN_MATRIX;
    const Factors f = factored(a + m * N * N);
    T product = 1, total = 0;
    EACH(k, 0, N) {
        product *= SIGN(f.pivot[k] == k ? f.at[k][k] : -f.at[k][k]);
        total += log(fabs(f.at[k][k]));
    }
    signs[m] = product + 0;
    logarithms[m] = total;
}
#else
KERNEL cholesky(GLOBAL const T* a, GLOBAL T* out, i64 count) {
    OWN_MATRIX;
    a += m * N * N, out += m * N * N;
    T l[N][N];
    int good = 1;
    EACH(i, 0, N) EACH(j, 0, i + 1) {
        T rest = a[i * N + j];
        EACH(k, 0, j) rest -= l[i][k] * l[j][k];
        l[i][j] = i == j ? sqrt(rest) : rest / l[j][j];
        good &= isfinite(l[i][j]) && (i != j || rest > 0);
    }
    EACH(i, 0, N) EACH(j, 0, N) out[i * N + j] = !good ? (T)NAN : j <= i ? l[i][j] : 0;
}
#endif
