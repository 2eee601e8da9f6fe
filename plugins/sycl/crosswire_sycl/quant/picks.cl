// Groups the picks of a product with experts, each of which has its own work-items.

// Only picks within so many form a group, which bounds the search.
#define WINDOW 2048

typedef struct { i64 count, experts, sharing, pitch, height; } Picks;

// Of the picks of one expert, the first of every TOKENS leads a group. It gets the number of
// members, itself among them, and the last one fills up `members`. Any other pick gets 0.
FUNCTION int group_of(
    global const Index* picks, const Picks* sizes, i64 pick, global i64* bad, i64* expert,
    i64* members
) {
    const i64 given = picks[pick], start = pick / WINDOW * WINDOW;
    *expert = given < 0 ? given + sizes->experts : given;
    if ((u64)*expert >= (u64)sizes->experts) {
        bad[0] = given, bad[1] = sizes->experts;
        return 0;
    }
    int rank = 0, count = 0;
    if (TOKENS > 1)
        for (i64 i = start; i < pick; i++) rank += picks[i] == given;
    if (rank % TOKENS) return 0;
    for (i64 i = pick; i < min(start + WINDOW, sizes->count) && count < TOKENS; i++)
        if (picks[i] == given) members[count++] = i;
    for (int t = count; t < TOKENS; t++) members[t] = members[count - 1];
    return count;
}
