// What every eigh kernel starts with, in the C that CUDA C++ and OpenCL C share.
// A `number` is an entry of a matrix: a `real`, or a pair of them with PAIRS.

#if DOUBLE
typedef f64 real;
#define EPSILON 0x1p-52
#define TINY 0x1p-960  // A sum of squares under this has lost digits to underflow.
#define MOST_EXPONENT 1022
#else
typedef f32 real;
#define EPSILON 0x1p-23f
#define TINY 0x1p-100f
#define MOST_EXPONENT 126
#endif

#if RESIDENT
#define MATRIX IN_LOCAL
#else
#define MATRIX GLOBAL
#endif

#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)

#if PAIRS
typedef struct __attribute__((aligned(2 * sizeof(real)))) { real re, im; } number;
FUNCTION number pair(real re, real im) { number z = {re, im}; return z; }
FUNCTION real real_part(number a) { return a.re; }
FUNCTION real imaginary_part(number a) { return a.im; }
FUNCTION real squared(number a) { return a.re * a.re + a.im * a.im; }
FUNCTION number plus_product(number sum, number a, number b) {
    return pair(sum.re + a.re * b.re - a.im * b.im, sum.im + a.re * b.im + a.im * b.re);
}
FUNCTION number product(number a, number b) {
    return pair(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}
#else
typedef real number;
FUNCTION number pair(real re, real im) { return re; }
FUNCTION real real_part(number a) { return a; }
FUNCTION real imaginary_part(number a) { return 0; }
FUNCTION real squared(number a) { return a * a; }
FUNCTION number plus_product(number sum, number a, number b) { return sum + a * b; }
FUNCTION number product(number a, number b) { return a * b; }
#endif

FUNCTION number of_real(real a) { return pair(a, 0); }
FUNCTION number conjugate(number a) { return pair(real_part(a), -imaginary_part(a)); }
FUNCTION number scaled(number a, real s) { return pair(real_part(a) * s, imaginary_part(a) * s); }
FUNCTION number plus(number a, number b) {
    return pair(real_part(a) + real_part(b), imaginary_part(a) + imaginary_part(b));
}
FUNCTION number minus_product(number sum, number a, number b) {
    return plus_product(sum, scaled(a, -1), b);
}

// An entry's greater part, or infinity if it has a NaN. The diagonal counts as real.
FUNCTION real magnitude(number a, bool diagonal) {
    const real re = fabs(real_part(a)), im = fabs(imaginary_part(a));
    return re < INFINITY && im < INFINITY ? fmax(re, diagonal ? (real)0 : im) : (real)INFINITY;
}

// The power of two to divide by, so that squares neither overflow nor vanish; NaN for infinity.
FUNCTION real unit_of(real greatest) {
    const int exponent = max(-MOST_EXPONENT, min(MOST_EXPONENT, ilogb(greatest)));
    return greatest < INFINITY ? ldexp((real)1, exponent) : (real)NAN;
}

// An entry as it is solved. A matrix that is not finite is solved as zeros, and marked by its unit.
FUNCTION number normalized(number a, bool diagonal, real scale) {
    return scale == scale ? scaled(diagonal ? of_real(real_part(a)) : a, scale) : of_real(0);
}
FUNCTION number marked(number a, real unit) { return unit == unit ? a : pair(unit, unit); }

// Whether value `a` of position `i` sorts before value `b` of position `j`.
FUNCTION bool before(real a, int i, real b, int j) { return a < b || (a == b && i < j); }
