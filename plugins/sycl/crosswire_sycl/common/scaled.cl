// Numbers with an exponent of their own, so that no partial product leaves the range of a float.
// The instance SCALED_REAL(f32) defines scaled_f32, split_f32 and so on:
//   split(x)       x, with a mantissa in [1/2, 8), or in [2^-23, 8) for a subnormal float
//   times(a, b)    the product, not normalised: it is safe for 4 factors from split, 32 from normal
//   normal(a)      the same number with a mantissa in [1/2, 8), if that was not subnormal
//   unscaled(a)    the number as a float, rounded once
//   raised(x, by)  x times a power of two from two_to_any(exponent)
// Zeros, infinities and NaNs stay in the mantissa, where they multiply as they always do.
#ifndef SCALED

// unit(x) is a power of two within a factor of 8 of x, and per_unit(x) is its reciprocal. Both
// are normal numbers for any x, and each takes one instruction: the exponent's two lowest bits are
// set to 01.
#define POWERS(T, U, FRACTION, BIAS)                                                      \
    typedef union { T number; U bits; } pun_##T;                                          \
    FUNCTION U bits_in_##T(T x) { pun_##T p; p.number = x; return p.bits; }               \
    FUNCTION T from_bits_##T(U bits) { pun_##T p; p.bits = bits; return p.number; }       \
    FUNCTION T coarse_##T(U bits) {                                                       \
        return from_bits_##T((bits & (U)(2 * BIAS - 2) << FRACTION) | (U)1 << FRACTION);  \
    }                                                                                     \
    FUNCTION T unit_##T(T x) { return coarse_##T(bits_in_##T(x)); }                       \
    FUNCTION T per_unit_##T(T x) { return coarse_##T(~bits_in_##T(x)); }                  \
    FUNCTION i32 exponent_##T(T power) { return (i32)(bits_in_##T(power) >> FRACTION) - BIAS; } \
    FUNCTION T two_to_##T(i32 n) { return from_bits_##T((U)(n + BIAS) << FRACTION); }     \
    /* As two factors. Beyond their reach, a mantissa gives zero or infinity anyway. */   \
    typedef struct { T first, second; } power_##T;                                        \
    FUNCTION power_##T two_to_any_##T(i64 exponent) {                                     \
        const i64 most = 2 * BIAS - 2;                                                    \
        const i32 whole = exponent < -most ? -most : exponent > most ? most : exponent;   \
        power_##T power = {two_to_##T(whole >> 1), two_to_##T(whole - (whole >> 1))};     \
        return power;                                                                     \
    }

POWERS(f32, u32, 23, 127)
POWERS(f64, u64, 52, 1023)

#define SCALED(V, T)                                                                      \
    typedef struct { V mantissa; i64 exponent; } scaled_##V;                              \
    FUNCTION scaled_##V make_scaled_##V(V mantissa, i64 exponent) {                       \
        scaled_##V a = {mantissa, exponent};                                              \
        return a;                                                                         \
    }                                                                                     \
    FUNCTION scaled_##V split_##V(V x) {                                                  \
        const T factor = per_unit_##T(size_##V(x));                                       \
        return make_scaled_##V(stretch_##V(x, factor), -exponent_##T(factor));            \
    }                                                                                     \
    FUNCTION scaled_##V times_##V(scaled_##V a, scaled_##V b) {                           \
        return make_scaled_##V(multiply_##V(a.mantissa, b.mantissa), a.exponent + b.exponent); \
    }                                                                                     \
    FUNCTION scaled_##V normal_##V(scaled_##V a) {                                        \
        const scaled_##V own = split_##V(a.mantissa);                                     \
        return make_scaled_##V(own.mantissa, a.exponent + own.exponent);                  \
    }                                                                                     \
    FUNCTION V raised_##V(V x, power_##T by) {                                            \
        return stretch_##V(stretch_##V(x, by.first), by.second);                          \
    }                                                                                     \
    FUNCTION V unscaled_##V(scaled_##V a) {                                               \
        a = normal_##V(a);                                                                \
        return raised_##V(a.mantissa, two_to_any_##T(a.exponent));                        \
    }

#define SCALED_REAL(T)                                                                    \
    FUNCTION T size_##T(T x) { return x; }                                                \
    FUNCTION T stretch_##T(T x, T by) { return x * by; }                                  \
    FUNCTION T multiply_##T(T a, T b) { return a * b; }                                   \
    SCALED(T, T)

#define SCALED_COMPLEX(C, T)                                                              \
    FUNCTION T size_##C(C z) { return fmax(fabs(z.re), fabs(z.im)); }                     \
    FUNCTION C stretch_##C(C z, T by) { return make_##C(z.re * by, z.im * by); }          \
    SCALED(C, T)

#endif
