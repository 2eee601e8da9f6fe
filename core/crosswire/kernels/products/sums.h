// The arithmetic of every product, real or complex. T is the type that sums are kept in.

#if IS_COMPLEX
typedef OUT T;

FUNCTION T number(REAL re, REAL im) {
    T z = {re, im};
    return z;
}
FUNCTION T plus(T a, T b) { return number(a.re + b.re, a.im + b.im); }
FUNCTION T times(T a, T b) { return number(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re); }
FUNCTION T plus_times(T sum, T a, T b) {
    return number(sum.re + a.re * b.re - a.im * b.im, sum.im + a.re * b.im + a.im * b.re);
}
#define ZERO number(0, 0)
#else
typedef REAL T;

FUNCTION T plus(T a, T b) { return a + b; }
FUNCTION T times(T a, T b) { return a * b; }
FUNCTION T plus_times(T sum, T a, T b) { return sum + a * b; }
#define ZERO ((T)0)
#endif

#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

// Declares the type of N neighbouring elements, which move in one access where they are aligned.
#define DECLARE_PACK(Name, E, N) \
    typedef struct __attribute__((aligned(sizeof(E) * (PACKS_ALIGNED ? N : 1)))) { E at[N]; } Name;
