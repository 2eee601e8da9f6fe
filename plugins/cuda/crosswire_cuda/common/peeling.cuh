// Packs of N elements in a row that may start anywhere. They start at an aligned element, and
// leave at least MARGIN loose elements on either side. With N = 1 there are none.

template <int N, int MARGIN = 0> struct Peeled {
    static constexpr int MOST_LOOSE = 2 * (N - 1 + MARGIN);
    Index head, body;

    // The body's length is the same for every row, as loops.py's `peeled` gives it.
    template <class T> FUNCTION Peeled(const T* row, Index length)
        : head(MARGIN + (0 - (u32)(u64)row / (u32)sizeof(T) - MARGIN) % N),
          body((length - (N - 1) - 2 * MARGIN) & -N) {}

    // The place in the row of a loose element.
    FUNCTION Index loose(Index number) const { return number < head ? number : number + body; }
};

// An unaligned pack, cut out of the two aligned ones that it overlaps. They must lie in the row.
template <int N, class T> FUNCTION Pack<u32, sizeof(T) * N / 4> load_shifted(const T* p) {
    constexpr int WORDS = sizeof(T) * N / 4;
    typedef Pack<u32, WORDS> Words;
    const u32 skew = (u64)p % sizeof(Words);
    const Words* const first = (const Words*)((const char*)p - skew);
    const Words both[2] = {first[0], first[1]};
    u32 words[2 * WORDS];
    memcpy(words, both, sizeof(words));
#pragma unroll
    for (int by = WORDS / 2; by > 0; by /= 2)
        UNROLLED(i, WORDS + by) words[i] = skew & 4 * by ? words[i + by] : words[i];
    Words pack;
    UNROLLED(i, WORDS) {
        pack.at[i] = sizeof(T) < 4 ? __funnelshift_r(words[i], words[i + 1], 8 * skew) : words[i];
    }
    return pack;
}
