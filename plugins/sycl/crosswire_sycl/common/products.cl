// The arithmetic of every product, real or complex. T is the type that sums are kept in.
// V is a vector of LANES real sums, read from STORED elements and written to RESULT ones.

#if IS_COMPLEX
typedef OUT T;

FUNCTION T number(REAL re, REAL im) {
    T z = {re, im};
    return z;
}
FUNCTION T plus(T a, T b) { return number(a.re + b.re, a.im + b.im); }
FUNCTION T times(T a, T b) { return number(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re); }
#define ZERO number(0, 0)
#else
typedef REAL T;

FUNCTION T plus(T a, T b) { return a + b; }
FUNCTION T times(T a, T b) { return a * b; }
#define ZERO ((T)0)
#endif

#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define EACH_VECTOR UNROLLED for (i32 v = 0; v < VECTORS; v++)
#define LANE_NUMBERS ((const PICK[16]){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15})
// The hint keeps the driver from vectorising across work-items.
#define SERIAL_KERNEL __attribute__((vec_type_hint(float4), reqd_work_group_size(1, 1, 1))) KERNEL

// OpenCL has no masked load, so this reads on past what is wanted, as far as the array goes.
FUNCTION V read(global const STORED *from, global const STORED *end) {
    if (__builtin_expect(from + LANES <= end, 1)) return WIDENED(from);
    STORED some[LANES] = {0};
    ROLLED for (i64 j = 0; j < end - from; j++) some[j] = from[j];
    return WIDENED(some);
}

// Writes the first `count` lanes, `step` apart, or adds them to what is there.
FUNCTION void write(global RESULT *to, i64 step, i64 count, V sums, bool adds) {
    if (sizeof(RESULT) == sizeof(REAL) && step == 1 && count >= LANES) {
        global REAL *whole = (global REAL *)to;
        VSTORE(adds ? sums + VLOAD(0, whole) : sums, 0, whole);
        return;
    }
    REAL some[LANES];
    VSTORE(sums, 0, some);
    ROLLED for (i32 j = 0; j < LESSER(count, LANES); j++)
        to[j * step] = NARROWED(adds ? some[j] + to[j * step] : some[j]);
}

// Zeros in the lanes from `count` on, whatever they held.
FUNCTION V first_lanes(V x, i32 count) {
    return VLOAD(0, LANE_NUMBERS) < (PICK)count ? x : (V)0;
}
