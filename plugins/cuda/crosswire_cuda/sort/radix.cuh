// What the core's radix sort asks of a block. It orders a tile at a time in shared memory, so that
// the items of one digit go out as neighbours.

#define BLOCK GROUP
#include "common/group.cuh"

#define BOUNDS __launch_bounds__(BLOCK, GROUPS_PER_UNIT)
#define SHARED __shared__
#define UNROLLED _Pragma("unroll 8")
#define MEET() __syncthreads()
#define COUNT_ONE(bin) atomicAdd(&(bin), (Position)1)
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

constexpr int WARPS = BLOCK / WARP, ITEMS = SEPARATE ? 4 : 8, TILE = BLOCK * ITEMS;

FUNCTION Range across_group(Range range) {
    return join_group<1, BLOCK, 0>(range, [](Range a, Range b) { return widest(a, b); });
}

// The sum of the values of the threads before this one.
template <int TURN, class T> FUNCTION T sum_before(T value) {
    scan_group<1, BLOCK, TURN>(value, (T)0, [](T a, T b) { return a + b; });
    return value;
}

// Counts a warp's digits in `counts`, and gives how many of this lane's came before it.
// A vote on each bit is quicker than `__match_any_sync`, which takes the values in turn.
FUNCTION int rank_in_warp(int digit, u16* counts) {
    u32 peers = ALL_LANES;
    EACH(bit, 8) {
        const bool set = digit >> bit & 1;
        const u32 votes = __ballot_sync(ALL_LANES, set);
        peers &= set ? votes : ~votes;
    }
    const int before = counts[digit], ahead = __popc(peers & ((1u << LOCAL_ID % WARP) - 1));
    __syncwarp();
    if (ahead == 0) counts[digit] = before + __popc(peers);
    __syncwarp();
    return before + ahead;
}

// Thread d keeps the books of digit d. A warp takes neighbours, and past the end it takes the last
// digit, which leaves those at the end of the tile.
FUNCTION void distribute(Pass pass, const Position* totals, const Position* earlier) {
    __shared__ Word words[TILE];
    __shared__ Position positions[SEPARATE ? TILE : 1], shifts[DIGITS];
    __shared__ u16 counts[WARPS][DIGITS];
    const int d = LOCAL_ID, lane = LOCAL_ID % WARP, warp = LOCAL_ID / WARP;
    const int first = warp * (WARP * ITEMS) + lane;
    Position cursor = sum_before<1>(d < DIGITS ? totals[d] : 0) + (d < DIGITS ? earlier[d] : 0);
    Item items[ITEMS];
    const auto fetch = [&](Position start) {
        EACH(k, ITEMS) items[k] = read_item(pass, min(start + first + k * WARP, pass.to - 1));
    };
    fetch(pass.from);
    for (Position start = pass.from; start < pass.to; start += TILE) {
        const int held = min(pass.to - start, (Position)TILE);
        int marks[ITEMS];  // A rank, and below it the digit.
        EACH(k, DIGITS / WARP) counts[warp][k * WARP + lane] = 0;
        __syncwarp();
        EACH(k, ITEMS) {
            const int digit = digit_of(pass, items[k]) | (first + k * WARP < held ? 0 : DIGITS - 1);
            marks[k] = rank_in_warp(digit, counts[warp]) * DIGITS + digit;
        }
        __syncthreads();

        int total = 0;
        if (d < DIGITS) EACH(w, WARPS) total += counts[w][d];
        int place = sum_before<0>(total);
        if (d < DIGITS) {
            shifts[d] = cursor - place, cursor += total;
            EACH(w, WARPS) {
                const int count = counts[w][d];
                counts[w][d] = place, place += count;
            }
        }
        __syncthreads();

        EACH(k, ITEMS) {
            const int at = counts[warp][marks[k] & (DIGITS - 1)] + (u32)marks[k] / DIGITS;
            words[at] = items[k].word;
            if (SEPARATE) positions[at] = items[k].position;
        }
        if (start + TILE < pass.to) fetch(start + TILE);
        __syncthreads();
        EACH(k, ITEMS) if (const int at = k * BLOCK + LOCAL_ID; at < held) {
            const Item item = {words[at], SEPARATE ? positions[at] : 0};
            write_item(pass, shifts[digit_of(pass, item)] + at, item);
        }
    }
    // The next pass may be in this launch, and read what this one wrote.
    __syncthreads();
}
