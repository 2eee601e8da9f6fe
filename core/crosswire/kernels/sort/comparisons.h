// Sorting short lines, and searching. Arrays are dense: (outer, length, inner), sorted along the
// middle. E is an element in memory and T its value. NaN is greatest, and ties go by position.

FUNCTION int below(T a, T b) { return (a < b) | ((b != b) & (a == a)); }

#define ITEM (GROUP_ID * GROUP + LOCAL_ID)

#if defined(SEARCH)
// Halves by arithmetic alone, so that neighbouring work-items never part ways.
KERNEL search(GLOBAL const E* table, GLOBAL const E* values, GLOBAL i64* out, i64 count,
              i64 length) {
    if (ITEM >= count) return;
    const T value = VALUE(values[ITEM]);
#define PASSES(at) (RIGHT ? !below(value, VALUE(table[at])) : below(VALUE(table[at]), value))
    i64 low = 0;
    for (i64 left = length; left > 1; left -= left / 2)
        low += PASSES(low + left / 2 - 1) * (left / 2);
    out[ITEM] = low + PASSES(low);
}

#else
FUNCTION int precedes(T a, int i, T b, int j) {
    const int less = below(a, b), more = below(b, a);
    return (DESCENDING ? more : less) | (!(less | more) & (i < j));
}

#if defined(RANK)
// Each work-item counts the elements of its line that precede its own.
KERNEL rank(GLOBAL const E* x, GLOBAL OUT* out, i64 count, i64 length, i64 inner) {
    if (ITEM >= count) return;
    const int own = ITEM / inner % length;
    const i64 start = ITEM - own * inner;
    const T value = VALUE(x[ITEM]);
    int place = 0;
    for (int i = 0; i < length; i++) place += precedes(VALUE(x[start + i * inner]), i, value, own);
    out[start + place * inner] = POSITIONS ? (OUT)own : (OUT)x[ITEM];
}

#else
// A group sorts a line of up to SPAN elements in local memory. Every comparison of this network
// points the same way, so those that reach past the line's end are simply left out.
KERNEL bitonic(GLOBAL const E* x, GLOBAL OUT* out, i64 length, i64 inner) {
    LOCAL E kept[SPAN];
    LOCAL u16 from[SPAN];
    const i64 start = GROUP_ID / inner * length * inner + GROUP_ID % inner;
    for (int i = LOCAL_ID; i < length; i += GROUP) kept[i] = x[start + i * inner], from[i] = i;
    for (int run = 1; run < length; run *= 2)
        for (int gap = run; gap; gap /= 2) {
            BARRIER();
            for (int pair = LOCAL_ID; pair < SPAN / 2; pair += GROUP) {
                const int i = pair + (pair & -gap), j = i ^ (gap == run ? 2 * gap - 1 : gap);
                if (j >= length) continue;
                const E a = kept[i], b = kept[j];
                const u16 p = from[i], q = from[j];
                if (precedes(VALUE(b), q, VALUE(a), p))
                    kept[i] = b, kept[j] = a, from[i] = q, from[j] = p;
            }
        }
    BARRIER();
    for (int i = LOCAL_ID; i < length; i += GROUP)
        out[start + i * inner] = POSITIONS ? (OUT)from[i] : (OUT)kept[i];
}
#endif
#endif
