// The positions of a dense mask's true elements. A work-item owns `run` neighbours.
// `tally` counts each one's, so that `compact` knows where its own begin.

FUNCTION i64 own_count(global const u8* mask, i64 run, i64 size) {
    const i64 start = GROUP_ID * run;
    i64 count = 0;
    for (i64 i = start; i < size && i < start + run; i++) count += mask[i] != 0;
    return count;
}

KERNEL tally(global const u8* mask, global i64* out, global i64* counts, i64 size, i64 run) {
    counts[GROUP_ID] = own_count(mask, run, size);
}

KERNEL compact(global const u8* mask, global i64* out, global const i64* counts, i64 size, i64 run,
               i64 room) {
    i64 place = 0;
    for (i64 earlier = 0; earlier < GROUP_ID; earlier++) place += counts[earlier];
    const i64 end = min(place + own_count(mask, run, size), room);
    for (i64 i = GROUP_ID * run; place < end; i++)
        if (mask[i]) out[place++] = i;
}
