// Nested loops, as loops.py packs them: from a row-major position to each operand's offset.

typedef INDEX Index;

// n / d for n >= 0, where d's reciprocal was rounded up to (1 + magic / 2^bits) / 2^shift.
FUNCTION i32 quotient(i32 n, i32 magic, i32 shift) { return (__umulhi(n, magic) + n) >> shift; }
FUNCTION i64 quotient(i64 n, i64 magic, i64 shift) { return (__umul64hi(n, magic) + n) >> shift; }

template <int LEVELS, int WALKERS> struct Loops {
    struct {
        Index length, magic, shift, stride[WALKERS];
    } loop[LEVELS];  // Innermost first.

    FUNCTION Index step(int operand) const { return loop[0].stride[operand]; }

    // The compiler shares the divisions among the operands.
    FUNCTION Index offset(int operand, Index position) const {
        Index sum = 0;
#pragma unroll
        for (int i = 0; i < LEVELS - 1; i++) {
            const Index outer = quotient(position, loop[i].magic, loop[i].shift);
            sum += (position - outer * loop[i].length) * loop[i].stride[operand];
            position = outer;
        }
        return sum + position * loop[LEVELS - 1].stride[operand];
    }
};

// The first `count` of N neighbours: in one access if they are all wanted, and aligned.
template <int N, class T> FUNCTION Pack<T, N> load_pack(const T* p, Index count = N) {
    if (N == 1 || (count >= N && is_aligned<N>(p))) return *(const Pack<T, N>*)p;
    Pack<T, N> pack;
#pragma unroll
    for (int i = 0; i < N; i++) pack.at[i] = p[i < count ? i : 0];
    return pack;
}

template <int N, class T> FUNCTION void store_pack(T* p, const Pack<T, N>& pack, Index count = N) {
    if (N == 1 || (count >= N && is_aligned<N>(p))) {
        *(Pack<T, N>*)p = pack;
        return;
    }
#pragma unroll
    for (int i = 0; i < N; i++)
        if (i < count) p[i] = pack.at[i];
}

#define UNROLLED(i, n) _Pragma("unroll") for (int i = 0; i < (n); i++)
