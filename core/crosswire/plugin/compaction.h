// The positions of a dense mask's true elements. A work-item owns `run` neighbouring elements.
// `tally` counts each group's, so that `compact` knows where its own begin.

FUNCTION i64 own_start(i64 run) { return (GROUP_ID * GROUP + LOCAL_ID) * run; }

FUNCTION i64 own_count(GLOBAL const u8* mask, i64 size, i64 run) {
    i64 count = 0;
    for (i64 i = own_start(run); i < size && i < own_start(run) + run; i++) count += mask[i] != 0;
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
    SCAN(own_count(mask, size, run));
    if (LOCAL_ID == 0) counts[GROUP_ID] = sums[GROUP - 1];
}

KERNEL compact(GLOBAL const u8* mask, GLOBAL i64* out, GLOBAL const i64* counts, i64 size, i64 run,
               i64 room) {
    LOCAL i64 sums[GROUP];
    i64 share = 0;
    for (i64 group = LOCAL_ID; group < GROUP_ID; group += GROUP) share += counts[group];
    SCAN(share);
    const i64 before = sums[GROUP - 1], count = own_count(mask, size, run);
    SCAN(count);
    i64 place = before + sums[LOCAL_ID] - count;
    const i64 end = place + count < room ? place + count : room;
    for (i64 i = own_start(run); place < end; i++)
        if (mask[i]) out[place++] = i;
}
