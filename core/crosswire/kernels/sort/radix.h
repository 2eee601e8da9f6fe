// The kernels of the radix sort. `whole` sorts a line by itself. A line in parts takes a `survey`
// of its range, and for each byte a `census` and a `deal`, which do nothing past its last pass.

#define OWN_ELEMENTS(i) UNROLLED for (Position i = pass.from + LOCAL_ID; i < pass.to; i += GROUP)
#define OWN_DIGITS(d) for (int d = LOCAL_ID; d < DIGITS; d += GROUP)

FUNCTION Range range_of(Pass pass) {
    Range range = {ALL_ONES, 0};
    OWN_ELEMENTS(i) {
        const Key key = key_of(pass.x[offset_of(pass, i)]);
        const Range own = {key, key};
        range = widest(range, own);
    }
    return across_group(range);
}

FUNCTION Range noted_range(GLOBAL const Note* notes, i64 parts) {
    Range range = {ALL_ONES, 0};
    for (i64 part = LOCAL_ID; part < parts; part += GROUP) {
        const Range own = {(Key)notes[part].least, (Key)notes[part].most};
        range = widest(range, own);
    }
    return across_group(range);
}

FUNCTION void tally(Pass pass, Position* counts) {
    OWN_DIGITS(d) counts[d] = 0;
    MEET();
    // The same twice, so that neither loop asks which array it reads.
    if (pass.number == 0) OWN_ELEMENTS(i) COUNT_ONE(counts[digit_of(pass, read_item(pass, i))]);
    else OWN_ELEMENTS(i) COUNT_ONE(counts[digit_of(pass, read_item(pass, i))]);
    MEET();
}

// `spare` has a Word for each element, and if SEPARATE then two Positions for each.
#define ARRAYS GLOBAL const Key* x, GLOBAL Word* out, GLOBAL Word* spare
#define SHAPE i64 size, i64 length, i64 inner, i64 parts
#define PASS(number, range) pass_of(x, out, spare, size, length, inner, parts, number, range)
#define LINE_NOTES (notes + GROUP_ID / parts * parts)

FUNCTION Pass pass_of(ARRAYS, SHAPE, int number, Range range) {
    const i64 line = GROUP_ID / parts, part = GROUP_ID % parts;
    const i64 start = STRIDED ? line / inner * length * inner + line % inner : line * length;
    GLOBAL Position* const positions = (GLOBAL Position*)(spare + size) + start;
    int count = 1;
    for (Key rest = range.most - range.least; rest >= DIGITS; rest /= DIGITS) count++;
    const int to_out = (count - number) % 2;
    const Pass pass = {
        x + start,
        (to_out ? spare : out) + start, (to_out ? out : spare) + start,
        positions + to_out * size, positions + !to_out * size,
        (Position)(length * part / parts), (Position)(length * (part + 1) / parts), inner,
        range.least, number, count
    };
    return pass;
}

#if defined(WHOLE)
KERNEL BOUNDS whole(ARRAYS, SHAPE) {
    SHARED Position counts[DIGITS], none[DIGITS];
    const Range unknown = {0, 0}, range = range_of(PASS(0, unknown));
    OWN_DIGITS(d) none[d] = 0;
    for (int number = 0;; number++) {
        const Pass pass = PASS(number, range);
        if (number == pass.count) return;
        tally(pass, counts);
        distribute(pass, counts, none);
    }
}

#elif defined(SURVEY)
KERNEL BOUNDS survey(ARRAYS, GLOBAL Note* notes, SHAPE) {
    const Range unknown = {0, 0}, range = range_of(PASS(0, unknown));
    if (LOCAL_ID == 0) notes[GROUP_ID].least = range.least, notes[GROUP_ID].most = range.most;
}

#elif defined(CENSUS)
KERNEL BOUNDS census(ARRAYS, GLOBAL Note* notes, SHAPE, i64 number) {
    SHARED Position counts[DIGITS];
    const Pass pass = PASS(number, noted_range(LINE_NOTES, parts));
    if (number >= pass.count) return;
    tally(pass, counts);
    OWN_DIGITS(d) notes[GROUP_ID].counts[d] = counts[d];
}

#else
KERNEL BOUNDS deal(ARRAYS, GLOBAL const Note* notes, SHAPE, i64 number) {
    SHARED Position totals[DIGITS], earlier[DIGITS];
    const Pass pass = PASS(number, noted_range(LINE_NOTES, parts));
    if (number >= pass.count) return;
    const int own = GROUP_ID % parts;
    OWN_DIGITS(d) {
        Position total = 0, before = 0;
        _Pragma("unroll 32") for (int part = 0; part < parts; part++) {
            const Position count = LINE_NOTES[part].counts[d];
            total += count, before += part < own ? count : 0;
        }
        totals[d] = total, earlier[d] = before;
    }
    MEET();
    distribute(pass, totals, earlier);
}
#endif
