// The rotation of one-sided Jacobi, which makes two columns orthogonal.

constexpr int MOST_SWEEPS = 30;
constexpr T ORTHOGONAL = sizeof(T) == 4 ? 0x1p-22 : 0x1p-51;

struct Rotation {
    T sine, half;  // `half` is the tangent of half the angle.
    bool turns;

    // From the columns' squared lengths and their product. The angle need not be exact, as the
    // next sweep mends it, so quick arithmetic finds it. An overflow gives NaN, and no turn.
    FUNCTION Rotation(T left, T right, T dot) {
        const T ratio = RATIO(right - left, 2 * dot), square = 1 + ratio * ratio;
        const T tangent = RATIO(copysign((T)1, ratio), fabs(ratio) + square * rsqrt(square));
        const T cosine = rsqrt(1 + tangent * tangent);
        half = RATIO(cosine * tangent, 1 + cosine);
        sine = 2 * half / (1 + half * half);
        turns = fabs(dot) * rsqrt(left) * rsqrt(right) > ORTHOGONAL && fabs(sine) > 0;
    }

    // As corrections, since a cosine that rounds to 1 would lengthen the columns each time.
    FUNCTION void operator()(T& p, T& q) const {
        const T first = p, second = q;
        p = first - sine * (second + half * first);
        q = second + sine * (first - half * second);
    }
};
