// Products of 16-bit floats on Hopper's tensor cores, with any epilogue. `pipeline.py` defines the
// macros and `store_tile`. A row of the left operand is a matrix's, or the window around one
// position of an image whose channels come last, which the copy engine gathers tap by tap.
//
// A block takes tiles of 64 * PAIRS rows by COLUMNS in turn, and its groups of warps have three
// jobs. The warps of the last take turns to fill a ring with steps of 64 terms. The first of a pair
// multiplies 64 of the rows, and leaves the rounded sums in shared memory. The second applies the
// epilogue and stores them, while the next tile is multiplied.
//
// With SHARES > 1, a cluster of so many blocks has one tile. Each takes a share of the steps, and
// then adds up and stores a share of the rows.

constexpr int ROWS = 64, STEP = 64, LINE = 2 * STEP, SUMS = COLUMNS / 2, WARPS = GROUP / WARP;
constexpr int PANELS = (COLUMNS + 63) / 64, RIGHT_LINES = ALONG_INNER ? COLUMNS : PANELS * STEP;
constexpr int OWN_WARPS = WARPS / SHARES, FILLERS = SLOTS < WARPS ? SLOTS : WARPS;

struct Slot {
    char left[PAIRS][ROWS * LINE], right[RIGHT_LINES * LINE];
};

struct Shared {
    Slot slots[SLOTS];
    u16 staged[PAIRS][ROWS / SHARES][PITCH];
#if SHARES > 1
    float4 parts[SHARES - 1][OWN_WARPS][SUMS / 4][WARP];
#endif
    Ring<SLOTS> ring;
    Ring<1> arrival;
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

struct Axis {
    int outputs, taps, stride, dilation, before;
};

struct AnyPointer {
    void* to;
    template <class T> FUNCTION operator T*() const { return (T*)to; }
};

struct Arguments {
    TensorMap left, right;
    int columns, across, tiles, steps, steps_of_tap, is_window;
    Axis y, x;
    const u16* bias;
    AnyPointer pointers[POINTERS];
    Numbers numbers;
};
static_assert(sizeof(Arguments) == ARGUMENT_BYTES);

#define COPY "cp.async.bulk.tensor."
#define COMPLETING ".shared::cluster.global.mbarrier::complete_tx::bytes"

FUNCTION void copy(void* to, const TensorMap& map, u32 filled, int x, int y, int z) {
    asm volatile(COPY "3d" COMPLETING " [%0], [%1, {%3, %4, %5}], [%2];"
                 :: "r"(address(to)), "l"(&map), "r"(filled), "r"(x), "r"(y), "r"(z) : "memory");
}

FUNCTION void prefetch(const TensorMap& map, int x, int y, int z) {
    asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];"
                 :: "l"(&map), "r"(x), "r"(y), "r"(z));
}

// One tap of the windows that follow the one at (x, y), on through rows and images.
FUNCTION void gather(void* to, const TensorMap& map, u32 filled, int channel, int x, int y,
                     int image, u16 tap_x, u16 tap_y) {
    asm volatile(COPY "4d.im2col" COMPLETING " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};"
                 :: "r"(address(to)), "l"(&map), "r"(filled), "r"(channel), "r"(x), "r"(y),
                    "r"(image), "h"(tap_x), "h"(tap_y) : "memory");
}

// Calls visit(bytes into the slot, x, y, z) for each copy of one step of the right operand.
template <class Visit> FUNCTION void each_panel(int column, int tap, int term, Visit visit) {
    if (ALONG_INNER) visit(0, term, tap, column);
    else UNROLLED(p, PANELS) visit(p * STEP * LINE, column + 64 * p, 0, term);
}

// True for one thread of a warp.
FUNCTION bool is_elected() {
    u32 elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
                 : "=r"(elected));
    return elected;
}

FUNCTION void await_earlier_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

// Barriers between the two groups of a pair. `store_tile` waits at the first.
FUNCTION int staged_barrier() { return 1 + threadIdx.x / GROUP % PAIRS; }
FUNCTION int stored_barrier() { return staged_barrier() + PAIRS; }
FUNCTION void arrive(int at) { asm volatile("bar.arrive %0, 256;" :: "r"(at) : "memory"); }
FUNCTION void await(int at) { asm volatile("bar.sync %0, 256;" :: "r"(at) : "memory"); }
FUNCTION void await_tile() { await(staged_barrier()); }

struct Work {
    Shared& shared;
    const Arguments& given;

    FUNCTION u32 share() const { return blockIdx.x % SHARES; }
    FUNCTION u32 first_tile() const { return blockIdx.x / SHARES; }
    FUNCTION u32 first_step(u32 share) const { return given.steps * share / SHARES; }
    FUNCTION u32 steps() const { return first_step(share() + 1) - first_step(share()); }
    FUNCTION u32 top(u32 tile) const { return tile / given.across * (PAIRS * ROWS); }
    FUNCTION u32 left(u32 tile) const { return tile % given.across * COLUMNS; }

    // Weights can be on their way to the L2 cache while the kernel before this one runs.
    FUNCTION void warm() const {
        if (first_tile() >= given.across || given.tiles > gridDim.x) return;
        for (u32 i = threadIdx.x % WARP; i < steps(); i += WARP) {
            const u32 step = first_step(share()) + i, tap = step / given.steps_of_tap;
            each_panel(left(first_tile()), tap, (step - tap * given.steps_of_tap) * STEP,
                       [&](int, int x, int y, int z) { prefetch(given.right, x, y, z); });
        }
    }

    FUNCTION void fill(u32 filler) const {
        const Axis &down = given.y, &along = given.x;
        u32 turn = 0;
#pragma unroll 1
        for (u32 tile = first_tile(); tile < given.tiles; tile += gridDim.x) {
            const u32 row = top(tile), line = row / along.outputs, image = line / down.outputs;
            const int x = (row - line * along.outputs) * along.stride - along.before;
            const int y = (line - image * down.outputs) * down.stride - down.before;
            const u32 column = left(tile), first = first_step(share());
            u32 tap = first / given.steps_of_tap, piece = first - tap * given.steps_of_tap;
            u32 tap_y = tap / along.taps, tap_x = tap - tap_y * along.taps;
            if (turn == 0) await_earlier_kernel();
#pragma unroll 1
            for (const u32 end = turn + steps(); turn < end; turn++) {
                if (turn % FILLERS == filler) {
                    const u32 filled = address(shared.ring.expect(turn, sizeof(Slot)));
                    Slot& slot = shared.slots[turn % SLOTS];
                    if (given.is_window)
                        gather(slot.left, given.left, filled, piece * STEP, x, y, image,
                               tap_x * along.dilation, tap_y * down.dilation);
                    else
                        copy(slot.left, given.left, filled, piece * STEP, 0, row);
                    each_panel(column, tap, piece * STEP, [&](int skip, int x, int y, int z) {
                        copy(slot.right + skip, given.right, filled, x, y, z);
                    });
                }
                if (++piece < given.steps_of_tap) continue;
                piece = 0, tap++;
                if (++tap_x == along.taps) tap_x = 0, tap_y++;
            }
        }
    }

    // Of each eight columns, a thread has two, for two rows that are eight apart.
    FUNCTION void start(f32 (&sums)[SUMS], u32 tile) const {
        UNROLLED(i, SUMS) sums[i] = 0;
        if (!given.bias || share()) return;
        const int column = left(tile), rest = given.columns - column;
        const u32* const pairs = (const u32*)(given.bias + column) + threadIdx.x % 4;
        UNROLLED(i, SUMS / 4) {
            const u32 both = 8 * i < rest ? pairs[4 * i] : 0;
            UNROLLED(j, 4) sums[4 * i + j] = widened(both >> j % 2 * 16);
        }
    }

    static FUNCTION f32 widened(u32 bits) {
        return IS_FLOAT16 ? (f32)float16((u16)bits) : __uint_as_float(bits << 16);
    }

    // Whether this warp's rows are the block's own. They then get the other blocks' sums.
    FUNCTION bool exchange(f32 (&sums)[SUMS]) const {
#if SHARES > 1
        const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, owner = warp / OWN_WARPS;
        if (owner != share()) {
            const auto at_owner = [=](const void* own) {
                u32 other;
                asm("mapa.shared::cluster.u32 %0, %1, %2;"
                    : "=r"(other) : "r"(address(own)), "r"(owner));
                return other;
            };
            const u32 to = at_owner(shared.parts[(share() - owner - 1) % SHARES][warp % OWN_WARPS]);
            UNROLLED(i, SUMS / 4)
                asm volatile(
                    "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
                    " [%0], {%2, %3, %4, %5}, [%1];"
                    :: "r"(to + 16 * (i * WARP + lane)), "r"(at_owner(shared.arrival.filled)),
                       "f"(sums[4 * i]), "f"(sums[4 * i + 1]), "f"(sums[4 * i + 2]),
                       "f"(sums[4 * i + 3]) : "memory");
            return false;
        }
        shared.arrival.acquire(0);
        UNROLLED(other, SHARES - 1) UNROLLED(i, SUMS / 4) {
            const float4 part = shared.parts[other][warp % OWN_WARPS][i][lane];
            f32* const own = sums + 4 * i;
            own[0] += part.x, own[1] += part.y, own[2] += part.z, own[3] += part.w;
        }
#endif
        return true;
    }

    FUNCTION void stage(const f32 (&sums)[SUMS]) const {
        const u32 lane = threadIdx.x % WARP, row = threadIdx.x / WARP % OWN_WARPS * 16 + lane % 16;
        const u32 to = address(shared.staged[threadIdx.x / GROUP][row] + lane / 16 * 8);
        UNROLLED(i, SUMS / 8) {
            const f32* const own = sums + 8 * i;
            const auto two = [=](int j) { return ELEMENT::pair(own[j], own[j + 1]); };
            asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                         :: "r"(to + 32 * i), "r"(two(0)), "r"(two(2)), "r"(two(4)), "r"(two(6))
                         : "memory");
        }
    }

    FUNCTION void multiply(u32 pair) const {
        u32 turn = 0;
        await_earlier_kernel();
#pragma unroll 1
        for (u32 tile = first_tile(); tile < given.tiles; tile += gridDim.x) {
            f32 sums[SUMS];
            start(sums, tile), pin(sums);
            // If the loop might not run at all, ptxas would make each product wait for the last.
            const u32 first = turn, end = turn + steps();
#pragma unroll 1
            do {
                const Slot& slot = shared.slots[shared.ring.acquire(turn)];
                const Described a(slot.left[pair]), b(slot.right, ALONG_INNER ? 16 : STEP * LINE);
                open_products();
                UNROLLED(i, STEP / 16) {
                    const u64 rows = a.after(32 * i);
                    const u32 skip = (ALONG_INNER ? 32 : 16 * LINE) * i;
                    asm volatile(PRODUCT : EACH_SUM : "r"(1), "l"(rows), "l"(b.after(skip)));
#if COLUMNS > FIRST_COLUMNS
                    const u64 rest = b.after(skip + FIRST_COLUMNS * LINE);
                    asm volatile(SECOND_PRODUCT : EACH_SECOND_SUM : "r"(1), "l"(rows), "l"(rest));
#endif
                }
                close_products(), await_products<1>();
                shared.ring.release(turn - 1, turn > first);
            } while (++turn < end);
            await_products<0>(), pin(sums);
            shared.ring.release(turn - 1);
            if (tile != first_tile()) await(stored_barrier());
            if (exchange(sums)) stage(sums);
            arrive(staged_barrier());
        }
    }

    FUNCTION void store(u32 pair) const {
        await_earlier_kernel();
#pragma unroll 1
        for (u32 tile = first_tile(); tile < given.tiles; tile += gridDim.x) {
            Numbers numbers = given.numbers;
            numbers.top = top(tile) + pair * ROWS + share() * (ROWS / SHARES);
            numbers.left = left(tile);
            store_tile(AnyPointer{shared.staged[pair]}, EACH_POINTER, numbers);
            if (tile + gridDim.x < given.tiles) arrive(stored_barrier());
        }
    }
};

// Wide tiles need more than an even share of the registers for their sums.
template <int REGISTERS> FUNCTION void keep() {
    if (!TRADES_REGISTERS) return;
    if (REGISTERS > 96) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(REGISTERS));
    else asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(REGISTERS));
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
#if SHARES > 1
__cluster_dims__(SHARES, 1, 1)
#endif
product_pipeline(const __grid_constant__ Arguments given) {
    extern __shared__ __align__(1024) Shared shared[];
    const Work work{*shared, given};
    if (threadIdx.x == 0) {
        given.left.prefetch(), given.right.prefetch();
        shared->ring.open(PAIRS * WARPS);
#if SHARES > 1
        shared->arrival.open(1), shared->arrival.expect(0, sizeof shared->parts);
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
    }
    __syncthreads();
    if (SHARES > 1)
        asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
    // The shuffle shows ptxas that no warp is divided, so it keeps addresses in uniform registers.
    const u32 warp = __shfl_sync(ALL, threadIdx.x / WARP, 0), group = warp / WARPS;
    if (group < PAIRS) {
        keep<160>(), work.multiply(group);
    } else if (group < 2 * PAIRS) {
        keep<64>(), work.store(group - PAIRS);
    } else {
        keep<32>();
        if (warp % WARPS == WARPS - 1) work.warm();
        if (warp % WARPS < FILLERS && is_elected()) work.fill(warp % WARPS);
    }
}
