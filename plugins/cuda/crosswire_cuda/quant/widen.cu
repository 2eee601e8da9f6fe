// Turns rows of quantised weights into floats: those that indices name, or a run of them. A thread
// unpacks a block of 32, and its warp then stores them all in order.

#include "quant/quant.cuh"
#include "common/indices.cuh"

constexpr int PIECE = 16 / sizeof(T), PIECES = 32 / PIECE;

KERNEL __launch_bounds__(BLOCK) quant_widen(
#ifdef PICK
    const u32* words, const PICK* picks, Pack<T, PIECE>* out, Pack<i64, 2>* bad_index, i64 length,
#else
    const u32* words, Pack<T, PIECE>* out,
#endif
    const i64 count
) {
    __shared__ Pack<T, PIECE> weights[BLOCK][PIECES + 1];
    const i64 item = GROUP_ID * BLOCK + threadIdx.x;
    follow();
    i64 row = min(item / BLOCKS, count - 1);
#ifdef PICK
    row = picks[row];
    if (!resolve(row, length, bad_index)) row = 0;
#endif
    const Packed packed(words + row * ROW_WORDS, item % BLOCKS);
    UNROLLED(p, PIECES) {
        Pack<T, PIECE> piece;
        UNROLLED(i, PIECE) {
            const int c = p * PIECE + i, code = packed.codes(c / 4) >> c % 4 * 8 & 255;
            const f32 scale = packed.scale() * packed.factor(c / 16);
            piece.at[i] = STORE_T(scale * (code - ZERO) - packed.floor());
        }
        weights[threadIdx.x][p] = piece;
    }
    __syncwarp();
    const int lane = threadIdx.x % WARP;
    UNROLLED(p, PIECES)
        if (const int i = p * WARP + lane; item - lane + i / PIECES < count * BLOCKS)
            out[(item - lane) * PIECES + i] = weights[threadIdx.x - lane + i / PIECES][i % PIECES];
}
