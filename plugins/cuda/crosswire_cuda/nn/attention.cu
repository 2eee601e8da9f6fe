// Attention on Hopper's tensor cores. `attention.py` defines the macros.
//
// A block stays on its multiprocessor, and takes tiles from a counter until none is left. One
// thread, the producer, has the copy engine fill three rings with queries, keys and values. Each
// group of four warps is a consumer with 64 rows of the tile. A consumer starts one step's scores
// together with the weighted values of the step before, also from one tile to the next. Consumers
// take turns at that, so that one's softmax runs beside another's products.
//
// Operands are of one 16-bit dtype. With three PLANES, each is float32 that `planes.py` has written
// as a sum of three bfloat16, and the result is float32. With two HALVES, a tile has one half of
// the values' columns, and V_WIDTH counts those.
//
// A step's keys are copied in runs of RUN. If there is a PAGE_SIZE, each run lies in one page. A
// run that would reach past the length, or before the first token's window, is shifted inside by
// the copy. There is no mask then, and a window has at least RUN keys.
//
// Each tile's keys may be cut into shares, whose results `attention.py` joins. If shares are DEALT,
// each of at most so many sequences gets them in proportion to its length, and stacks are 1 high.
//
// Invariants:
// - A tile's steps go down from the last key that it sees, and the copy engine gives zeros for keys
//   outside the array or the page. So no key is read that may hold anything.
// - Rows never mix, so rows past the last query may hold anything. They are not stored.
// - A row's result depends on neither the block nor the time, so each call gives the same bits.
// - No block waits for another, and the last to draw from the counter leaves it as zero.

constexpr int ROWS = 64, LINE_BYTES = 128;
constexpr int SCORES = KEYS / 2, SUMS = (V_WIDTH + 15) / 16 * 8, DEPTH = (WIDTH + 15) / 16;
constexpr bool PAGED = PAGE_SIZE > 0;
constexpr int RUNS = KEYS / RUN;
constexpr f32 LOG2_E = 1.44269504f;
// A row's top is raised only for a weight over 2^SLACK, so that most steps skip that. Weights are
// divided by 2^HEADROOM, or the greatest bfloat16 values would overflow their sums.
constexpr f32 SLACK = PLANES == 1 ? 8 : 0, HEADROOM = IS_FLOAT16 ? 0 : SLACK;
// Past this, rounding a row's top times the scale would show in its weights.
constexpr f32 LARGE = PLANES == 1 ? 4096 : 0;
#define INFINITE __int_as_float(0x7f800000)

// Calls `multiply(adds, i, left, right)` for each of N slices of the inner axis, and each pair of
// planes whose product matters. The first planes come last, as tensor cores truncate their sums.
template <int N, class Multiply> FUNCTION void each_product(Multiply multiply) {
    UNROLLED(i, N) UNROLLED(left, PLANES) UNROLLED(right, PLANES - left)
        if (left || right) multiply(i || left || right > 1, i, left, right);
    UNROLLED(i, N) multiply(i || PLANES > 1, i, 0, 0);
}

// Lines of an operand, cut into panels of 128 bytes a line, which the copy engine has swizzled.
template <class T, int LINES, int COLUMNS> struct alignas(1024) Panels {
    static constexpr int WIDE = LINE_BYTES / sizeof(T), APART = LINES * LINE_BYTES;
    static constexpr int COUNT = (COLUMNS + WIDE - 1) / WIDE;
    char bytes[COUNT][APART];

    FUNCTION void fetch(const TensorMap& map, int4 at, u64* barrier, int line = 0) {
        UNROLLED(p, COUNT)
            asm volatile(
                "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                " [%0], [%1, {%2, %3, %4, %5}], [%6];"
                :: "r"(address(bytes[p] + line * LINE_BYTES)), "l"(&map), "r"(at.x + p * WIDE),
                   "r"(at.y), "r"(at.z), "r"(at.w), "r"(address(barrier))
                : "memory");
    }

    // How far on the i-th 16 columns lie, and the i-th 16 lines of a panel.
    static FUNCTION int columns(int i) { return i / 4 * APART + i % 4 * 32; }
    static FUNCTION int lines(int i, int panel) { return panel * APART + i * 16 * LINE_BYTES; }

    struct alignas(2 * sizeof(T)) Pair {
        T at[2];
    };
    FUNCTION Pair pair(int line, int column, int skip) const {
        const u32 byte = column * sizeof(T) ^ line % 8 * 16 ^ skip % WIDE * sizeof(T);
        return *(const Pair*)(bytes[skip / WIDE] + line * LINE_BYTES + byte);
    }
};
constexpr int VALUE_PANELS = (V_WIDTH + 63) / 64;  // Of each plane.
typedef Panels<ELEMENT, ROWS, PLANES * DEPTH * 16> Queries;
typedef Panels<ELEMENT, KEYS, PLANES * DEPTH * 16> Keys;
typedef Panels<ELEMENT, KEYS, PLANES * VALUE_PANELS * 64> Values;
typedef Panels<MASK, ROWS, KEYS> Entries;

// Whether a step's entries of the mask come with its keys. The copy engine needs them aligned.
FUNCTION bool is_staged(int start) { return STAGED && start * sizeof(MASK) % 16 == 0; }

// A consumer's row r is token `r / packed` of head `r % packed`, counted from its first.
struct Tile {
    int batch, head, token, share;  // A share has some of the keys, or a half of the values.
    int length, start, steps;  // The first step's first key. A tile with no steps ends the block.
    int first, shares;  // Those of all earlier sequences, and this one's.
};

struct Shared {
    Queries queries[QUERY_SLOTS][CONSUMERS];
    Keys keys[SLOTS];
    Values values[VALUE_SLOTS];
#if STAGED
    Entries entries[SLOTS][CONSUMERS];
#endif
    Ring<QUERY_SLOTS> query_ring;
    Ring<SLOTS> key_ring;
    Ring<VALUE_SLOTS> value_ring;
    Tile tiles[QUERY_SLOTS];
    u16 firsts[DEALT + 1];
};

struct Arguments {
    TensorMap q, k, v, entries;  // Their axes are columns, heads, tokens, and the batch or pages.
    const int* lengths;
    const MASK* mask;
    const SINK* sinks;  // If it `splits`, the join adds them.
    const int* pages;
    OUT* out;
    f32* parts;  // The results of shares, as `crosswire.gpu.nn.softmax` has them.
    int* firsts;
    u32* counter;
    i64 length_stride, mask_strides[3], sink_stride;
    f32 scale, inner_scale;  // If scores are CAPPED, these are the factors after and before `tanh`.
    int causal, heads, grouped, tokens, keys, window;
    int page_strides[2], last_page;
    int packed, each;  // The heads and the tokens of a consumer.
    int reciprocal;  // 2^16 / packed, rounded up.
    int stacks, height, section, shares;  // DEALT shares are those of all sequences.
    int batch, shortest_share;

    // The first key that a token does not see.
    FUNCTION int end_of(int token, int length) const {
        return max(0, length - causal * max(0, tokens - 1 - token));
    }

    // How far the copy moves the run that starts at a key.
    FUNCTION int shift(int key, int length) const {
        if (PAGED && (key < 0 || key + RUN > length)) return key < 0 ? -RUN : length - RUN - key;
        const int floor = length - tokens + 1 - window;
        return WINDOWED && floor > 0 ? max(floor - key, 0) : 0;
    }

    // A stack is the `height` tiles of some packed heads. The stacks of a section are few enough
    // for their keys to stay in the cache. Its last tokens come first, as they see the most keys.
    FUNCTION Tile tile(u32 number) const {
        const u32 share = number % shares, whole = number / shares;
        const u32 first = whole / (section * height) * section, rest = whole - first * height;
        const u32 across = min(section, stacks - first), stack = first + rest % across;
        const int token = (height - 1 - rest / across) * CONSUMERS * each;
        const int batch = stack * packed / heads, head = stack * packed % heads;
        return with_keys(batch, head, token, share, batch * shares, shares);
    }

    FUNCTION Tile dealt_tile(u32 number, const u16* firsts) const {
        const u32 place = number * packed / heads, head = number * packed - place * heads;
        int own = 0;
        for (int step = DEALT / 2; step; step /= 2)
            if (own + step < batch && firsts[own + step] <= place) own += step;
        const int first = firsts[own];
        return with_keys(own, head, 0, place - first, first, firsts[own + 1] - first);
    }

    FUNCTION int length_of(int sequence) const {
        return max(0, min(lengths[sequence * length_stride], keys));
    }

    FUNCTION Tile with_keys(
        int batch, int head, int token, u32 share, int first, int shares
    ) const {
        const int length = length_of(batch);
        const u32 seen = end_of(token + CONSUMERS * each - 1, length);
        const int end = PAGED ? (seen + RUN - 1) / RUN * RUN : seen;
        const int begin = WINDOWED ? max(end_of(token, length) - window, 0) : 0;
        const u32 steps = (end - begin + KEYS - 1) / KEYS;
        const int from = splits(shares) ? steps * share / shares : 0;
        const int to = splits(shares) ? steps * (share + 1) / shares : steps;
        // With nothing to do, it takes one step over keys that do not exist.
        const int start = (from < to ? end - from * KEYS : 0) - KEYS;
        return {batch, head, token, (int)share, length, start, max(to - from, 1), first, shares};
    }

    // Whether shares have different keys. Three consumers have no registers for that.
    static FUNCTION bool splits(int shares) { return CONSUMERS < 3 && HALVES == 1 && shares > 1; }
};

// One warp of each block counts the shares before each sequence. A lane has some neighbours.
FUNCTION void deal(const Arguments& given, u16* firsts) {
    constexpr int MOST = DEALT ? DEALT / WARP : 1;
    const int each = (given.batch + WARP - 1) / WARP, own = threadIdx.x * each;
    const int count = min(each, given.batch - own);
    const int reach = WINDOWED ? given.window + given.tokens - 1 : given.keys;
    u32 steps[MOST], total = 0, taken = 0;
    UNROLLED(i, MOST) steps[i] = i < count ? given.length_of(own + i) : 0;
    UNROLLED(i, MOST) total += steps[i] = (min(steps[i], reach) + KEYS - 1) / KEYS;
    const u32 due = (__reduce_add_sync(ALL, total) + given.shares - 1) / given.shares;
    const f32 inverse = 1.f / max(due, given.shortest_share);
    const auto shares = [&](int i) { return (int)((steps[i] - 0.5f) * inverse) + 1; };
    UNROLLED(i, MOST) if (i < count) taken += shares(i);
    u32 end = taken;
    UNROLLED(i, 5) {
        const u32 earlier = __shfl_up_sync(ALL, end, 1 << i);
        if (threadIdx.x >= 1 << i) end += earlier;
    }
    end -= taken;
    if (threadIdx.x == 0) firsts[0] = 0;
    UNROLLED(i, MOST) if (i < count) firsts[own + i + 1] = end += shares(i);
}

// Where a step's keys or values lie. It is found before waiting for a slot, to hide the latency.
struct Runs {
    int line[RUNS], page[RUNS];

    FUNCTION Runs(const Arguments& given, int4 at, int length) {
        UNROLLED(r, RUNS) {
            const int key = at.z + r * RUN;
            const int entry = PAGED ? max(key, 0) / (u32)max(PAGE_SIZE, 1) : 0;
            line[r] = (PAGED ? max(key, 0) - entry * PAGE_SIZE : key) + given.shift(key, length);
            const int* strides = given.page_strides;
            page[r] = PAGED ? given.pages[at.w * strides[0] + entry * strides[1]] : at.w;
        }
    }

    template <class Slot>
    FUNCTION void fetch(Slot& slot, const TensorMap& map, int4 at, int last_page, u64* barrier) {
        UNROLLED(r, RUNS) {
            const int inside = PAGED ? max(0, min(page[r], last_page)) : page[r];
            slot.fetch(map, {at.x, at.y, line[r], inside}, barrier, r * RUN);
        }
    }
};

FUNCTION void produce(const Arguments& given, Shared& shared, u32 tiles) {
    const u32 panel_bytes = CONSUMERS * given.packed * given.each * LINE_BYTES;
    u32 turn = 0, round = 0;
    int4 earlier;  // Values are needed a step after their keys.
    int earlier_length;
    const auto fetch_values = [&] {
        Runs runs(given, earlier, earlier_length);
        u64* filled = shared.value_ring.expect(turn - 1, sizeof(Values));
        Values& slot = shared.values[(turn - 1) % VALUE_SLOTS];
        runs.fetch(slot, given.v, earlier, given.last_page, filled);
    };
    for (u32 number = blockIdx.x; number < tiles; round++) {
        const Tile tile = DEALT ? given.dealt_tile(number, shared.firsts) : given.tile(number);
        const auto rows = [&](int consumer, int column) {
            return int4{column, tile.head, tile.token + consumer * given.each, tile.batch};
        };
        int4 at = {0, tile.head / given.grouped, tile.start, tile.batch};
#pragma unroll 1
        for (int step = 0; step < tile.steps; step++, turn++, at.z -= KEYS) {
            if (step == tile.steps - 1) number = gridDim.x + atomicInc(given.counter, tiles - 1);
            const u32 staged = is_staged(at.z) * Entries::COUNT * panel_bytes;
            Runs runs(given, at, tile.length);
            u64* filled = shared.key_ring.expect(turn, sizeof(Keys) + staged);
            runs.fetch(shared.keys[turn % SLOTS], given.k, at, given.last_page, filled);
#if STAGED
            if (staged)
                UNROLLED(c, CONSUMERS)
                    shared.entries[turn % SLOTS][c].fetch(given.entries, rows(c, at.z), filled);
#endif
            if (turn) fetch_values();
            earlier = at, earlier_length = tile.length;
            if (HALVES > 1) earlier.x = tile.share * Values::COUNT * Values::WIDE;
            if (step) continue;
            const u32 slot = round % QUERY_SLOTS;
            const auto announce = [&] { shared.tiles[slot] = tile; };
            filled = shared.query_ring.expect(round, Queries::COUNT * panel_bytes, announce);
            UNROLLED(c, CONSUMERS) shared.queries[slot][c].fetch(given.q, rows(c, 0), filled);
        }
    }
    fetch_values();
    shared.query_ring.expect(round, 0, [&] { shared.tiles[round % QUERY_SLOTS].steps = 0; });
}

FUNCTION f32 two_to(f32 x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// The four neighbouring threads that hold a row combine their values.
template <class Join> FUNCTION f32 along_row(f32 x, Join join) {
    UNROLLED(i, 2) x = join(x, __shfl_xor_sync(ALL, x, 1 << i));
    return x;
}

// Of each eight columns of a product, a thread has two in each of two rows that are eight apart.
FUNCTION constexpr int row_of(int i) { return i / 2 % 2; }
FUNCTION constexpr int column_of(int i) { return i / 4 * 8 + i % 2; }
FUNCTION u32 first_row() { return threadIdx.x % GROUP / WARP * 16 + threadIdx.x % WARP / 4; }
FUNCTION int first_column() { return threadIdx.x % 4 * 2; }

// A thread's two rows of a tile. Weights count from `top`, and `total` has this thread's alone.
struct Rows {
    int place[2], end[2];  // The place in the output is -1 for a row that does not exist.
    int length, shares;
    f32 top[2], total[2];
    const MASK* mask[2];

    FUNCTION Rows(const Arguments& given, const Tile& tile, int consumer)
        : length(tile.length), shares(DEALT ? tile.shares : given.shares) {
        UNROLLED(r, 2) {
            const u32 row = first_row() + 8 * r, later = row * given.reciprocal >> 16;
            const int token = tile.token + consumer * given.each + later;
            const int head = tile.head + row - later * given.packed;
            const int own = token * given.heads + head, all = given.tokens * given.heads;
            const bool is_whole = HALVES == 1 && !given.splits(shares);
            place[r] = is_whole ? tile.batch * all + own
                                : tile.first * all + own * shares + tile.share;
            if (later >= given.each || token >= given.tokens) place[r] = -1;
            end[r] = given.end_of(token, tile.length), top[r] = -INFINITE, total[r] = 0;
            const i64* strides = given.mask_strides;
            mask[r] = given.mask + tile.batch * strides[0] + head * strides[1] +
                      min(token, given.tokens - 1) * strides[2];
        }
    }

    // Hidden keys get minus infinity. Scores stay unscaled unless a mask is added to them.
    FUNCTION void hide(
        const Arguments& given, f32 (&scores)[SCORES], int start, const Entries* staged
    ) const {
        if (CAPPED) UNROLLED(i, SCORES) scores[i] = tanhf(scores[i] * given.inner_scale);
        if (PAGED || WINDOWED) return hide_runs(given, scores, start);
        const int key = start + first_column();
        const f32 scale = given.scale;
        const auto apply = [&](int i, MASK entry) {
            scores[i] = ADDED ? fmaf(scores[i], scale, entry) : entry ? scores[i] : -INFINITE;
        };
        if (is_staged(start))
            UNROLLED(p, SCORES / 2) {
                const int row = first_row() + 8 * row_of(2 * p);
                const auto pair = staged->pair(row, first_column(), column_of(2 * p));
                UNROLLED(j, 2) apply(2 * p + j, pair.at[j]);
            }
        else if (MASK_ROWS)
            UNROLLED(i, SCORES) {
                const MASK* entry = mask[MASK_ROWS > 1 ? row_of(i) : 0] + key + column_of(i);
                apply(i, column_of(i) >= -key ? *entry : MASK(0.f));
            }
        if (__any_sync(ALL, start < 0 || start + KEYS > end[0]))
            UNROLLED(i, SCORES)
                if ((u32)(key + column_of(i)) >= (u32)end[row_of(i)]) scores[i] = -INFINITE;
    }

    FUNCTION void hide_runs(const Arguments& given, f32 (&scores)[SCORES], int start) const {
        const auto begin = [&](int r) { return WINDOWED ? max(end[r] - given.window, 0) : 0; };
        if (!__any_sync(ALL, start < begin(1) || start + KEYS > end[0])) return;
        UNROLLED(run, RUNS) UNROLLED(r, 2) {
            const int key = start + run * RUN, low = max(key, begin(r));
            const u32 count = max(min(key + RUN, end[r]) - low, 0);
            const int place = key + given.shift(key, length) + first_column() - low;
            UNROLLED(i, SCORES / RUNS)
                if (row_of(i) == r && (u32)(place + column_of(i)) >= count)
                    scores[run * SCORES / RUNS + i] = -INFINITE;
        }
    }

    // Turns scores into weights. If it answers true, the sums so far must be scaled by `factor`.
    FUNCTION bool weigh(f32 (&scores)[SCORES], f32 scale, f32 (&factor)[2]) {
        f32 most[4], offset[2];
        UNROLLED(i, SCORES) most[i % 4] = i < 4 ? scores[i] : fmaxf(most[i % 4], scores[i]);
        bool changes = false;
        UNROLLED(r, 2) {
            most[r] = fmaxf(most[2 * r], most[2 * r + 1]), offset[r] = top[r] * scale;
            changes |= (most[r] - top[r]) * scale > SLACK | fabsf(offset[r]) > LARGE;
        }
        changes = __any_sync(ALL, changes);
        if (changes) {
            UNROLLED(r, 2) {
                most[r] = along_row(most[r], [](f32 a, f32 b) { return fmaxf(a, b); });
                const bool rises = (most[r] - top[r]) * scale > SLACK;
                factor[r] = rises ? two_to((top[r] - most[r]) * scale) : 1;
                top[r] = rises ? most[r] : top[r], total[r] *= factor[r];
                offset[r] = top[r] == -INFINITE ? 0 : top[r] * scale;
            }
            if (__any_sync(ALL, fmaxf(fabsf(offset[0]), fabsf(offset[1])) > LARGE))
                UNROLLED(r, 2) {
                    const bool large = fabsf(offset[r]) > LARGE;
                    UNROLLED(i, SCORES) if (row_of(i) == r) scores[i] -= large ? top[r] : 0;
                    if (large) offset[r] = 0;
                }
        }
        UNROLLED(i, SCORES) {
            scores[i] = two_to(fmaf(scores[i], scale, -HEADROOM - offset[row_of(i)]));
            total[row_of(i)] += scores[i];
        }
        return changes;
    }

    FUNCTION void store(const Arguments& given, const f32 (&sums)[SUMS]) const {
        const bool splits = given.splits(DEALT ? shares : given.shares);
        f32 whole[2], inverse[2];
        UNROLLED(r, 2) {
            whole[r] = along_row(total[r], [](f32 a, f32 b) { return a + b; });
            if (SINKS && !splits && place[r] >= 0 && whole[r] != 0) {
                const u32 head = (u32)place[r] / HALVES % given.heads;
                const f32 sink = given.sinks[head * given.sink_stride];
                whole[r] += two_to(fmaf(sink - top[r] * given.scale, LOG2_E, -HEADROOM));
            }
            inverse[r] = whole[r] == 0 ? 0 : __fdividef(1, whole[r]);
        }
        if (V_WIDTH % 8) {
            UNROLLED(i, SUMS)
                if (const int r = row_of(i), column = first_column() + column_of(i);
                    place[r] >= 0 && column < V_WIDTH)
                    given.out[(i64)place[r] * V_WIDTH + column] = sums[i] * inverse[r];
            return;
        }
        if (splits || PLANES > 1) {
            UNROLLED(r, 2) if (place[r] >= 0) {
                f32* out = splits ? given.parts : (f32*)given.out;
                out += (i64)place[r] * (splits ? PARTIAL_SIZE : V_WIDTH);
                const f32 by = splits ? 1 : inverse[r];
                UNROLLED(c, V_WIDTH / 8) {
                    const f32* two = sums + 4 * c + 2 * r;
                    *(float2*)(out + 8 * c + first_column()) = {two[0] * by, two[1] * by};
                }
                const f32 scaled = ADDED ? top[r] : top[r] * given.scale;
                if (splits && first_column() == 0) *(float2*)(out + V_WIDTH) = {scaled, whole[r]};
            }
            return;
        }
        // Four threads transpose their words, after which each has eight columns of one row.
        const int own = threadIdx.x & 1 ? place[1] : place[0], skip = threadIdx.x & 2 ? 8 : 0;
        u16* out = (u16*)given.out + (i64)own * V_WIDTH + skip;
        UNROLLED(c, SUMS / 8) {
            u32 words[4];
            UNROLLED(i, 4) {
                const f32* two = sums + 8 * c + 2 * i;
                words[i] = ELEMENT::pair(two[0] * inverse[i % 2], two[1] * inverse[i % 2]);
            }
            UNROLLED(b, 2) UNROLLED(i, 4) if (const int bit = 1 << b; !(i & bit)) {
                const bool upper = threadIdx.x & bit;
                const u32 got = __shfl_xor_sync(ALL, upper ? words[i] : words[i | bit], bit);
                words[i] = upper ? got : words[i], words[i | bit] = upper ? words[i | bit] : got;
            }
            if (own >= 0 && 16 * c + skip < V_WIDTH)
                *(uint4*)(out + 16 * c) = {words[0], words[1], words[2], words[3]};
        }
    }
};

FUNCTION void await_turn(int consumer) {
    if (CONSUMERS > 1) asm volatile("bar.sync %0, %1;" :: "r"(1 + consumer), "n"(2 * GROUP));
}
FUNCTION void pass_turn(int consumer) {
    const int next = consumer + 1 < CONSUMERS ? consumer + 1 : 0;
    if (CONSUMERS > 1) asm volatile("bar.arrive %0, %1;" :: "r"(1 + next), "n"(2 * GROUP));
}

FUNCTION void consume(const Arguments& given, Shared& shared, int consumer) {
    const f32 scale = (ADDED ? 1 : given.scale) * LOG2_E;
    f32 scores[SCORES], sums[SUMS] = {}, factor[2];
    // Tensor cores truncate, so for float32 they add up only one step's values.
    f32 of_step[SUMS];
    auto& summed = PLANES > 1 ? of_step : sums;
    u32 weights[PLANES * SCORES / 2], turn = 0, round = 0;
    int start, steps;

    const auto next_tile = [&]() -> const Tile& {
        const Tile& tile = shared.tiles[shared.query_ring.acquire(round)];
        // A shuffle tells the compiler that all threads agree, so that it uses scalar registers.
        start = __shfl_sync(ALL, tile.start, 0), steps = __shfl_sync(ALL, tile.steps, 0);
        return tile;
    };
    const auto start_scores = [&] {
        const Described queries(&shared.queries[round % QUERY_SLOTS][consumer]);
        const Described keys(&shared.keys[shared.key_ring.acquire(turn)]);
        await_turn(consumer);
        pin(scores), open_products();
        each_product<DEPTH>([&](u32 adds, int i, int left, int right) {
            asm volatile(SCORING : EACH_SCORE
                         : "r"(adds), "l"(queries.after(Queries::columns(left * DEPTH + i))),
                           "l"(keys.after(Keys::columns(right * DEPTH + i))));
        });
        close_products();
    };
    const auto start_sums = [&] {
        const Described values(&shared.values[shared.value_ring.acquire(turn - 1)], Values::APART);
        pin(summed), pin(weights), open_products();
        each_product<KEYS / 16>([&](u32 adds, int i, int left, int right) {
            const u32* own = weights + left * SCORES / 2 + 4 * i;
            asm volatile(SUMMING : EACH_SUM
                         : "r"(adds | PLANES == 1),
                           "r"(own[0]), "r"(own[1]), "r"(own[2]), "r"(own[3]),
                           "l"(values.after(Values::lines(i, right * VALUE_PANELS))));
        });
        close_products();
    };
    const auto take_scores = [&](Rows& rows) {
        pin(scores);
        shared.query_ring.release(round, --steps == 0);
#if STAGED
        rows.hide(given, scores, start, &shared.entries[turn % SLOTS][consumer]);
        shared.key_ring.release(turn);
#else
        shared.key_ring.release(turn);
        rows.hide(given, scores, start, nullptr);
#endif
        const bool changes = rows.weigh(scores, scale, factor);
        pin(scores);
        return changes;
    };
    const auto take_sums = [&] {
        await_products<0>(), pin(summed), pin(weights);
        shared.value_ring.release(turn - 1);
        if (PLANES > 1) UNROLLED(i, SUMS) sums[i] += of_step[i];
    };
    const auto end_step = [&] {
        UNROLLED(i, SCORES / 2) {
            f32 low = scores[2 * i], high = scores[2 * i + 1];
            UNROLLED(p, PLANES) {
                const u32 both = weights[p * SCORES / 2 + i] = ELEMENT::pair(low, high);
                low -= __uint_as_float(both << 16), high -= __uint_as_float(both & 0xffff0000);
            }
        }
        turn++, start -= KEYS;
    };
    const auto step = [&](Rows& rows) {
        start_scores(), start_sums(), pass_turn(consumer), await_products<1>();
        const bool changes = take_scores(rows);
        take_sums();
        return changes;
    };

    if (consumer == CONSUMERS - 1) pass_turn(consumer);
    Rows rows(given, next_tile(), consumer);
    start_scores(), pass_turn(consumer), await_products<0>();
    take_scores(rows), end_step();
    while (true) {
#pragma unroll 1
        while (steps) {
            if (step(rows)) UNROLLED(i, SUMS) sums[i] *= factor[row_of(i)];
            end_step();
        }
        round++;
        const Tile& tile = next_tile();
        if (!steps) break;
        Rows following(given, tile, consumer);
        step(following), end_step();
        rows.store(given, sums), rows = following;
        __syncwarp();  // Or the compiler takes the whole loop for divergent.
        UNROLLED(i, SUMS) sums[i] = 0;
    }
    start_sums(), take_sums();
    rows.store(given, sums);
}

extern "C" __global__ void __launch_bounds__((CONSUMERS + 1) * GROUP, 1)
attention_pipeline(const __grid_constant__ Arguments given) {
    extern __shared__ __align__(1024) Shared memory[];
    static_assert(sizeof(Shared) <= SHARED_BYTES && sizeof(Arguments) == ARGUMENT_BYTES);
    Shared& shared = memory[0];
    if (threadIdx.x == 0) {
        constexpr int READERS = CONSUMERS * GROUP / WARP;
        shared.query_ring.open(READERS), shared.key_ring.open(READERS);
        shared.value_ring.open(READERS);
        given.q.prefetch(), given.k.prefetch(), given.v.prefetch();
    }
    __syncthreads();
    asm volatile("griddepcontrol.launch_dependents; griddepcontrol.wait;" ::: "memory");
    u32 tiles = given.stacks * given.height * given.shares;
    if (DEALT) {
        if (threadIdx.x < WARP) deal(given, shared.firsts);
        __syncthreads();
        if (blockIdx.x == gridDim.x - 1)
            for (int i = threadIdx.x; i <= given.batch; i += blockDim.x)
                given.firsts[i] = shared.firsts[i];
        tiles = shared.firsts[given.batch] * (given.heads / given.packed);
        if (blockIdx.x >= tiles) return;
    }
    // The producer's group leaves most of its registers to the consumers.
    constexpr int KEPT = CONSUMERS > 2 ? 32 : RUNS > 1 ? 56 : 40;
    constexpr int TAKEN = CONSUMERS > 2 ? 160 : 252 - KEPT / 2;
    const int group = __shfl_sync(ALL, threadIdx.x / GROUP, 0);
    if (group == 0) {
        if (CONSUMERS > 1) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(KEPT));
        if (threadIdx.x == 0) produce(given, shared, tiles);
    } else {
        if (CONSUMERS > 1) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(TAKEN));
        consume(given, shared, group - 1);
    }
}
