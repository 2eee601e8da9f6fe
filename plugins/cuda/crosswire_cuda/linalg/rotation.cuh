// The rotation of one-sided Jacobi, which makes two columns orthogonal.

constexpr int MOST_SWEEPS = 30;
constexpr T ORTHOGONAL = sizeof(T) == 4 ? 0x1p-22 : 0x1p-51;

// From the columns' squared lengths and their product. False if there is nothing to turn.
FUNCTION bool rotation(T left, T right, T dot, T& cosine, T& tangent) {
    if (!(fabs(dot) > ORTHOGONAL * sqrt(left) * sqrt(right))) return false;
    const T ratio = (right - left) / (2 * dot);
    tangent = copysign((T)1, ratio) / (fabs(ratio) + sqrt(1 + ratio * ratio));
    cosine = 1 / sqrt(1 + tangent * tangent);
    return tangent != 0;
}
