// What the core's radix sort asks of a processor's core, where a group is one work-item.

#define BOUNDS
#define SHARED
// Unrolled, the range of 64-bit keys makes Intel's compiler emit an instruction that does not exist.
#define UNROLLED
#define MEET()
#define COUNT_ONE(bin) ++(bin)
#define across_group(range) (range)

FUNCTION void distribute(Pass pass, const Position* totals, const Position* earlier) {
    Position places[DIGITS], start = 0;
    for (int d = 0; d < DIGITS; start += totals[d++]) places[d] = start + earlier[d];
    for (Position i = pass.from; i < pass.to; i++) {
        const Item item = read_item(pass, i);
        write_item(pass, places[digit_of(pass, item)]++, item);
    }
}
