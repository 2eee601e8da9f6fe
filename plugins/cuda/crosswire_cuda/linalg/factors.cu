// QR and singular values of small real matrices, M by N and dense: a thread to a matrix.
// Q is a product of Householder reflections, and has WIDTH columns.
//
// The SVD rotates pairs of columns until all are orthogonal (one-sided Jacobi), and takes U from
// their QR, so that it is orthonormal at any rank. A wide matrix is handled as its transpose.

#include "linalg/rotation.cuh"

#define EACH(i, from, to) _Pragma("unroll") for (int i = from; i < to; i++)

constexpr bool TURNED = !QR && M < N;
constexpr int ROWS = TURNED ? N : M, COLUMNS = TURNED ? M : N, RANK = M < N ? M : N;

// Past four columns, unrolling every pair would take seconds to compile.
constexpr int PAIRS_UNROLLED = RANK <= 4 ? RANK : 1;
#define EACH_PAIR(p, q)                                              \
    _Pragma("unroll PAIRS_UNROLLED") for (int p = 0; p < RANK; p++)  \
    _Pragma("unroll PAIRS_UNROLLED") for (int q = p + 1; q < RANK; q++)

template <int HEIGHT> struct Column {
    T at[HEIGHT];

    FUNCTION T largest(int from) const {
        T most = 0;
        EACH(i, from, HEIGHT) most = MAXIMUM(most, fabs(at[i]));
        return most;
    }

    // Scaled, so that no square overflows or vanishes.
    FUNCTION T length(int from) const {
        const T most = largest(from);
        T squares = 0;
        EACH(i, from, HEIGHT) squares += at[i] / most * (at[i] / most);
        return most == 0 ? 0 : most * sqrt(squares);
    }

    // By I - tau v v', where v is 1 at k, and below that is `mirror`.
    FUNCTION void reflect(const Column& mirror, int k, T tau) {
        T dot = at[k];
        EACH(i, k + 1, HEIGHT) dot += mirror.at[i] * at[i];
        at[k] -= tau * dot;
        EACH(i, k + 1, HEIGHT) at[i] -= tau * dot * mirror.at[i];
    }
};

template <class V> FUNCTION void swap_if(bool wanted, V& a, V& b) {
    const V first = a;
    if (wanted) a = b, b = first;
}

// Leaves R on and above the diagonal, and the mirrors below it.
FUNCTION void triangulate(Column<ROWS> (&w)[COLUMNS], T (&tau)[RANK]) {
    EACH(k, 0, RANK) {
        tau[k] = 0;
        if (w[k].largest(k + 1) == 0) continue;
        const T first = w[k].at[k], diagonal = -copysign(w[k].length(k), first);
        tau[k] = 1 - first / diagonal;
        EACH(i, k + 1, ROWS) w[k].at[i] = w[k].at[i] / diagonal / -tau[k];
        w[k].at[k] = diagonal;
        EACH(j, k + 1, COLUMNS) w[j].reflect(w[k], k, tau[k]);
    }
}

FUNCTION Column<ROWS> column_of_q(const Column<ROWS> (&w)[COLUMNS], const T (&tau)[RANK], int j) {
    Column<ROWS> q;
    EACH(i, 0, ROWS) q.at[i] = i == j;
    EACH(back, 0, RANK) if (const int k = RANK - 1 - back; k <= j) q.reflect(w[k], k, tau[k]);
    return q;
}

FUNCTION void orthogonalise(Column<ROWS> (&w)[COLUMNS], Column<COLUMNS> (&v)[COLUMNS]) {
    bool rotated = true;
    for (int sweep = 0; rotated && sweep < MOST_SWEEPS; sweep++) {
        rotated = false;
        EACH_PAIR(p, q) {
            T left = 0, right = 0, dot = 0;
            EACH(i, 0, ROWS) {
                left += w[p].at[i] * w[p].at[i], right += w[q].at[i] * w[q].at[i];
                dot += w[p].at[i] * w[q].at[i];
            }
            const Rotation rotate(left, right, dot);
            if (!rotate.turns) continue;
            EACH(i, 0, ROWS) rotate(w[p].at[i], w[q].at[i]);
            EACH(i, 0, COLUMNS) rotate(v[p].at[i], v[q].at[i]);
            rotated = true;
        }
    }
}

#define OWN_MATRIX                                                                \
    const i64 m = (i64)blockIdx.x * BLOCK + threadIdx.x;                          \
    follow();                                                                     \
    if (m >= count) return;                                                       \
    Column<ROWS> w[COLUMNS];                                                      \
    EACH(i, 0, M) EACH(j, 0, N) w[TURNED ? i : j].at[TURNED ? j : i] = x[(m * M + i) * N + j]

#if QR

KERNEL __launch_bounds__(BLOCK) factors(const T* x, T* q, T* r, const i64 count) {
    OWN_MATRIX;
    T tau[RANK];
    triangulate(w, tau);
    EACH(j, 0, WIDTH) {
        const Column<ROWS> column = column_of_q(w, tau, j);
        EACH(i, 0, M) q[(m * M + i) * WIDTH + j] = column.at[i];
    }
    EACH(i, 0, WIDTH) EACH(j, 0, N) r[(m * WIDTH + i) * N + j] = i <= j ? w[j].at[i] : 0;
}

#else

KERNEL __launch_bounds__(BLOCK) factors(
    const T* x,
#if WIDTH
    T* u, T* values, T* vh,
#else
    T* values,
#endif
    const i64 count
) {
    OWN_MATRIX;
    T most = 0, lengths[RANK];
    EACH(j, 0, RANK) most = MAXIMUM(most, w[j].largest(0));
    // What all results are multiplied by, which makes them NaN unless the matrix is finite.
    const T one = isfinite(most) ? 1 : NAN;
    const int exponent = most > 0 && one == 1 ? ilogb(most) : 0;
    Column<COLUMNS> v[COLUMNS];
    EACH(j, 0, RANK) {
        EACH(i, 0, ROWS) w[j].at[i] = ldexp(w[j].at[i], -exponent);
        EACH(i, 0, RANK) v[j].at[i] = i == j;
    }
    orthogonalise(w, v);
    EACH(j, 0, RANK) lengths[j] = w[j].length(0);
    EACH_PAIR(p, q) {
        const bool unsorted = lengths[p] < lengths[q];
        swap_if(unsorted, lengths[p], lengths[q]);
        swap_if(unsorted, w[p], w[q]);
        swap_if(unsorted, v[p], v[q]);
    }
    EACH(j, 0, RANK) values[m * RANK + j] = one * ldexp(lengths[j], exponent);
#if WIDTH
    T tau[RANK];
    triangulate(w, tau);
    T* const tall = (TURNED ? vh : u) + m * ROWS * WIDTH;
    T* const square = (TURNED ? u : vh) + m * RANK * RANK;
    EACH(j, 0, WIDTH) {
        const Column<ROWS> column = column_of_q(w, tau, j);
        const T sign = j < RANK && w[j % RANK].at[j] < 0 ? -one : one;
        EACH(i, 0, ROWS) tall[TURNED ? j * ROWS + i : i * WIDTH + j] = sign * column.at[i];
    }
    EACH(j, 0, RANK) EACH(i, 0, RANK)
        square[TURNED ? i * RANK + j : j * RANK + i] = one * v[j].at[i];
#endif
}

#endif
