// The positions of a dense mask's true elements. A group owns `run * GROUP` neighbours.
// `tally` counts each group's, so that `compact` knows where its own begin.

FUNCTION i64 own_start(i64 run) { return (GROUP_ID * GROUP + LOCAL_ID) * run; }

FUNCTION i64 own_count(GLOBAL const u8* mask, i64 start, i64 run, i64 size) {
    i64 count = 0;
    for (i64 i = start; i < size && i < start + run; i++) count += mask[i] != 0;
    return count;
}

// Leaves in `sums` the running sums of `value` across the group.
#define SCAN(value)                                                         \
    BARRIER();                                                              \
    sums[LOCAL_ID] = (value);                                               \
    for (int reach = 1; reach < GROUP; reach *= 2) {                        \
        BARRIER();                                                          \
        const i64 earlier = LOCAL_ID >= reach ? sums[LOCAL_ID - reach] : 0; \
        BARRIER();                                                          \
        sums[LOCAL_ID] += earlier;                                          \
    }                                                                       \
    BARRIER()

KERNEL tally(GLOBAL const u8* mask, GLOBAL i64* counts, i64 size, i64 run) {
    LOCAL i64 sums[GROUP];
    SCAN(own_count(mask, own_start(run), run, size));
    if (LOCAL_ID == 0) counts[GROUP_ID] = sums[GROUP - 1];
}

KERNEL compact(GLOBAL const u8* mask, GLOBAL i64* out, GLOBAL const i64* counts, i64 size, i64 run,
               i64 room) {
    LOCAL i64 sums[GROUP];
    LOCAL u16 found[GROUP * SHORTEST_RUN];
    i64 share = 0;
    for (i64 group = LOCAL_ID; group < GROUP_ID; group += GROUP) share += counts[group];
    SCAN(share);
    i64 place = sums[GROUP - 1];
#if GROUP == 1
    const i64 count = own_count(mask, own_start(run), run, size);
    const i64 end = place + count < room ? place + count : room;
    for (i64 i = own_start(run); place < end; i++)
        if (mask[i]) out[place++] = i;
#else
    // A piece at a time through local memory, so that neighbouring work-items write neighbours.
    for (i64 done = 0; done < run; done += SHORTEST_RUN) {
        const i64 first = (GROUP_ID * run + done) * GROUP;
        const int own = LOCAL_ID * SHORTEST_RUN;
        const int count = own_count(mask, first + own, SHORTEST_RUN, size);
        SCAN(count);
        const int all = sums[GROUP - 1], end = sums[LOCAL_ID];
        for (int i = own, at = end - count; at < end; i++)
            if (mask[first + i]) found[at++] = i;
        BARRIER();
        for (int at = LOCAL_ID; at < all && place + at < room; at += GROUP)
            out[place + at] = first + found[at];
        place += all;
    }
#endif
}
