// Gaussian elimination with partial pivoting, of dense real matrices that fit in shared memory:
// a block to a matrix, with its right sides beside it, and a thread to each of those columns.

#include "common/group.cuh"

#define AT(i, j) rows[(i) * pitch + (j)]
#define OWN_ELEMENTS(i, count) for (int i = LOCAL_ID; i < (count); i += blockDim.x)

constexpr int AHEAD = 4;  // Rows that a thread loads before it stores any.

struct Pivot { T size; int row; };

// By one warp. Moves column k's pivot to the diagonal, divides the rest by it, and gives its row.
// A zero pivot stays as it is.
FUNCTION int choose_pivot(T* rows, int pitch, int n, int k) {
    Pivot best = {-1, k};
    for (int i = k + LOCAL_ID; i < n; i += WARP)
        if (fabs(AT(i, k)) > best.size) best = {fabs(AT(i, k)), i};
    best = join_lanes<1, WARP>(best, [](Pivot a, Pivot b) {
        return b.size > a.size || (b.size == a.size && b.row < a.row) ? b : a;
    });
    const T pivot = AT(best.row, k), displaced = AT(k, k);
    __syncwarp();
    for (int i = k + LOCAL_ID; i < n; i += WARP)
        AT(i, k) = i == k ? pivot : (i == best.row ? displaced : AT(i, k)) / (pivot ? pivot : 1);
    return best.row;
}

// Leaves the upper triangle, and gives how often two rows changed places.
FUNCTION int eliminate(T* rows, int pitch, int n, int width) {
    __shared__ int chosen;
    const int j = LOCAL_ID;
    int swaps = 0;
    for (int k = 0; k < n; k++) {
        __syncthreads();
        if (j < WARP)
            if (const int row = choose_pivot(rows, pitch, n, k); j == 0) chosen = row;
        __syncthreads();
        swaps += chosen != k;
        if (j <= k || j >= width) continue;
        const T head = AT(chosen, j);
        AT(chosen, j) = AT(k, j), AT(k, j) = head;
        int i = k + 1;
        for (; i + AHEAD <= n; i += AHEAD) {
            T fresh[AHEAD];
#pragma unroll
            for (int a = 0; a < AHEAD; a++) fresh[a] = AT(i + a, j) - AT(i + a, k) * head;
#pragma unroll
            for (int a = 0; a < AHEAD; a++) AT(i + a, j) = fresh[a];
        }
        for (; i < n; i++) AT(i, j) -= AT(i, k) * head;
    }
    __syncthreads();
    return swaps;
}

// Turns right side j into its solution, and says whether that is finite.
FUNCTION bool substitute(T* rows, int pitch, int n, int j) {
    bool finite = true;
    for (int i = n - 1; i >= 0; i--) {
        T rest = AT(i, j);
#pragma unroll 4
        for (int k = n - 1; k > i; k--) rest -= AT(i, k) * AT(k, j);
        finite &= isfinite(AT(i, j) = rest / AT(i, i));
    }
    return finite;
}

// The same by a whole warp, for few right sides.
FUNCTION bool substitute_together(T* rows, int pitch, int n, int j) {
    bool finite = true;
    for (int k = n - 1; k >= 0; k--) {
        const T solved = AT(k, j) / AT(k, k);
        finite &= isfinite(solved);
        __syncwarp();
        for (int i = LOCAL_ID % WARP; i <= k; i += WARP)
            AT(i, j) = i == k ? solved : AT(i, j) - AT(i, k) * solved;
        __syncwarp();
    }
    return finite;
}

// There are `sides` right sides: those of `b`, the identity's for INV, and none for a determinant.
KERNEL __launch_bounds__(BLOCK) elimination(
    const T* a,
#if defined(SOLVE)
    const T* b,
#elif defined(SLOGDET)
    T* signs,
#endif
    T* out, const int n, const int sides
) {
    extern __shared__ T rows[];
    const int pitch = (n + sides) | 1;  // Odd, which spreads a column over the banks.
    follow();
    OWN_ELEMENTS(i, n * n) AT(i / n, i % n) = a[GROUP_ID * n * n + i];
#if defined(SOLVE)
    OWN_ELEMENTS(i, n * sides) AT(i / sides, n + i % sides) = b[GROUP_ID * n * sides + i];
#elif defined(INV)
    OWN_ELEMENTS(i, n * n) AT(i / n, n + i % n) = i / n == i % n;
#endif
    const int swaps = eliminate(rows, pitch, n, n + sides);
#if defined(SOLVE) || defined(INV)
    const bool few = sides * WARP <= blockDim.x;
    const int j = n + (few ? LOCAL_ID / WARP : LOCAL_ID);
    bool bad = false;
    if (j < n + sides)
        bad = !(few ? substitute_together(rows, pitch, n, j) : substitute(rows, pitch, n, j));
#if defined(SOLVE)
    // Only the matrix counts, so that a right side which is not finite spares the others. A NaN
    // anywhere in the matrix reaches a pivot.
    bad = LOCAL_ID < n && !(fabs(AT(LOCAL_ID, LOCAL_ID)) > 0);
#endif
    bad = __syncthreads_or(bad);
    out += GROUP_ID * n * sides;
    OWN_ELEMENTS(i, n * sides) out[i] = bad ? NAN : AT(i / sides, n + i % sides);
#else
    if (LOCAL_ID) return;
    // Exponents add up apart, so that only the result can overflow.
    T product = swaps % 2 ? -1 : 1;
    int exponent = 0;
    for (int k = 0, own, carried; k < n; k++) {
        product = frexp(product * frexp(AT(k, k), &own), &carried);
        exponent += own + carried;
    }
#if defined(SLOGDET)
    signs[GROUP_ID] = SIGN(product);
    out[GROUP_ID] = log(2 * fabs(product)) + (exponent - 1) * log((T)2);
#else
    out[GROUP_ID] = ldexp(product, exponent) + 0;
#endif
#endif
}
