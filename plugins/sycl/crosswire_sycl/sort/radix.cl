// A stable radix sort of long lines, a byte a pass from the lowest. Arrays are dense, (outer,
// length, inner), and a work-item sorts a whole line or a part of one. Only the bytes that a
// line's range of keys spans get a pass, so small integers take one or two.
//
// A Key is an unsigned integer of an element's size. A Word holds one, and for argsort its Position
// too, unless those are SEPARATE. Passes go to and fro between `out` and `spare`, to end in `out`.
//
// `whole` sorts a line by itself. A line in parts takes a `survey` of its range, and for each byte a
// `census` and a `deal`, which do nothing past its last pass.

#define ALL_ONES ((Key)~(Key)0)
#define SIGN ((Key)(ALL_ONES ^ ALL_ONES >> 1))

typedef struct { Key least, most; } Range;
typedef struct { Word word; Position position; } Item;

// What the parts of a line tell each other.
typedef struct { u64 least, most; Position counts[DIGITS]; } Note;

// One pass of a work-item over elements `from` to `to` of its line, at which the pointers start.
typedef struct {
    global const Key* x;
    global Word *source, *target;
    global Position *source_positions, *target_positions;
    Position from, to;
    i64 step;
    Key least;
    int number, count;
} Pass;

// In the order of the elements: NaN is greatest, and -0.0 equals 0.0.
FUNCTION Key key_of(Key bits) {
    const Key magnitude = bits & ~SIGN;
    const Key floating = bits & SIGN ? SIGN - magnitude : SIGN + magnitude;
    const Key key = !FLOATING_POINT ? bits ^ SIGNED_INTEGER * SIGN
        : magnitude > (Key)INFINITE_BITS ? ALL_ONES : floating;
    return DESCENDING ? ~key : key;
}

// For argsort, which does not need the element again, a word holds its key less the line's least.
FUNCTION int digit_of(Pass pass, Item item) {
    const Key key = POSITIONS ? (Key)item.word : key_of((Key)item.word) - pass.least;
    return key >> 8 * pass.number & (DIGITS - 1);
}

FUNCTION i64 offset_of(Pass pass, Position i) { return STRIDED ? i * pass.step : i; }

FUNCTION Item read_item(Pass pass, Position i) {
    const i64 at = offset_of(pass, i);
    Item item = {0, i};
    if (pass.number == 0) {
        item.word = POSITIONS ? (Key)(key_of(pass.x[at]) - pass.least) : pass.x[at];
        if (POSITIONS && !SEPARATE) item.word |= (u64)i << 32;
    } else {
        item.word = pass.source[at];
        if (SEPARATE) item.position = pass.source_positions[at];
    }
    return item;
}

FUNCTION void write_item(Pass pass, Position i, Item item) {
    const i64 at = offset_of(pass, i);
    if (POSITIONS && pass.number == pass.count - 1) {
        pass.target[at] = SEPARATE ? item.position : (u64)item.word >> 32;
    } else {
        pass.target[at] = item.word;
        if (SEPARATE) pass.target_positions[at] = item.position;
    }
}

FUNCTION Range widest(Range a, Range b) {
    const Range both = {a.least < b.least ? a.least : b.least, a.most > b.most ? a.most : b.most};
    return both;
}

#define OWN_ELEMENTS(i) for (Position i = pass.from; i < pass.to; i++)
#define EACH_DIGIT(d) for (int d = 0; d < DIGITS; d++)

// Do not unroll this: for 64-bit keys, Intel's compiler emits an instruction that does not exist.
FUNCTION Range range_of(Pass pass) {
    Range range = {ALL_ONES, 0};
    OWN_ELEMENTS(i) {
        const Key key = key_of(pass.x[offset_of(pass, i)]);
        const Range own = {key, key};
        range = widest(range, own);
    }
    return range;
}

FUNCTION Range noted_range(global const Note* notes, i64 parts) {
    Range range = {ALL_ONES, 0};
    for (i64 part = 0; part < parts; part++) {
        const Range own = {(Key)notes[part].least, (Key)notes[part].most};
        range = widest(range, own);
    }
    return range;
}

FUNCTION void tally(Pass pass, Position* counts) {
    EACH_DIGIT(d) counts[d] = 0;
    // The same twice, so that neither loop asks which array it reads.
    if (pass.number == 0) OWN_ELEMENTS(i) ++counts[digit_of(pass, read_item(pass, i))];
    else OWN_ELEMENTS(i) ++counts[digit_of(pass, read_item(pass, i))];
}

// Moves the items of a pass to their places, given how many of each digit the line has in all, and
// before this part.
FUNCTION void distribute(Pass pass, const Position* totals, const Position* earlier) {
    Position places[DIGITS], start = 0;
    for (int d = 0; d < DIGITS; start += totals[d++]) places[d] = start + earlier[d];
    for (Position i = pass.from; i < pass.to; i++) {
        const Item item = read_item(pass, i);
        write_item(pass, places[digit_of(pass, item)]++, item);
    }
}

// `spare` has a Word for each element, and if SEPARATE then two Positions for each.
#define ARRAYS global const Key* x, global Word* out, global Word* spare
#define SHAPE i64 size, i64 length, i64 inner, i64 parts
#define PASS(number, range) pass_of(x, out, spare, size, length, inner, parts, number, range)
#define LINE_NOTES (notes + GROUP_ID / parts * parts)

FUNCTION Pass pass_of(ARRAYS, SHAPE, int number, Range range) {
    const i64 line = GROUP_ID / parts, part = GROUP_ID % parts;
    const i64 start = STRIDED ? line / inner * length * inner + line % inner : line * length;
    global Position* const positions = (global Position*)(spare + size) + start;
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
KERNEL whole(ARRAYS, SHAPE) {
    Position counts[DIGITS], none[DIGITS];
    const Range unknown = {0, 0}, range = range_of(PASS(0, unknown));
    EACH_DIGIT(d) none[d] = 0;
    for (int number = 0;; number++) {
        const Pass pass = PASS(number, range);
        if (number == pass.count) return;
        tally(pass, counts);
        distribute(pass, counts, none);
    }
}

#elif defined(SURVEY)
KERNEL survey(ARRAYS, global Note* notes, SHAPE) {
    const Range unknown = {0, 0}, range = range_of(PASS(0, unknown));
    notes[GROUP_ID].least = range.least, notes[GROUP_ID].most = range.most;
}

#elif defined(CENSUS)
KERNEL census(ARRAYS, global Note* notes, SHAPE, i64 number) {
    Position counts[DIGITS];
    const Pass pass = PASS(number, noted_range(LINE_NOTES, parts));
    if (number >= pass.count) return;
    tally(pass, counts);
    EACH_DIGIT(d) notes[GROUP_ID].counts[d] = counts[d];
}

#else
KERNEL deal(ARRAYS, global const Note* notes, SHAPE, i64 number) {
    Position totals[DIGITS], earlier[DIGITS];
    const Pass pass = PASS(number, noted_range(LINE_NOTES, parts));
    if (number >= pass.count) return;
    const int own = GROUP_ID % parts;
    EACH_DIGIT(d) {
        Position total = 0, before = 0;
        _Pragma("unroll 32") for (int part = 0; part < parts; part++) {
            const Position count = LINE_NOTES[part].counts[d];
            total += count, before += part < own ? count : 0;
        }
        totals[d] = total, earlier[d] = before;
    }
    distribute(pass, totals, earlier);
}
#endif
