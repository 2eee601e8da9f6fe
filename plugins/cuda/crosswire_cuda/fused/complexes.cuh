// The transcendental functions of complex numbers, under the names that the core's programs call.
// They are CuPy's, but for the special cases and the small arguments that those get wrong.

template <class R> FUNCTION complex<R> logarithm(complex<R> z, R base = 0) {
    const R re = z.real(), im = z.imag();
    if ((isinf(re) || isinf(im)) && (isnan(re) || isnan(im))) return {INFINITY, NAN};
    return base ? log(z) / log(base) : log(z);
}

template <class R> FUNCTION complex<R> logarithm_near_one(complex<R> z) {
    const R re = z.real(), im = z.imag();
    if (!(fabs(re) + fabs(im) < R(0.5))) return logarithm(z + R(1));
    return {log1p(re * (2 + re) + im * im) / 2, atan2(im, 1 + re)};
}

template <class R> FUNCTION complex<R> exponential_less_one(complex<R> z) {
    const R re = z.real(), im = z.imag();
    if (!(fabs(re) + fabs(im) < 1)) return exp(z) - R(1);
    const R half = sin(im / 2);
    // Adding 0 turns a real part of -0 into the +0 that the standard wants.
    return {expm1(re) * cos(im) - 2 * half * half + R(0), exp(re) * sin(im)};
}

template <class R> FUNCTION complex<R> hyperbolic_tangent(complex<R> z) {
    const R re = z.real(), im = z.imag();
    if (isinf(re)) return {copysign(R(1), re), copysign(R(0), im)};
    return re == 0 && !isfinite(im) ? complex<R>(re, NAN) : tanh(z);
}

template <class R> FUNCTION complex<R> area_cosine(complex<R> z) {
    return z.real() == 0 && isnan(z.imag()) ? complex<R>(NAN, 1.5707963267948966) : acosh(z);
}

// As in NumPy, small whole exponents multiply, so that the square of i is -1 exactly.
constexpr int MOST_FACTORS = 100;

#define POWER(C, R)                                                                          \
    FUNCTION C pow_##C(C a, C b) {                                                           \
        if (b.re == 0 && b.im == 0) return make_##C(1, 0);                                   \
        if (a.re == 0 && a.im == 0) return b.re > 0 ? make_##C(0, 0) : make_##C(NAN, NAN);   \
        if (b.im != 0 || b.re != rint(b.re) || fabs(b.re) >= MOST_FACTORS) {                 \
            const complex<R> y = pow(complex<R>(a.re, a.im), complex<R>(b.re, b.im));        \
            return make_##C(y.real(), y.imag());                                             \
        }                                                                                    \
        int left = fabs(b.re);                                                               \
        for (; left % 2 == 0; left /= 2) a = multiply_##C(a, a);                             \
        C product = a;                                                                       \
        while (left /= 2) {                                                                  \
            a = multiply_##C(a, a);                                                          \
            if (left % 2) product = multiply_##C(product, a);                                \
        }                                                                                    \
        return b.re < 0 ? divide_##C(make_##C(1, 0), product) : product;                     \
    }
POWER(c64, f32)
POWER(c128, f64)

#define UNARY_OF(C, Real, name, value)                                                       \
    FUNCTION C name##_##C(C given) {                                                         \
        typedef Real R;                                                                      \
        const complex<R> z(given.re, given.im), y = value;                                   \
        return make_##C(y.real(), y.imag());                                                 \
    }
#define UNARY(name, value) UNARY_OF(c64, f32, name, value) UNARY_OF(c128, f64, name, value)
#define AS_IT_IS(name) UNARY(name, name(z))

UNARY(log, logarithm(z))
UNARY(log2, logarithm(z, R(2)))
UNARY(log10, logarithm(z, R(10)))
UNARY(log1p, logarithm_near_one(z))
UNARY(expm1, exponential_less_one(z))
UNARY(tanh, hyperbolic_tangent(z))
UNARY(acosh, area_cosine(z))
AS_IT_IS(exp) AS_IT_IS(sqrt) AS_IT_IS(sin) AS_IT_IS(cos) AS_IT_IS(tan) AS_IT_IS(sinh)
AS_IT_IS(cosh) AS_IT_IS(asin) AS_IT_IS(acos) AS_IT_IS(atan) AS_IT_IS(asinh) AS_IT_IS(atanh)
