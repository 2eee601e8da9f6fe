// A program with reductions along rows. GROUP threads share a row, and each holds BATCH packs of
// PACK elements of every value in registers, so that memory is read and written once.
//
// A row too long for that is cut into gridDim.y parts and takes a launch for each pass. A block
// then walks its part piece by piece, and leaves its totals for the later launches to join.
//
// rows.py defines PARAMETERS, and BODY in terms of the macros here. The threads of a group lie
// STEP apart: 1 where a row's elements are neighbours in memory, else its rows' are.
#include "loops.cuh"
#include "group.cuh"

constexpr int HELD = BATCH * PACK, PIECE = GROUP * HELD;

// Element e of this thread, as an index along the row.
#define ALONG(e) (start + ((e) / PACK * GROUP + member) * PACK + (e) % PACK)
#define INSIDE(e) (ALONG((e) / PACK * PACK) < width)
#define EACH UNROLLED(e, HELD)
#define ROW_OF(k) (a##k + across.offset(k, row))
#define POSITION (across.offset(OPERANDS - 1, row) + ALONG(e) * along.step(OPERANDS - 1))

// Past the row's end a thread holds zeros, which it neither counts nor stores.
#define FETCH(k, T, UNIT, held)                                                              \
    {                                                                                        \
        const T* const p = ROW_OF(k);                                                        \
        if (UNIT && is_aligned<PACK>(p)) {                                                   \
            UNROLLED(b, BATCH) {                                                             \
                Pack<T, PACK> pack = {};                                                     \
                if (INSIDE(b * PACK)) pack = *(const Pack<T, PACK>*)(p + ALONG(b * PACK));   \
                UNROLLED(i, PACK) held[b * PACK + i] = pack.at[i];                           \
            }                                                                                \
        } else {                                                                             \
            EACH held[e] = INSIDE(e) ? p[ALONG(e) * (UNIT ? 1 : along.step(k))] : T();       \
        }                                                                                    \
    }

#define PUT(k, T, UNIT, value)                                                               \
    UNROLLED(b, BATCH) if (wanted && INSIDE(b * PACK)) {                                     \
        Pack<T, PACK> pack;                                                                  \
        UNROLLED(i, PACK) { const int e = b * PACK + i; pack.at[i] = value; }                \
        store_pack(ROW_OF(k) + ALONG(b * PACK) * (UNIT ? 1 : along.step(k)), pack);          \
    }

#define PUT_ONCE(k, value) if (wanted && member == 0 && blockIdx.y == 0) *ROW_OF(k) = value;

#define JOIN(TURN, T, total, COMBINE) \
    total = join_group<STEP, GROUP, TURN>(total, [](T a, T b) { return COMBINE; });

#define PIECES for (Index start = (Index)blockIdx.y * PIECE; start < width; start += (Index)gridDim.y * PIECE)
#define TOTALS(T, slot) ((T*)(totals + (i64)slot * rows * gridDim.y * 16) + (i64)row * gridDim.y)
#define LEAVE(T, slot, total) if (wanted && member == 0) TOTALS(T, slot)[blockIdx.y] = total;
#define PARTS for (int part = member; part < gridDim.y; part += GROUP)

KERNEL __launch_bounds__(BLOCK) rows(
    PARAMETERS,
#if CUT
    char* totals,
#endif
    const Index rows, const Loops<DEPTH, OPERANDS> across, const Loops<1, OPERANDS> along
) {
    const int member = threadIdx.x / STEP % GROUP;
    const Index own = (Index)blockIdx.x * (BLOCK / GROUP) + (STEP == 1 ? threadIdx.x / GROUP : threadIdx.x % STEP);
    // Spare threads repeat the last row, as they must reach every barrier.
    const bool wanted = own < rows;
    const Index row = wanted ? own : rows - 1, width = along.loop[0].length, start = 0;
    follow();
    BODY
}
