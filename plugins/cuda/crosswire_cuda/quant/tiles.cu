// Quantised weights times many tokens, on Hopper's tensor cores. Weights are decoded to 16 bits in
// registers, and multiplied from there with slabs of tokens, which pass through a ring. `tiles.py`
// defines the macros, and lays the slabs out. `decoding.py` writes what depends on the format.
//
// A tile is MULTIPLIERS / 2 rows by TOKENS tokens. The steps of all tiles, in turn, are cut into a
// run for each block. The run that starts a tile stores it, with the sums that later runs leave for
// it. They leave those before they wait for any, so that no wait is circular. Later runs belong to
// the blocks that the card starts earlier, so that none waits for a block that has yet to start:
// under an MPS limit, only some are resident at a time. With PARTS, each run is instead one of so
// many parts of a tile, and stores its own sums. UNITS is how many units each token has.

template <class T, int N> struct alignas(N < 4 ? 4 * N : 16) Pack {
    T at[N];
};

constexpr int SUMS = TOKENS / 2, BLOCKS = COLS / 32, STEPS = (COLS + 127) / 128;

typedef Pack<u32, 4> Slab[TOKENS][8];
typedef u32 Widened[4][4];  // Half a block of each of two rows, by quads.
typedef Pack<f32, 4> Part[SUMS / 4][MULTIPLIERS];
typedef u32 Packed[BLOCK_WORDS];

FUNCTION f32 gate(f32 by, f32 value) { return __fdividef(by, 1 + expf(-by)) * value; }

struct Slabs {
    Slab slots[SLOTS];
    Ring<SLOTS> ring;

    FUNCTION void fill(u32 turn, const Slab& from) {
        const u32 filled = address(ring.expect(turn, sizeof(Slab)));
        asm volatile(
            "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
            " [%0], [%1], %2, [%3];"
            :: "r"(address(slots + turn % SLOTS)), "l"(from), "n"(sizeof(Slab)), "r"(filled)
            : "memory");
    }
};

FUNCTION void widen(Widened& to, Packed (&from)[2], int half) {
    UNROLLED(r, 2) {
        u32 pairs[8];
        widen_half::widen_half(from[r], pairs, {half});
        UNROLLED(i, 8) to[i / 2][r + i % 2 * 2] = pairs[i];
    }
}

// Starts sums += weights times slab, and waits for the product before it.
FUNCTION void start_product(f32 (&sums)[SUMS], Widened& weights, const Slab& slab) {
    const Described tokens(slab);
    UNROLLED(q, 4) pin(weights[q]);
    open_products();
    UNROLLED(q, 4)
        asm volatile(PRODUCT
                     : EACH_SUM
                     : "r"(1), "r"(weights[q][0]), "r"(weights[q][1]), "r"(weights[q][2]),
                       "r"(weights[q][3]), "l"(tokens.after(32 * q)));
    close_products(), await_products<1>();
}

FUNCTION void await_earlier_kernels() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

FUNCTION void meet() { asm volatile("bar.sync 1, %0;" :: "n"(MULTIPLIERS) : "memory"); }

FUNCTION void leave(const f32 (&sums)[SUMS], Part& part, volatile u32* ready) {
    UNROLLED(i, SUMS / 4)
        part[i][threadIdx.x] = {{sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]}};
    meet();
    if (threadIdx.x == 0) __threadfence(), *ready = 1;
}

FUNCTION void collect(f32 (&sums)[SUMS], const Part& part, volatile u32* ready) {
    if (threadIdx.x == 0) {
        while (!*ready) {}
        *ready = 0, __threadfence();
    }
    meet();
    UNROLLED(i, SUMS / 4) {
        const Pack<f32, 4> four = part[i][threadIdx.x];
        UNROLLED(j, 4) sums[4 * i + j] += four.at[j];
    }
}

// A thread has two tokens of each eight, for two rows that are eight apart or a gate and its value.
FUNCTION void store(const f32 (&sums)[SUMS], const RESIDUAL* residual, Y* out, i64 first, i64 rows,
                    int tokens_left, int rows_left) {
    constexpr int AT_ONCE = SUMS < 32 ? SUMS : 32;
    const auto later = [](int i) { return i / 4 * 8 + i % 2; };
    UNROLLED(turn, SUMS / AT_ONCE) {
        // Or the compiler works out all the addresses at once, in registers that it lacks.
        asm volatile("" : "+l"(first), "+r"(tokens_left));
        const f32* own = sums + turn * AT_ONCE;
        const auto place = [&](int i) { return first + later(i) * rows + 4 * (i & 2); };
        const auto wanted = [&](int i) {
            return !(GATED && i & 2) && later(i) < tokens_left && 4 * (i & 2) < rows_left;
        };
        f32 results[AT_ONCE];
        UNROLLED(i, AT_ONCE) results[i] = GATED ? gate(own[i], own[i | 2]) : own[i];
        if (ADDED)
            UNROLLED(i, AT_ONCE) results[i] += wanted(i) ? (f32)residual[place(i)] : 0;
        UNROLLED(i, AT_ONCE) if (wanted(i)) out[place(i)] = results[i];
        first += later(AT_ONCE) * rows, tokens_left -= later(AT_ONCE);
    }
}

struct Sizes {
    i64 tokens, rows, work;
};

// With GATED, the weights have twice as many rows as the result: the gates, and what they scale.
extern "C" __global__ void __launch_bounds__(MULTIPLIERS + 128, 1) quant_tiles(
    const Slab* slabs, const Pack<f32, 2>* units, u32* words, const RESIDUAL* residual, Y* out,
    Part* parts, u32* ready, const Sizes sizes
) {
    const i64 tokens = sizes.tokens, rows = sizes.rows, work = sizes.work;
    extern __shared__ __align__(1024) Slabs shared[];
    auto& ring = shared->ring;
    const auto run_of = [=](i64 run) { return work * run / gridDim.x; };
    const u32 own_run = gridDim.x - 1 - blockIdx.x;
    const i64 first = run_of(own_run), last = run_of(own_run + 1);
    const u32 across = (tokens + TOKENS - 1) / TOKENS, turns = 2 * (last - first);
    const u32 first_slab = 2 * (first % (across * STEPS));
    const int t = threadIdx.x % 4;

    if (threadIdx.x == 0) ring.open(MULTIPLIERS / WARP);
    __syncthreads();
    asm volatile("griddepcontrol.launch_dependents;");
    // The last group of warps only fills the ring, and leaves its registers to the others.
    if (threadIdx.x >= MULTIPLIERS) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
        if (threadIdx.x > MULTIPLIERS) return;
        await_earlier_kernels();
#pragma unroll 1
        for (u32 turn = 0, slab = first_slab; turn < turns; turn++) {
            shared->fill(turn, slabs[slab]);
            slab = slab + 1 < 2 * across * STEPS ? slab + 1 : 0;
        }
        return;
    }
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(REGISTERS));

    u32 turn = 0;
    for (i64 at = first; at < last;) {
        const i64 tile = at / STEPS, token = tile % across * TOKENS + 2 * t;
        const i64 row = (tile / across * MULTIPLIERS + threadIdx.x / WARP * WARP >> 1 + GATED) +
                        threadIdx.x % WARP / 4;
        const int start = at % STEPS, stop = min((i64)STEPS, start + last - at);
        u32* const own[2] = {
            words + min(row, rows - 1) * ROW_WORDS,
            words + (GATED ? rows + min(row, rows - 1) : min(row + 8, rows - 1)) * ROW_WORDS,
        };
        const auto load = [&](Packed (&to)[AHEAD][2], int step) {
            UNROLLED(p, AHEAD) UNROLLED(r, 2)
                load_block::load_block(own[r], to[p][r], {min(4 * (step + p) + t, BLOCKS - 1)});
        };

        // A wait for one load is a wait for all, so new ones start just after it.
        f32 sums[SUMS] = {};
        Packed packed[AHEAD][2], following[AHEAD][2];
        load(following, start);
        await_earlier_kernels();
#pragma unroll 1
        for (int step = start; step < stop; step += AHEAD) {
            memcpy(packed, following, sizeof packed);
            if (step + AHEAD < stop) load(following, step + AHEAD);
            UNROLLED(p, AHEAD)
                if (p == 0 || step + p < stop) {
                    UNROLLED(half, 2) {
                        Widened weights;
                        widen(weights, packed[p], half);
                        start_product(sums, weights, shared->slots[ring.acquire(turn)]);
                        if (turn) ring.release(turn - 1);
                        turn++;
                    }
                }
        }
        await_products<0>(), pin(sums);
        at += stop - start;

        if (PARTS > 1) out += own_run % PARTS * tokens * rows;
        else if (start > 0) {
            leave(sums, parts[own_run], ready + own_run);
            continue;
        }
        if (PARTS == 1 && stop < STEPS)
            for (u32 other = own_run + 1; run_of(other) < (tile + 1) * STEPS; other++)
                collect(sums, parts[other], ready + other);

        if (UNITS) {
            const i64 line = tile % across * UNITS + (UNITS > 1 ? own_run % PARTS : 0);
            UNROLLED(i, SUMS / 4) {
                const Pack<f32, 2> both = units[line * (TOKENS / 2) + 4 * i + t];
                UNROLLED(j, 4) sums[4 * i + j] *= both.at[j % 2];
            }
        }
        const int tokens_left = min(tokens - token, (i64)TOKENS);
        store(sums, residual, out, token * rows + row, rows, tokens_left, min(rows - row, 9ll));
    }
}
