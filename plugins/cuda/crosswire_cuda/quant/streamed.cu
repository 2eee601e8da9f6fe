// Quantised weights times a few tokens, at the speed of memory. A block streams its share of the
// rows through a ring, which its last warp starts to fill before the kernel in front has ended.
// A thread keeps OWN blocks of 32 activations in registers, as int8. A team of LANES threads covers
// a row, and the teams take turns of ROWS rows.

#include "quant/quant.cuh"
#include "quant/ring.cuh"
#include "common/staging.cuh"

constexpr int BLOCK = TEAMS * LANES + WARP, WARPS = LANES / WARP;

// What goes with a block's int8 activations: their scale, and the sum of each half.
struct alignas(8) Summary {
    f32 scale;
    i16 sums[2];
};

struct Shared {
    Ring<ROWS * ROW_WORDS, true> ring;
    Pack<i32, 4> quads[2][BLOCKS];
    Summary summaries[BLOCKS];
    f32 squares[TOKENS][BLOCK / WARP];
};

// A row's sums, from each warp of a team.
typedef f32 Partials[TOKENS][WARPS];

struct Activations {
    Pack<i32, 4> quads[2] = {};
    Summary summary = {};
};

// Adds the products of four unsigned bytes with four signed ones.
FUNCTION i32 dot(u32 codes, i32 quad, i32 sum) {
#if __CUDA_ARCH__ >= 610
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(codes), "r"(quad));
#else
    UNROLLED(i, 4) sum += (i32)(u8)(codes >> 8 * i) * (i8)(quad >> 8 * i);
#endif
    return sum;
}

// Eight elements for each of N turns of the block. Those past the end repeat the last eight.
template <int N, class T> FUNCTION void load_eights(Pack<T, 8> (&to)[N], const T* from, int turn) {
    const auto own = [=](int t) { return 8 * min((turn + t) * BLOCK + LOCAL_ID, COLS / 8 - 1); };
    if (is_aligned<8>(from)) UNROLLED(t, N) to[t] = *(const Pack<T, 8>*)(from + own(t));
    else UNROLLED(t, N) UNROLLED(i, 8) to[t].at[i] = from[own(t) + i];
}

// The whole block rounds one token, four threads to each 32 columns. Of a norm, only the weights
// apply here: the root mean square divides the results. Gives the thread's sum of squares.
FUNCTION f32 round_token(const X* x, const NORM* norm, Shared& shared) {
    constexpr int TURNS = (COLS / 8 + BLOCK - 1) / BLOCK, MOST = (TOKENS == 1 ? 8 : 4) >> NORMED;
    constexpr int AT_ONCE = TURNS < MOST ? TURNS : MOST;
    constexpr f32 LEAST_INVERTIBLE = 0x1p-126f;
    f32 squares = 0;
    for (int turn = 0; turn < TURNS; turn += AT_ONCE) {
        Pack<X, 8> given[AT_ONCE];
        Pack<NORM, 8> weights[AT_ONCE];
        load_eights(given, x, turn);
        if (NORMED) load_eights(weights, norm, turn);
        UNROLLED(t, AT_ONCE) {
            const int item = (turn + t) * BLOCK + threadIdx.x;
            const int block = item / 4, half = item % 4 / 2;
            f32 values[8];
            UNROLLED(i, 8) {
                values[i] = LOAD_X(given[t].at[i]);
                if (block < BLOCKS) squares += values[i] * values[i];
                if (NORMED) values[i] *= LOAD_NORM(weights[t].at[i]);
            }
            // As integers, magnitudes keep their order, and NaN is the greatest.
            u32 top = 0;
            UNROLLED(i, 8) top = max(top, bits_of_f32(values[i]) & 0x7fffffff);
            UNROLLED(i, 2) top = max(top, __shfl_xor_sync(ALL_LANES, top, 1 << i));
            const f32 scale = maximum_f32(f32_of_bits(top) * (1.0f / 127), LEAST_INVERTIBLE);
            const f32 inverse = RATIO(1.0f, scale);
            Pack<i32, 2> quads;
            i32 sum = 0;
            UNROLLED(q, 2) {
                // Adding 1.5 * 2^23 leaves the nearest integer in a float's low bits.
                u32 bytes[4];
                UNROLLED(i, 4) bytes[i] = bits_of_f32(fmaf(values[4 * q + i], inverse, 0x1.8p23f));
                const u32 low = __byte_perm(bytes[0], bytes[1], 0x40);
                const u32 high = __byte_perm(bytes[2], bytes[3], 0x40);
                quads.at[q] = __byte_perm(low, high, 0x5410);
                sum = dot(EACH_BYTE, quads.at[q], sum);
            }
            sum += __shfl_xor_sync(ALL_LANES, sum, 1);
            if (block >= BLOCKS) continue;
            ((Pack<i32, 2>*)&shared.quads[half][block])[item % 2] = quads;
            shared.summaries[block].scale = scale, shared.summaries[block].sums[half] = sum;
        }
    }
    return squares;
}

// One block of a row, times that block of a token.
FUNCTION f32 product(const u32* row, u32 block, const Activations& x) {
    const Packed packed(row, block);
    i32 sums[2] = {-ZERO * x.summary.sums[0], -ZERO * x.summary.sums[1]};
    if constexpr (BITS == 4) {
        // The upper codes stay where they are, and their sum is shifted instead.
        i32 upper = 0;
        UNROLLED(q, 4) {
            sums[0] = dot(packed.low.at[q] & 0x0f0f0f0f, x.quads[0].at[q], sums[0]);
            upper = dot(packed.low.at[q] & 0xf0f0f0f0, x.quads[1].at[q], upper);
        }
        sums[1] += upper >> 4;
    } else {
        UNROLLED(q, 8) sums[q / 4] = dot(packed.codes(q), x.quads[q / 4].at[q % 4], sums[q / 4]);
    }
    f32 total = packed.scale() * (sums[0] * packed.factor(0) + sums[1] * packed.factor(1));
    if (OFFSETS) total -= packed.floor() * (x.summary.sums[0] + x.summary.sums[1]);
    return total * x.summary.scale;
}

// Sums N values over a warp, halving their number at each exchange. Lane l gets value l * N / 32.
template <int N, int GAP = WARP / 2> FUNCTION f32 sum_over_warp(f32* values) {
    if constexpr (GAP == 0) {
        return values[0];
    } else if constexpr (N == 1) {
        values[0] += __shfl_xor_sync(ALL_LANES, values[0], GAP);
        return sum_over_warp<1, GAP / 2>(values);
    } else {
        const bool upper = threadIdx.x & GAP;
        UNROLLED(i, N / 2) {
            const f32 a = values[i], b = values[i + N / 2];
            values[i] = (upper ? b : a) + __shfl_xor_sync(ALL_LANES, upper ? a : b, GAP);
        }
        return sum_over_warp<N / 2, GAP / 2>(values);
    }
}

// With GATED, the weights have twice as many rows as the result: the gates, and what they scale.
KERNEL __launch_bounds__(BLOCK, 1) quant_streamed(
    const X* x, const u32* words, const NORM* norm, const RESIDUAL* residual, Y* out,
    const i64 tokens, const i64 rows, const i32 share, const i32 longer, const f32 eps
) {
    extern __shared__ __align__(128) Shared room[];
    Shared& shared = room[0];
    Partials* const partials = (Partials*)(room + 1);
    const u32 team = threadIdx.x / LANES, lane = threadIdx.x % LANES;
    const i64 first_row = GROUP_ID * share + min((i32)blockIdx.x, longer);
    const i64 first_token = (i64)blockIdx.y * TOKENS;
    const int count = share + (blockIdx.x < longer);
    const u32 turns = (count + ROWS - 1) / ROWS << GATED;
    const auto source = [&](u32 turn) {
        return words + (first_row + (turn & GATED) * rows + (turn >> GATED) * ROWS) * ROW_WORDS;
    };
    const auto height = [&](u32 turn) { return min(count - (int)(turn >> GATED) * ROWS, ROWS); };
    const auto fill = [&](u32 turn) {
        shared.ring.fill(turn, source(turn), height(turn) * ROW_WORDS);
    };

    // First of all, or these few bytes would queue behind every block's ring.
    constexpr int SECTOR = SECTOR_BYTES / sizeof(NORM);
    if (NORMED)
        for (int c = threadIdx.x * SECTOR; c < COLS; c += BLOCK * SECTOR) prefetch(norm + c);
    const bool filler = threadIdx.x == TEAMS * LANES;
    if (filler) {
        shared.ring.open(WARPS);
        for (u32 turn = 0; turn < min(turns, SLOTS); turn++) fill(turn);
    }
    follow();

    const auto place = [&](int t, int row) {
        return min(first_token + t, tokens - 1) * rows + first_row + row;
    };
    const f32 early =
        ADDED && threadIdx.x < count ? LOAD_RESIDUAL(residual[place(0, threadIdx.x)]) : 0;
    Activations own[TOKENS][OWN];
    UNROLLED(t, TOKENS) {
        if (t) __syncthreads();
        f32 squares = round_token(x + min(first_token + t, tokens - 1) * COLS, norm, shared);
        __syncthreads();
        UNROLLED(j, OWN) if (const u32 block = j * LANES + lane; block < BLOCKS)
            own[t][j] = {{shared.quads[0][block], shared.quads[1][block]}, shared.summaries[block]};
        if (NORMED) shared.squares[t][threadIdx.x / WARP] = sum_over_warp<1>(&squares);
    }

    if (filler) for (u32 turn = SLOTS; turn < turns; turn++) fill(turn);
    if (team < TEAMS) for (u32 turn = team; turn < turns; turn += TEAMS) {
        f32 sums[TOKENS * ROWS] = {};
        shared.ring.acquire(turn);
        UNROLLED(j, OWN) if (const u32 block = j * LANES + lane; block < BLOCKS) UNROLLED(r, ROWS) {
            const u32* original = source(turn) + min(r, height(turn) - 1) * ROW_WORDS;
            const u32* row = shared.ring.read(turn, r * ROW_WORDS, original);
            UNROLLED(t, TOKENS) sums[r * TOKENS + t] += product(row, block, own[t][j]);
        }
        shared.ring.release(turn);
        const u32 i = lane % WARP / (WARP / (TOKENS * ROWS));
        partials[turn * ROWS + i / TOKENS][i % TOKENS][lane / WARP] =
            sum_over_warp<TOKENS * ROWS>(sums);
    }
    __syncthreads();

    UNROLLED(t, TOKENS) if (first_token + t < tokens) {
#pragma unroll 1
        for (int row = threadIdx.x; row < count; row += BLOCK) {
            f32 squares = 0, sums[2] = {};
            UNROLLED(w, BLOCK / WARP) squares += shared.squares[t][w];
            UNROLLED(i, 1 + GATED) {
                UNROLLED(w, WARPS)
                    sums[i] += partials[((row / ROWS << GATED) + i) * ROWS + row % ROWS][t][w];
                if (NORMED) sums[i] *= rsqrtf(squares / COLS + eps);
            }
            f32 result = GATED ? gate(sums[0], sums[1]) : sums[0];
            if (ADDED)
                result += t == 0 && row < BLOCK ? early : LOAD_RESIDUAL(residual[place(t, row)]);
            out[place(t, row)] = STORE_Y(result);
        }
    }
}
