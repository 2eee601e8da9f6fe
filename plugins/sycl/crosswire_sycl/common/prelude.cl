// What every kernel starts with: short names, and the array API's special cases.

typedef char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef ulong u64;
typedef float f32;
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;

#define FUNCTION static inline __attribute__((always_inline))
#define KERNEL kernel void
#define GROUP_ID ((i64)get_group_id(0))

// The CPU runtime vectorises casts of half, but not vload_half: they are 7 times as fast.
#ifdef cl_khr_fp16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
FUNCTION f32 load_f16(u16 bits) { return (f32)as_half(bits); }
FUNCTION u16 store_f16(f32 x) { return as_ushort((half)x); }
#else
FUNCTION f32 load_f16(u16 bits) { return vload_half(0, (private half*)&bits); }

FUNCTION u16 store_f16(f32 x) {
    u16 bits;
    vstore_half_rte(x, 0, (private half*)&bits);
    return bits;
}
#endif

FUNCTION f32 load_bf16(u16 bits) { return as_float((u32)bits << 16); }

FUNCTION u16 store_bf16(f32 x) {
    u32 bits = as_uint(x);
    return x != x ? (u16)0x7fc0 : (u16)((bits + 0x7fffu + ((bits >> 16) & 1u)) >> 16);
}

#define NEXT_HALF(H)                                                                      \
    FUNCTION f32 nextafter_##H(f32 a, f32 b) {                                            \
        if (a != a || b != b) return a + b;                                               \
        if (a == b) return b;                                                             \
        if (a == 0) return load_##H((u16)(b > 0 ? 1 : 0x8001));                           \
        return load_##H((u16)(store_##H(a) + ((a < b) == (a > 0) ? 1 : -1)));             \
    }
NEXT_HALF(f16)
NEXT_HALF(bf16)

// Of two zeros, either may be the maximum or the minimum.
#define FLOATING(T)                                                                       \
    FUNCTION T maximum_##T(T a, T b) { return a > b || a != a ? a : b; }                  \
    FUNCTION T minimum_##T(T a, T b) { return a < b || a != a ? a : b; }                  \
    FUNCTION T sign_##T(T a) { return a > 0 ? (T)1 : a < 0 ? (T)-1 : a == 0 ? (T)0 : a; } \
    FUNCTION T remainder_##T(T a, T b) {                                                  \
        T r = fmod(a, b);                                                                 \
        return r == 0 ? copysign((T)0, b) : (r < 0) != (b < 0) ? r + b : r;               \
    }                                                                                     \
    /* From the exact remainder, as floor(1.0 / 0.1) is 10 where the answer is 9. */      \
    FUNCTION T floor_divide_##T(T a, T b) {                                               \
        if (b == 0) return a / b;                                                         \
        T r = fmod(a, b), q = (a - r) / b;                                                \
        if (r != 0 && (r < 0) != (b < 0)) q -= 1;                                         \
        if (q == 0) return copysign((T)0, a / b);                                         \
        T whole = floor(q);                                                               \
        return q - whole > (T)0.5f ? whole + 1 : whole;                                   \
    }                                                                                     \
    /* What a cast to an integer may be given. It has no branch, which would stop vectors. */ \
    FUNCTION T castable_##T(T a, T low, T high) {                                         \
        const T raised = a > low ? a : low, inside = raised < high ? raised : high;       \
        return a == a ? inside : 0;                                                       \
    }                                                                                     \
    /* A library's hypot may round the largest number up to infinity. */                  \
    FUNCTION T hypot_##T(T a, T b) {                                                      \
        T most = fmax(fabs(a), fabs(b));                                                  \
        return fmin(fabs(a), fabs(b)) < most * (T)0x1p-30f ? most : hypot(a, b);          \
    }                                                                                     \
    FUNCTION T logaddexp_##T(T a, T b) {                                                  \
        if (a == b) return a + log((T)2);                                                 \
        return (a > b ? a : b) + log1p(exp(-fabs(a - b)));                                \
    }
FLOATING(f32) FLOATING(f64)

#define COMPLEX(C, T)                                                                     \
    typedef struct __attribute__((aligned(2 * sizeof(T)))) { T re, im; } C;               \
    FUNCTION C make_##C(T re, T im) { C z = {re, im}; return z; }                         \
    FUNCTION C negative_##C(C a) { return make_##C(-a.re, -a.im); }                       \
    FUNCTION C conj_##C(C a) { return make_##C(a.re, -a.im); }                            \
    FUNCTION C round_##C(C a) { return make_##C(rint(a.re), rint(a.im)); }                \
    FUNCTION C shrink_##C(C a, T by) { return make_##C(a.re / by, a.im / by); }           \
    FUNCTION T abs_##C(C a) { return hypot_##T(a.re, a.im); }                             \
    FUNCTION C add_##C(C a, C b) { return make_##C(a.re + b.re, a.im + b.im); }           \
    FUNCTION C subtract_##C(C a, C b) { return make_##C(a.re - b.re, a.im - b.im); }      \
    FUNCTION C multiply_##C(C a, C b) {                                                   \
        return make_##C(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);            \
    }                                                                                     \
    /* Smith's method, in which no square overflows. */                                   \
    FUNCTION C divide_##C(C a, C b) {                                                     \
        if (b.re == 0 && b.im == 0) return shrink_##C(a, 0);                              \
        if (fabs(b.re) >= fabs(b.im)) {                                                   \
            T r = b.im / b.re;                                                            \
            return shrink_##C(make_##C(a.re + a.im * r, a.im - a.re * r), b.re + b.im * r); \
        }                                                                                 \
        T r = b.re / b.im;                                                                \
        return shrink_##C(make_##C(a.re * r + a.im, a.im * r - a.re), b.re * r + b.im);   \
    }                                                                                     \
    FUNCTION C sign_##C(C a) {                                                            \
        if (a.re != a.re || a.im != a.im) return make_##C(NAN, NAN);                      \
        if (!isinf(a.re) != !isinf(a.im))                                                 \
            return isinf(a.re) ? make_##C(sign_##T(a.re), 0) : make_##C(0, sign_##T(a.im)); \
        T most = fmax(fabs(a.re), fabs(a.im));                                            \
        if (most == 0) return make_##C(0, 0);                                             \
        a = shrink_##C(a, most);                                                          \
        return shrink_##C(a, hypot(a.re, a.im));                                          \
    }
COMPLEX(c64, f32) COMPLEX(c128, f64)

// Rounds to odd, so that rounding once more, to 16 bits, is as if rounded directly.
FUNCTION f32 narrow_f64(f64 x) {
    f32 near = (f32)x;
    if ((f64)near == x || x != x) return near;
    return as_float((as_uint(near) - (fabs((f64)near) > fabs(x) ? 1u : 0u)) | 1u);
}

// U is unsigned and at least as wide as an int, so that arithmetic in it wraps.
#define INTEGER(T, U)                                                                     \
    FUNCTION T maximum_##T(T a, T b) { return a > b ? a : b; }                            \
    FUNCTION T minimum_##T(T a, T b) { return a < b ? a : b; }                            \
    FUNCTION T shift_left_##T(T a, T b) { return (U)b < 8 * sizeof(T) ? (T)((U)a << b) : (T)0; } \
    FUNCTION T power_##T(T a, T b) {                                                      \
        U result = 1, base = (U)a;                                                        \
        for (U left = (U)b; left; left >>= 1, base *= base)                               \
            if (left & 1) result *= base;                                                 \
        return (T)result;                                                                 \
    }

#define UNSIGNED(T, U)                                                                    \
    INTEGER(T, U)                                                                         \
    FUNCTION T sign_##T(T a) { return a != 0; }                                           \
    FUNCTION T pow_##T(T a, T b) { return power_##T(a, b); }                              \
    FUNCTION T floor_divide_##T(T a, T b) { return b ? a / b : 0; }                       \
    FUNCTION T remainder_##T(T a, T b) { return b ? a % b : 0; }                          \
    FUNCTION T shift_right_##T(T a, T b) { return b < 8 * sizeof(T) ? a >> b : 0; }

#define SIGNED(T, U)                                                                      \
    INTEGER(T, U)                                                                         \
    FUNCTION T sign_##T(T a) { return (a > 0) - (a < 0); }                                \
    FUNCTION T pow_##T(T a, T b) { return b < 0 && a != 1 && a != -1 ? 0 : power_##T(a, b); } \
    FUNCTION T floor_divide_##T(T a, T b) {                                               \
        if (b == 0 || b == -1) return b ? (T)(0 - (U)a) : 0;                              \
        return a / b - (a % b != 0 && (a < 0) != (b < 0));                                \
    }                                                                                     \
    FUNCTION T remainder_##T(T a, T b) {                                                  \
        T r = b == 0 || b == -1 ? 0 : a % b;                                              \
        return r != 0 && (r < 0) != (b < 0) ? r + b : r;                                  \
    }                                                                                     \
    FUNCTION T shift_right_##T(T a, T b) { return (U)b < 8 * sizeof(T) ? a >> b : -(a < 0); }

UNSIGNED(u8, u32) UNSIGNED(u16, u32) UNSIGNED(u32, u32) UNSIGNED(u64, u64)
SIGNED(i8, u32) SIGNED(i16, u32) SIGNED(i32, u32) SIGNED(i64, u64)
