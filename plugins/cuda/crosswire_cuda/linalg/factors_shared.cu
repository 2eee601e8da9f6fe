// QR and singular values of dense real matrices that fit in shared memory: a block to a matrix.
// The methods are those of factors.cu. A warp reflects a column, and TEAM of its lanes rotate a
// pair. Either way, a row is one lane's.

#include "common/group.cuh"
#include "linalg/rotation.cuh"

#define LANE (LOCAL_ID % WARP)
#define OWN_WARP (LOCAL_ID / WARP)
#define WARPS ((int)blockDim.x / WARP)
// Odd, which spreads a row over the banks.
#define PITCH (m | 1)
#define OWN_ELEMENTS(i, count) for (int i = LOCAL_ID; i < (count); i += blockDim.x)
#define OWN_COLUMNS(j, count) for (int j = OWN_WARP; j < (count); j += WARPS)
// The rows from `from` on that are this lane's.
#define OWN_ROWS(i, from) for (int i = from + (LANE - from & WARP - 1); i < m; i += WARP)

template <int COUNT = WARP> FUNCTION T total(T value) {
    return join_lanes<1, COUNT>(value, [](T a, T b) { return a + b; });
}

FUNCTION T greatest(T value) {
    return join_lanes<1, WARP>(value, [](T a, T b) { return MAXIMUM(a, b); });
}

// Scaled, so that no square overflows or vanishes.
FUNCTION T length(const T* column, int from, int m) {
    T most = 0, squares = 0;
    OWN_ROWS(i, from) most = MAXIMUM(most, fabs(column[i]));
    most = greatest(most);
    if (most == 0) return 0;
    OWN_ROWS(i, from) squares += column[i] / most * (column[i] / most);
    return most * sqrt(total(squares));
}

// Turns a column into the mirror that clears it below row k, and gives R's diagonal element.
FUNCTION T to_mirror(T* column, T& tau, int k, int m) {
    const T first = __shfl_sync(ALL_LANES, LANE == k % WARP ? column[k] : 0, k % WARP);
    const T rest = length(column, k + 1, m);
    tau = 0;
    if (rest == 0) return first;
    const T diagonal = -copysign(hypot(first, rest), first);
    tau = 1 - first / diagonal;
    OWN_ROWS(i, (k + 1)) column[i] = column[i] / diagonal / -tau;
    return diagonal;
}

// By I - tau v v', where v is 1 at k, and below that is `mirror`.
FUNCTION void reflect(T* column, const T* mirror, T tau, int k, int m) {
    T dot = 0;
    OWN_ROWS(i, k) dot += (i == k ? 1 : mirror[i]) * column[i];
    dot = tau * total(dot);
    OWN_ROWS(i, k) column[i] -= dot * (i == k ? 1 : mirror[i]);
}

// Leaves R on and above the diagonal, and the mirrors below it. A column stays with one warp, so
// that a reflection costs one barrier.
FUNCTION void triangulate(T* columns, T* taus, int m, int n) {
    for (int k = 0; k < m && k < n; k++) {
        T* const mirror = columns + k * PITCH;
        if (k % WARPS == OWN_WARP) {
            T tau;
            const T diagonal = to_mirror(mirror, tau, k, m);
            if (LANE == k % WARP) mirror[k] = diagonal, taus[k] = tau;
        }
        __syncthreads();
        OWN_COLUMNS(j, n) if (j > k) reflect(columns + j * PITCH, mirror, taus[k], k, m);
    }
    __syncthreads();
}

FUNCTION void column_of_q(T* q, const T* columns, const T* taus, int j, int m, int rank) {
    OWN_ROWS(i, 0) q[i] = i == j;
    for (int k = j < rank ? j : rank - 1; k >= 0; k--)
        reflect(q, columns + k * PITCH, taus[k], k, m);
}

// Rotates two columns of m rows to be orthogonal, and the rows of V below them alike.
FUNCTION bool rotate(T* __restrict__ p, T* __restrict__ q, int m, int below) {
    T left = 0, right = 0, dot = 0;
#pragma unroll 4
    for (int i = LOCAL_ID % TEAM; i < m; i += TEAM)
        left += p[i] * p[i], right += q[i] * q[i], dot += p[i] * q[i];
    const Rotation rotation(total<TEAM>(left), total<TEAM>(right), total<TEAM>(dot));
    if (!rotation.turns) return false;
#pragma unroll 4
    for (int i = LOCAL_ID % TEAM; i < m + below; i += TEAM) rotation(p[i], q[i]);
    return true;
}

// The pairs meet as in a round-robin tournament, in which an odd column out has a bye.
// Lanes without a pair rotate no rows, as the whole warp takes part in each shuffle.
FUNCTION void orthogonalise(T* columns, int m, int n, int below, int pitch) {
    const int last = (n - 1) | 1, pairs = (last + 1) / 2;
    for (int sweep = 0; sweep < MOST_SWEEPS; sweep++) {
        bool rotated = false;
        for (int round = 0; round < last; round++) {
            OWN_COLUMNS(some, (pairs * TEAM + WARP - 1) / WARP) {
                const int pair = (some * WARP + LANE) / TEAM;
                const int p = round + pair - (round + pair < last ? 0 : last);
                const int q = pair ? round - pair + (round < pair ? last : 0) : last;
                const int rows = pair < pairs && q < n ? m : 0;
                rotated |= rotate(columns + p * pitch, columns + q * pitch, rows, below);
            }
            __syncthreads();
        }
        if (!__syncthreads_or(rotated)) return;
    }
}

#if QR

// Q has `width` columns. Shared memory holds n columns, one more for each warp, and each tau.
KERNEL __launch_bounds__(BLOCK) factors(const T* x, T* q, T* r, int m, int n, int width) {
    extern __shared__ T columns[];
    T *const spare = columns + (n + OWN_WARP) * PITCH, *const taus = columns + (n + WARPS) * PITCH;
    x += GROUP_ID * m * n, q += GROUP_ID * m * width, r += GROUP_ID * width * n;
    follow();
    OWN_ELEMENTS(i, m * n) columns[i % n * PITCH + i / n] = x[i];
    __syncthreads();
    triangulate(columns, taus, m, n);
    OWN_ELEMENTS(i, width * n) r[i] = i / n <= i % n ? columns[i % n * PITCH + i / n] : 0;
    OWN_COLUMNS(j, width) {
        column_of_q(spare, columns, taus, j, m, m < n ? m : n);
        OWN_ROWS(i, 0) q[(i64)i * width + j] = spare[i];
    }
}

#else

// The matrix is m by n with m >= n, or if TURNED the transpose of that. Shared memory holds what it
// does for QR, and after that the columns that are rotated, each with its column of V below it.
KERNEL __launch_bounds__(BLOCK) factors(
    const T* x,
#if VECTORS
    T* u, T* values, T* vh,
#else
    T* values,
#endif
    int m, int n, int width
) {
    extern __shared__ T columns[];
    // An odd multiple of TEAM, so that the pairs of a warp lie in different banks.
    const int below = VECTORS ? n : 0, pitch = ((m + below + TEAM - 1) / TEAM | 1) * TEAM;
    T *const taus = columns + (VECTORS ? (n + WARPS) * PITCH : 0), *const rotated = taus + n;
    T* const lengths = taus;
    x += GROUP_ID * m * n, values += GROUP_ID * n;
    follow();
    T most = 0;
    for (int i = LANE; i < m * n; i += WARP) most = MAXIMUM(most, fabs(x[i]));
    most = greatest(most);
    // What all results are multiplied by, which makes them NaN unless the matrix is finite.
    const T one = isfinite(most) ? 1 : NAN;
    const int exponent = most > 0 && one == 1 ? ilogb(most) : 0;
    OWN_ELEMENTS(i, m * n) {
        const int at = TURNED ? i / m * pitch + i % m : i % n * pitch + i / n;
        rotated[at] = one == 1 ? ldexp(x[i], -exponent) : 0;
    }
    OWN_ELEMENTS(i, below * n) rotated[i / n * pitch + m + i % n] = i / n == i % n;
    __syncthreads();
    orthogonalise(rotated, m, n, below, pitch);
    OWN_COLUMNS(j, n) {
        const T own = length(rotated + j * pitch, 0, m);
        if (LANE == 0) lengths[j] = own;
    }
    __syncthreads();
    OWN_COLUMNS(j, n) {
        int place = 0;
        for (int k = 0; k < n; k++)
            place += lengths[k] > lengths[j] || (lengths[k] == lengths[j] && k < j);
        if (LANE == 0) values[place] = one * ldexp(lengths[j], exponent);
#if VECTORS
        T* const square = (TURNED ? u : vh) + GROUP_ID * n * n;
        OWN_ROWS(i, 0) columns[place * PITCH + i] = rotated[j * pitch + i];
        for (int i = LANE; i < n; i += WARP)
            square[TURNED ? i * n + place : place * n + i] = one * rotated[j * pitch + m + i];
#endif
    }
#if VECTORS
    __syncthreads();
    triangulate(columns, taus, m, n);
    T* const spare = columns + (n + OWN_WARP) * PITCH;
    T* const tall = (TURNED ? vh : u) + GROUP_ID * m * width;
    OWN_COLUMNS(j, width) {
        column_of_q(spare, columns, taus, j, m, n);
        const T sign = j < n && columns[j * PITCH + j] < 0 ? -one : one;
        OWN_ROWS(i, 0) tall[TURNED ? (i64)j * m + i : (i64)i * width + j] = sign * spare[i];
    }
#endif
}

#endif
