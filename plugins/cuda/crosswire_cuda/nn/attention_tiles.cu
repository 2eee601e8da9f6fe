// Attention on tensor cores, for many rows of float16 or bfloat16. A warp holds 16 rows and their
// running softmaxes in registers, while tiles of KEYS keys and values pass through shared memory.

#include "nn/attention.cuh"
#include "common/tensor_cores.cuh"

constexpr int PITCH = WIDTH + 8;  // So that eight rows lie in different banks.
typedef u16 Tile[KEYS][PITCH];

// Four matrices of 8 by 8, of which each lane names one row.
#define LOAD_MATRICES(how, to, row)                                                  \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                \
                 : "r"((u32)__cvta_generic_to_shared(row)) : "memory")

FUNCTION void stage_tile(Tile& tile, const u16* from, Index stride, Index first, Index end) {
    UNROLLED(turn, KEYS * WIDTH / 8 / BLOCK) {
        const int i = turn * BLOCK + threadIdx.x, key = i / (WIDTH / 8), c = i % (WIDTH / 8) * 8;
        const bool wanted = first + key < end;
        stage(&tile[key][c], from + (wanted ? first + key : 0) * stride + c, wanted);
    }
}

KERNEL __launch_bounds__(BLOCK) attention_tiles(
    const u16* q, const u16* k, const u16* v, const i32* lengths, const MASK* mask, u16* out,
    void*, u32*, const f32 scale, const Sizes n, const Heads heads
) {
    extern __shared__ __align__(16) Tile tiles[];  // Keys and values, for two turns.
    Head head(q, k, v, mask, lengths, scale, n, heads);
    const int lane = threadIdx.x % WARP, c = lane % 4 * 2;
    const Index first = head.tile * ROWS, row = first + threadIdx.x / WARP * 16 + lane / 4;
    follow();
    head.read_length();
    const Index end = head.end(first + ROWS - 1), seen_by_all = head.end(first);
    const auto fetch = [&](Index key, int turn) {
        stage_tile(tiles[2 * turn], head.k, n.k_key, key, end);
        stage_tile(tiles[2 * turn + 1], head.v, n.v_key, key, end);
        end_batch();
    };
    if (end > 0) fetch(0, 0);

    u32 queries[WIDTH / 16][4];
    UNROLLED(d, WIDTH / 16) UNROLLED(i, 4)
        queries[d][i] = *(const u32*)(head.query(row + i % 2 * 8) + d * 16 + i / 2 * 8 + c);
    f32 sums[WIDTH / 8][4] = {}, tops[2] = {-INFINITY, -INFINITY}, weights[2] = {};

    for (Index key = 0, turn = 0; key < end; key += KEYS, turn ^= 1) {
        await_all_but<0>();
        __syncthreads();
        if (key + KEYS < end) fetch(key + KEYS, turn ^ 1);
        const Tile &keys = tiles[2 * turn], &values = tiles[2 * turn + 1];

        f32 scores[KEYS / 8][4] = {};
        u32 b[4];
        UNROLLED(d, WIDTH / 16) UNROLLED(j, KEYS / 16) {
            LOAD_MATRICES("", b, &keys[j * 16 + lane / 16 * 8 + lane % 8][d * 16 + (lane & 8)]);
            multiply(scores[2 * j], queries[d], b[0], b[1]);
            multiply(scores[2 * j + 1], queries[d], b[2], b[3]);
        }
        if (HAS_MASK || key + KEYS > seen_by_all) {
            UNROLLED(j, KEYS / 8) UNROLLED(i, 4)
                scores[j][i] = head.score(scores[j][i], row + i / 2 * 8, key + j * 8 + c + i % 2);
        } else {
            UNROLLED(j, KEYS / 8) UNROLLED(i, 4) scores[j][i] *= scale;
        }

        UNROLLED(h, 2) {
            f32 top = tops[h];
            UNROLLED(j, KEYS / 8) top = fmax(top, fmax(scores[j][2 * h], scores[j][2 * h + 1]));
            UNROLLED(i, 2) top = fmax(top, __shfl_xor_sync(ALL_LANES, top, 1 << i));
            const f32 by = exponential(tops[h] - origin(top));
            tops[h] = top, weights[h] *= by;
            UNROLLED(d, WIDTH / 8) UNROLLED(i, 2) sums[d][2 * h + i] *= by;
            UNROLLED(j, KEYS / 8) UNROLLED(i, 2) {
                f32& score = scores[j][2 * h + i];
                score = exponential(score - origin(top));
                weights[h] += score;
            }
        }

        UNROLLED(j, KEYS / 16) {
            u32 a[4];
            UNROLLED(i, 4) {
                const f32* two = scores[2 * j + i / 2] + i % 2 * 2;
                a[i] = pair(two[0], two[1]);
            }
            UNROLLED(d, WIDTH / 16) {
                LOAD_MATRICES(".trans", b, &values[j * 16 + lane % 16][d * 16 + lane / 16 * 8]);
                multiply(sums[2 * d], a, b[0], b[1]);
                multiply(sums[2 * d + 1], a, b[2], b[3]);
            }
        }
    }

    UNROLLED(h, 2) {
        UNROLLED(i, 2) weights[h] += __shfl_xor_sync(ALL_LANES, weights[h], 1 << i);
        const f32 by = weights[h] == 0 ? 0 : 1 / weights[h];
        if (row + h * 8 < head.rows) UNROLLED(d, WIDTH / 8)
            *(u32*)(out + head.place(row + h * 8) + d * 8 + c) =
                pair(sums[d][2 * h] * by, sums[d][2 * h + 1] * by);
    }
}
