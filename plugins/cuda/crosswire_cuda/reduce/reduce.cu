// Any reduction, on the functions of accumulator.h. GROUP threads share an output, and each keeps
// BATCH loads of PACK elements in flight for each of its TASKS outputs.
//
// Where the reduced elements are neighbours in memory, STEP is 1 and a pack runs along them. Where
// the outputs' elements are, a group's threads lie STEP apart and a pack feeds PACK outputs.
// A row that may start anywhere is peeled, and its loose ends are loaded with the first packs.
// With few outputs, gridDim.y blocks share each; the last to finish joins their parts in order.
#include "common/loops.cuh"
#include "common/group.cuh"
#include "common/peeling.cuh"

constexpr int WIDTH = COLUMNS ? PACK : 1, RUN = COLUMNS ? 1 : PACK, GROUPS = BLOCK / GROUP;
typedef Pack<Element, PACK> Elements;
typedef Peeled<PEELS ? PACK : 1> Row;

// What a group takes in one round of loads, and each of its threads from a row's loose ends.
constexpr int PIECE = GROUP * BATCH * RUN, LOOSE = (Row::MOST_LOOSE + GROUP - 1) / GROUP;

// N neighbours of a pack, joined as a tree. Their positions lie `step` apart.
template <int N> FUNCTION State of_run(const Element* x, Index at, Index step, Element origin) {
    if constexpr (N == 1) {
        return single(*x, at, origin);
    } else {
        const State early = of_run<N / 2>(x, at, step, origin);
        return then(early, of_run<N / 2>(x + N / 2, at + N / 2 * step, step, origin));
    }
}

// The loops follow memory. Unless IN_ORDER, that is not the order in which positions count.
FUNCTION State append(State a, State b) { return IN_ORDER ? then(a, b) : join(a, b); }

FUNCTION void join_members(State (&states)[WIDTH]) {
    const auto both = [](State a, State b) { return join(a, b); };
    UNROLLED(w, WIDTH) {
        states[w] = w % 2 ? join_group<STEP, GROUP, 1, false>(states[w], both)
                          : join_group<STEP, GROUP, 0, false>(states[w], both);
    }
}

KERNEL __launch_bounds__(BLOCK, 1024 / BLOCK) reduce(
    const Element* x, Result* out,
#if SPLIT
    State* parts, u32* arrivals,
#endif
    const Index outputs, const Index count, const Index groups_used, const Real correction,
    const Loops<KEPT, 2> kept, const Loops<REDUCED, IN_ORDER ? 1 : 2> reduced
) {
    const int member = threadIdx.x / STEP % GROUP;
    const int group = group_number<STEP, GROUP>();
    const Index start = blockIdx.y * (Index)PIECE + member * RUN;
    const Index stride = SPLIT ? gridDim.y * (Index)PIECE : PIECE;
    const Index body = Row(x, count).body;

    Index output[TASKS], row[TASKS], head[TASKS];
    bool wanted[TASKS], aligned = true;
    Element origin[TASKS][WIDTH], loose[TASKS][LOOSE + 1];
    State total[TASKS][WIDTH];
#define FOR_EACH_LOOSE(t) UNROLLED(l, LOOSE) \
    if (const Index n = l * GROUP + member; blockIdx.y == 0 && n < count - body)
    follow();
    UNROLLED(t, TASKS) {
        const Index own = ((Index)blockIdx.x * TASKS + t) * groups_used + group;
        wanted[t] = group < groups_used && own * WIDTH < outputs;
        // Spare threads repeat an output whose elements their neighbours load anyway.
        output[t] = min((own - max(group + 1 - groups_used, (Index)0)) * WIDTH, outputs - WIDTH);
        row[t] = kept.offset(0, output[t]);
        const Element* const from = x + row[t];
        head[t] = Row(from, count).head;
        aligned &= PEELS || is_aligned<PACK>(from);
        UNROLLED(w, WIDTH) {
            origin[t][w] = from[w];
            total[t][w] = empty();
        }
        FOR_EACH_LOOSE(t) loose[t][l] = from[Row(from, count).loose(n)];
    }

#pragma unroll 1
    for (Index first = start; first < body; first += stride) {
        Elements held[TASKS][BATCH];
        // Loads past the end repeat the last. Conditions would not fit in the predicate registers.
#define FOR_EACH_LOAD UNROLLED(t, TASKS) UNROLLED(b, BATCH) \
    if (const Index at = head[t] + min(first + b * GROUP * RUN, body - RUN); true)
#define SOURCE (x + (row[t] + (UNIT && REDUCED == 1 ? at : reduced.offset(0, at))))
        if (PACK == 1 || aligned) {
            FOR_EACH_LOAD held[t][b] = *(const Elements*)SOURCE;
        } else {
            FOR_EACH_LOAD UNROLLED(i, PACK) held[t][b].at[i] = SOURCE[i];
        }
#ifdef TAKES_SEVERAL
        const int taken = min((body - first - 1) / (GROUP * RUN) + 1, (Index)BATCH);
        UNROLLED(t, TASKS) UNROLLED(w, WIDTH) {
            Element own[SEVERAL];
            bool used[SEVERAL];
            UNROLLED(b, BATCH) UNROLLED(i, RUN) {
                own[b * RUN + i] = held[t][b].at[w + i];
                used[b * RUN + i] = b == 0 || b < taken;
            }
            total[t][w] = join(total[t][w], several(own, used, taken * RUN, origin[t][w]));
        }
#else
        State some[TASKS][WIDTH];
        FOR_EACH_LOAD UNROLLED(w, WIDTH) {
            const Index position = IN_ORDER ? at : reduced.offset(1, at);
            const Index apart = IN_ORDER ? 1 : reduced.step(1);
            const State next = of_run<RUN>(held[t][b].at + w, position, apart, origin[t][w]);
            // With a branch here, the compiler would put off the load until it is taken.
            const State both = b ? append(some[t][w], next) : next;
            some[t][w] = b == 0 || b * GROUP * RUN < body - first ? both : some[t][w];
        }
        UNROLLED(t, TASKS) UNROLLED(w, WIDTH) total[t][w] = append(total[t][w], some[t][w]);
#endif
    }

    UNROLLED(t, TASKS) {
        FOR_EACH_LOOSE(t) {
            const Index at = Row(x + row[t], count).loose(n);
            total[t][0] = join(total[t][0], single(loose[t][l], at, origin[t][0]));
        }
        if (t > 0 && STEP * GROUP > WARP && GROUP > 1) __syncthreads();
        join_members(total[t]);
    }

#if SPLIT
    State* const shared_by = parts + (i64)blockIdx.x * gridDim.y * (GROUPS * WIDTH) + group * WIDTH;
    if (member == 0) {
        UNROLLED(w, WIDTH) shared_by[blockIdx.y * (GROUPS * WIDTH) + w] = total[0][w];
        __threadfence();
    }
    __syncthreads();
    // The count wraps to 0, ready for the next launch.
    const u32 others = gridDim.y - 1;
    const bool last = threadIdx.x == 0 && atomicInc(arrivals + blockIdx.x, others) == others;
    if (last) __threadfence();
    if (!__syncthreads_or(last)) return;
    UNROLLED(w, WIDTH) total[0][w] = empty();
#pragma unroll 4
    for (int part = member; part < gridDim.y; part += GROUP)
        UNROLLED(w, WIDTH) total[0][w] = join(total[0][w], shared_by[part * (GROUPS * WIDTH) + w]);
    join_members(total[0]);
#endif

    UNROLLED(t, TASKS) if (wanted[t] && member == 0) {
        Pack<Result, WIDTH> results;
        UNROLLED(w, WIDTH) results.at[w] = finish(total[t][w], count, correction);
        Result* const to = out + kept.offset(1, output[t]);
        if (kept.step(1) == 1) store_pack(to, results);
        else UNROLLED(w, WIDTH) to[w * kept.step(1)] = results.at[w];
    }
}
