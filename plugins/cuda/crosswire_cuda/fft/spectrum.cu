// Copies the half spectra of real signals, scaled, and without the part that they cannot have.
// A spectrum is dense, `tall` by `wide` rows of `length` / 2 + 1. In the first column, and the last
// for an even length, each element must be the conjugate of its mirror image.

KERNEL __launch_bounds__(BLOCK) spectrum(
    const C* x, C* out, const T scale, const u32 size, const u32 tall, const u32 wide,
    const u32 length
) {
    const u32 first = blockIdx.x * (BLOCK * BATCH) + threadIdx.x, columns = length / 2 + 1;
    C held[BATCH];
    follow();
#define EACH_ELEMENT \
    _Pragma("unroll") for (int b = 0; b < BATCH; b++) \
        if (const u32 at = first + b * BLOCK; at < size)
    EACH_ELEMENT held[b] = x[at];
    EACH_ELEMENT {
        const u32 row = at / columns, column = at % columns;
        C z = held[b];
        if (column == 0 || 2 * column == length) {
            const u32 i = row / wide % tall, j = row % wide;
            const u32 mirror = row - (i * wide + j) + (tall - i) % tall * wide + (wide - j) % wide;
            const C other = x[mirror * columns + column];
            z = {z.re / 2 + other.re / 2, mirror == row ? 0 : z.im / 2 - other.im / 2};
        }
        out[at] = {z.re * scale, z.im * scale};
    }
}
