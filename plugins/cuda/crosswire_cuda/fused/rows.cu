// A program with reductions along rows. GROUP threads share a row, and each holds BATCH packs of
// PACK elements of every value in registers, so that memory is read and written once.
//
// A longer row is held by the CLUSTER blocks of a cluster, on cards that have those.
// A row too long for that is cut into gridDim.y parts and takes a launch for each pass. A block
// then walks its part piece by piece, and leaves its totals for the later launches to join.
//
// Where rows do not start on a pack, the packs follow the alignment of LEADING_ROW, and each
// thread also holds LOOSE single elements from the row's two ends.
//
// rowcode.py defines PARAMETERS, TOTAL_BYTES, LEADING_ROW and BODY, with the macros here. The
// threads of a group lie STEP apart: 1 where a row's elements are neighbours in memory, else its
// rows' are.
#include "common/loops.cuh"
#include "common/group.cuh"
#include "common/peeling.cuh"

// The margin lets an operand that is out of step with the leading row read past a pack's ends.
typedef Peeled<PEELS ? PACK : 1, PEELS ? PACK - 1 : 0> Row;

constexpr int PACKED = BATCH * PACK, LOOSE = (Row::MOST_LOOSE + GROUP - 1) / GROUP;
constexpr int HELD = PACKED + LOOSE, PIECE = GROUP * PACKED;

// Element e of this thread, as an index along the row. Loose elements belong to the first piece.
#define IN_BODY(e) (start + ((e) / PACK * GROUP + member) * PACK)
#define IN_ENDS(e) (((e) - PACKED) * GROUP + member)
#define ALONG(e) ((e) < PACKED ? peel.head + IN_BODY(e) + (e) % PACK : peel.loose(IN_ENDS(e)))
#define INSIDE(e) \
    ((e) < PACKED ? IN_BODY(e) < peel.body : start == 0 && IN_ENDS(e) < width - peel.body)
#define EACH_LOOSE _Pragma("unroll") for (int e = PACKED; e < HELD; e++)
#define EACH UNROLLED(e, HELD)
#define ROW_OF(k) (a##k + across.offset(k, row))
#define POSITION (across.offset(OPERANDS - 1, row) + ALONG(e) * along.step(OPERANDS - 1))

template <bool FIRST, class A, class B> struct Either { typedef A Type; };
template <class A, class B> struct Either<false, A, B> { typedef B Type; };

// Narrow elements stay packed in words until they are used, which saves registers.
template <class T> struct Held {
    static constexpr bool WORDS = sizeof(T) < 4 && sizeof(T) * PACK >= 4;
    Pack<typename Either<WORDS, u32, T>::Type, WORDS ? sizeof(T) * PACK / 4 : PACK> packs[BATCH];
    T loose[LOOSE + 1];

    FUNCTION T operator[](int e) const {
        if (e >= PACKED) return loose[e - PACKED];
        T element;
        memcpy(&element, (const char*)packs + e * sizeof(T), sizeof(T));
        return element;
    }

    FUNCTION void load_out_of_step(int b, const T* p) {
        if constexpr (PEELS) {
            const auto words = load_shifted<PACK>(p);
            memcpy(packs + b, &words, sizeof(words));
        }
    }
};

// Past the row's end a thread holds zeros, which it neither counts nor stores.
#define FETCH(k, T, UNIT, held)                                                              \
    Held<T> held = {};                                                                       \
    {                                                                                        \
        const T* const p = ROW_OF(k);                                                        \
        const Index step = UNIT ? 1 : along.step(k);                                         \
        EACH_LOOSE if (INSIDE(e)) held.loose[e - PACKED] = p[ALONG(e) * step];               \
        if (UNIT && is_aligned<PACK>(p + peel.head)) {                                       \
            UNROLLED(b, BATCH) if (INSIDE(b * PACK))                                         \
                held.packs[b] = ((const Held<T>*)(p + ALONG(b * PACK)))->packs[0];           \
        } else if (UNIT && PEELS) {                                                          \
            UNROLLED(b, BATCH) if (INSIDE(b * PACK))                                         \
                held.load_out_of_step(b, p + ALONG(b * PACK));                               \
        } else {                                                                             \
            UNROLLED(e, PACKED) if (INSIDE(e)) {                                             \
                const T element = p[ALONG(e) * step];                                        \
                memcpy((char*)held.packs + e * sizeof(T), &element, sizeof(T));              \
            }                                                                                \
        }                                                                                    \
    }

#define PUT(k, T, UNIT, value)                                                               \
    if (T* const p = ROW_OF(k); wanted) {                                                    \
        const Index step = UNIT ? 1 : along.step(k);                                         \
        UNROLLED(b, BATCH) if (INSIDE(b * PACK)) {                                           \
            Pack<T, PACK> pack;                                                              \
            UNROLLED(i, PACK) { const int e = b * PACK + i; pack.at[i] = value; }            \
            store_pack(p + ALONG(b * PACK) * step, pack);                                    \
        }                                                                                    \
        EACH_LOOSE if (INSIDE(e)) p[ALONG(e) * step] = value;                                \
    }

// A thread that holds a whole short row would store to a different sector in each lane. So the
// warp lines its rows up in shared memory, and stores them as the one run that they are.
#define PUT_SHORT(k, T, value)                                                               \
    {                                                                                        \
        const int lane = threadIdx.x % WARP;                                                 \
        T* const run = room<T, BLOCK * HELD, 4>() + (threadIdx.x - lane) * HELD;             \
        const Index first = (own - lane) * HELD, left = rows * HELD - first;                 \
        __syncwarp();                                                                        \
        EACH run[lane * HELD + e] = value;                                                   \
        __syncwarp();                                                                        \
        EACH if (const int i = e * WARP + lane; i < left) a##k[first + i] = run[i];          \
    }

#define PUT_ONCE(k, value) if (wanted && member == 0 && blockIdx.y == 0) *ROW_OF(k) = value;

template <class T, int N> struct Totals { T at[N]; };

#define JOIN(TURN, all, join)                                                                \
    all = join_cluster<TURN>(join_group<STEP, GROUP, TURN>(all, join), join, member);

// Every other launch walks backward, so that it starts on what the cache still holds.
#define PIECES(BACKWARD)                                                                     \
    for (Index piece = blockIdx.y, start, pieces = (peel.body + PIECE - 1) / PIECE;          \
         start = (BACKWARD ? pieces - 1 - piece : piece) * PIECE, piece < pieces;            \
         piece += gridDim.y)
#define TOTAL(T, slot, part)                                                                 \
    ((T*)(totals + (i64)slot * rows * gridDim.y * TOTAL_BYTES))                              \
        [STEP == 1 ? (i64)row * gridDim.y + part : (i64)part * rows + row]
#define LEAVE(T, slot, total) if (wanted && member == 0) TOTAL(T, slot, blockIdx.y) = total;
#define PARTS _Pragma("unroll 4") for (int part = member; part < gridDim.y; part += GROUP)

#if CLUSTER > 1
#define IN_CLUSTERS __cluster_dims__(1, CLUSTER, 1)

// A block may be written to only once it runs.
FUNCTION void meet_cluster() {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// Each block leaves its total in the shared memory of all.
template <int TURN, class T, class Join> FUNCTION T join_cluster(T total, Join join, int member) {
    T* const totals = room<T, CLUSTER * STEP, 2 + TURN>() + threadIdx.x % STEP;
    if (member < CLUSTER) {
        T* theirs;
        asm("mapa.u64 %0, %1, %2;" : "=l"(theirs) : "l"(totals), "r"(member));
        theirs[blockIdx.y * STEP] = total;
    }
    meet_cluster();
    total = totals[0];
    UNROLLED(i, CLUSTER - 1) total = join(total, totals[(i + 1) * STEP]);
    return total;
}
#else
#define IN_CLUSTERS
FUNCTION void meet_cluster() {}
template <int TURN, class T, class Join> FUNCTION T join_cluster(T total, Join, int) {
    return total;
}
#endif

KERNEL __launch_bounds__(BLOCK) IN_CLUSTERS rows(
    PARAMETERS,
#if CUT
    char* totals,
#endif
    const Index rows, const Loops<DEPTH, OPERANDS> across, const Loops<1, OPERANDS> along
) {
    const int member = threadIdx.x / STEP % GROUP;
    const Index own = (Index)blockIdx.x * (BLOCK / GROUP) + group_number<STEP, GROUP>();
    // Spare threads repeat the last row, as they must reach every barrier.
    const bool wanted = own < rows;
    const Index row = wanted ? own : rows - 1, width = along.loop[0].length;
    const Index start = CLUSTER > 1 ? blockIdx.y * PIECE : 0;
    const Row peel(LEADING_ROW, width);
    meet_cluster();
    follow();
    BODY
}
