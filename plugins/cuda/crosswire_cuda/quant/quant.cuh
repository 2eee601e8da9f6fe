// Quantised weights, as crosswire.plugin.quant lays them out.

#include "common/loops.cuh"

constexpr int LOW_BITS = BITS == 8 ? 8 : 4, HIGH_BITS = BITS - LOW_BITS;
constexpr int BLOCKS = COLS / 32;
constexpr u32 EACH_BYTE = 0x01010101;

// A block of 32 weights, each of which is scale() * factor(half) * (code - ZERO) - floor().
// Making one only starts its loads.
struct Packed {
    typedef Pack<u32, HIGH_BITS ? HIGH_BITS : 1> High;
    Pack<u32, LOW_BITS> low;
    High high;
    u32 halves, bytes;

    Packed() = default;
    FUNCTION Packed(const u32* row, u32 block) {
        const u32 span = block / (SPAN / 32);
        low = ((const Pack<u32, LOW_BITS>*)row)[block];
        if (HIGH_BITS) high = ((const High*)(row + HIGH))[block];
        halves = OFFSETS ? row[SCALES + span] : ((const u16*)(row + SCALES))[span];
        if (SPAN > 32) bytes = ((const u16*)(row + FACTORS))[block];
    }

    template <int N> static FUNCTION u32 part(const Pack<u32, N>& words, int quad) {
        return words.at[quad % N] >> N * (quad / N) & EACH_BYTE * ((1 << N) - 1);
    }
    FUNCTION u32 codes(int quad) const {
        return HIGH_BITS ? part(low, quad) | part(high, quad) << 4 : part(low, quad);
    }
    FUNCTION f32 scale() const { return load_f16(halves) * (OFFSETS ? (u8)bytes : 1); }
    FUNCTION f32 floor() const { return OFFSETS ? load_f16(halves >> 16) * (u8)(bytes >> 8) : 0; }
    FUNCTION i32 factor(int half) const {
        return SPAN > 32 && !OFFSETS ? (i8)(bytes >> 8 * half) : 1;
    }
};

FUNCTION f32 gate(f32 by, f32 value) { return RATIO(by, 1 + expf(-by)) * value; }
