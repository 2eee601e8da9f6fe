// A stable radix sort of long lines, a byte a pass from the lowest. Arrays are dense, (outer,
// length, inner), and a group sorts a whole line or a part of one. Only the bytes that a line's
// range of keys spans get a pass, so small integers take one or two.
//
// A Key is an unsigned integer of an element's size. A Word holds one, and for argsort its Position
// too, unless those are SEPARATE. Passes go to and fro between `out` and `spare`, to end in `out`.

#define DIGITS 256
#define ALL_ONES ((Key)~(Key)0)
#define SIGN ((Key)(ALL_ONES ^ ALL_ONES >> 1))

typedef struct { Key least, most; } Range;
typedef struct { Word word; Position position; } Item;

// What the parts of a line tell each other.
typedef struct { u64 least, most; Position counts[DIGITS]; } Note;

// One pass of a group over the elements `from` to `to` of its line, at which the pointers start.
typedef struct {
    GLOBAL const Key* x;
    GLOBAL Word *source, *target;
    GLOBAL Position *source_positions, *target_positions;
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
