// Any reduction, on the functions of accumulator.h. GROUP threads share an output, and each keeps
// BATCH loads of PACK elements in flight for each of its TASKS outputs.
//
// Where the reduced elements are neighbours in memory, STEP is 1 and a pack runs along them. Where
// the outputs' elements are, a group's threads lie STEP apart and a pack feeds PACK outputs.
// With few outputs, gridDim.y blocks share each; the last to finish joins their parts in order.
#include "common/loops.cuh"
#include "common/group.cuh"

constexpr int WIDTH = COLUMNS ? PACK : 1, RUN = COLUMNS ? 1 : PACK, GROUPS = BLOCK / GROUP;
typedef Pack<Element, PACK> Elements;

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
    const Index lane = (Index)blockIdx.y * GROUP + member;
    const Index lanes = SPLIT ? gridDim.y * GROUP : GROUP;

    Index output[TASKS], head[TASKS];
    bool wanted[TASKS], aligned = true;
    const Element* from[TASKS];
    Element origin[TASKS][WIDTH];
    State total[TASKS][WIDTH];
    follow();
    UNROLLED(t, TASKS) {
        output[t] = (((Index)blockIdx.x * TASKS + t) * groups_used + group) * WIDTH;
        wanted[t] = group < groups_used && output[t] < outputs;
        from[t] = x + kept.offset(0, wanted[t] ? output[t] : 0);
        // A row may start anywhere: its packs start at the first aligned element.
        head[t] = PEELS ? (0 - (u64)from[t]) % sizeof(Elements) / sizeof(Element) : 0;
        aligned &= PEELS || is_aligned<PACK>(from[t]);
        UNROLLED(w, WIDTH) {
            origin[t][w] = from[t][w];
            total[t][w] = empty();
        }
        if (PEELS && wanted[t])
            for (Index i = lane; i < head[t]; i += lanes)
                total[t][0] = then(total[t][0], single(from[t][i], i, origin[t][0]));
    }

    for (Index first = lane * RUN; first < count; first += lanes * (BATCH * RUN)) {
        Elements held[TASKS][BATCH];
#define FOR_EACH_LOAD UNROLLED(t, TASKS) UNROLLED(b, BATCH) \
    if (const Index at = head[t] + first + b * lanes * RUN; wanted[t] && at + RUN <= count)
#define SOURCE (from[t] + (RUN > 1 && REDUCED == 1 ? at : reduced.offset(0, at)))
        if (aligned) {
            FOR_EACH_LOAD held[t][b] = *(const Elements*)SOURCE;
        } else {
            FOR_EACH_LOAD UNROLLED(i, PACK) held[t][b].at[i] = SOURCE[i];
        }
        State some[TASKS][WIDTH];
        UNROLLED(t, TASKS) UNROLLED(w, WIDTH) some[t][w] = empty();
        FOR_EACH_LOAD UNROLLED(w, WIDTH) {
            const Index position = IN_ORDER ? at : reduced.offset(1, at);
            const Index step = IN_ORDER ? 1 : reduced.step(1);
            const State next = of_run<RUN>(held[t][b].at + w, position, step, origin[t][w]);
            some[t][w] = b ? append(some[t][w], next) : next;
        }
        UNROLLED(t, TASKS) UNROLLED(w, WIDTH) total[t][w] = append(total[t][w], some[t][w]);
    }

    UNROLLED(t, TASKS) {
        if (PEELS && wanted[t])
            for (Index i = count - (count - head[t]) % RUN + lane; i < count; i += lanes)
                total[t][0] = then(total[t][0], single(from[t][i], i, origin[t][0]));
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
