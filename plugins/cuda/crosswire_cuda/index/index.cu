// Gather and scatter. `nest` runs over the selected elements, and gives for each its offset in x
// (but for the indexed axes), its offset in the other array, and its pick: a position in `picks`,
// the loops of the index arrays. A thread moves BATCH packs of PACK neighbours of type T.
//
// Of the picks that name one place, the last must win. A table finds it: entry 0 is empty, and any
// other is 1 + the last pick so far of some place.
#include "common/loops.cuh"
#include "common/indices.cuh"

typedef ENTRY Entry;

struct Place { Index offset, number; bool found; };

struct Selection {
    const void* arrays[COUNT];
    Pack<i64, 2>* bad_index;
    const Loops<PICKS, COUNT>& picks;
    const List<Index, 2 * COUNT>& axes;  // The lengths of the indexed axes, then their strides.

    FUNCTION Place operator()(Index pick) const {
        Place place = {0, 0, true};
        UNROLLED(k, COUNT) {
            const Index at = picks.offset(k, pick);
            i64 index = WIDE_INDICES >> k & 1 ? ((i64*)arrays[k])[at] : ((i32*)arrays[k])[at];
            if (!resolve(index, axes[k], bad_index)) return {0, 0, false};
            place.offset += (Index)index * axes[COUNT + k];
            place.number = place.number * axes[k] + (Index)index;
        }
        return place;
    }
};

// With DIRECT the table has an entry for every place. Otherwise it has 2^bits, and is hashed.
FUNCTION Index home(Index number, int bits) {
    return DIRECT ? number : (u64)number * 0x9e3779b97f4a7c15ull >> (64 - bits);
}

FUNCTION void enter(Entry* table, int bits, Selection select, Index pick) {
    const Place place = select(pick);
    if (!place.found) return;
    Index at = home(place.number, bits);
    if (!DIRECT)
        for (Entry other; (other = atomicCAS(table + at, 0, (Entry)pick + 1));
             at = (at + 1) & (((Index)1 << bits) - 1))
            if (select(other - 1).number == place.number) break;
    atomicMax(table + at, (Entry)pick + 1);
}

FUNCTION bool is_last(const Entry* table, int bits, Selection select, Index pick, Index number) {
    for (Index at = home(number, bits);; at = (at + 1) & (((Index)1 << bits) - 1)) {
        if (table[at] == (Entry)pick + 1) return true;
        if (DIRECT || select(table[at] - 1).number == number) return false;
    }
}

#define SELECTION                                                                         \
    Pack<i64, 2>* bad_index, const Index size, const Index count, const i32 bits,         \
        const Loops<DEPTH, 3> nest, const Loops<PICKS, COUNT> picks,                      \
        const List<Index, 2 * COUNT> axes
#define SELECT {{INDEX_NAMES}, bad_index, picks, axes}

#if defined(GATHER)

KERNEL __launch_bounds__(BLOCK) gather(const T* x, INDEX_PARAMETERS, T* out, SELECTION) {
    const Selection select = SELECT;
    const Index start = ((Index)blockIdx.x * (BLOCK * BATCH) + threadIdx.x) * PACK;
    Place places[BATCH];
    Pack<T, PACK> held[BATCH] = {};
    follow();
#define EACH_PACK \
    UNROLLED(b, BATCH) if (const Index first = start + b * (BLOCK * PACK); first < size)
    EACH_PACK places[b] = select(nest.offset(2, first));
    EACH_PACK if (places[b].found)
        held[b] = load_pack<PACK>(x + nest.offset(0, first) + places[b].offset);
    EACH_PACK store_pack(out + first, held[b]);
}

#elif defined(CLAIM)

KERNEL __launch_bounds__(BLOCK)
claim(T* x, const T* values, INDEX_PARAMETERS, Entry* table, SELECTION) {
    const Index pick = (Index)blockIdx.x * BLOCK + threadIdx.x;
    follow();
    if (pick < count) enter(table, bits, SELECT, pick);
}

#else

// With few picks, each block makes the table for itself, which saves two launches.
KERNEL __launch_bounds__(BLOCK) scatter(
    T* x, const T* values, INDEX_PARAMETERS,
#if !OWN_TABLE
    const Entry* table,
#endif
    SELECTION
) {
    const Selection select = SELECT;
    follow();
#if OWN_TABLE
    __shared__ Entry table[OWN_TABLE];
    for (int at = threadIdx.x; at < 1 << bits; at += BLOCK) table[at] = 0;
    __syncthreads();
    for (int pick = threadIdx.x; pick < count; pick += BLOCK) enter(table, bits, select, pick);
    __syncthreads();
#endif
    for (Index first = ((Index)blockIdx.x * BLOCK + threadIdx.x) * PACK; first < size;
         first += (Index)gridDim.x * (BLOCK * PACK)) {
        const Index pick = nest.offset(2, first);
        const Pack<T, PACK> pack = load_pack<PACK>(values + nest.offset(1, first));
        const Place place = select(pick);
        if (place.found && is_last(table, bits, select, pick, place.number))
            store_pack(x + nest.offset(0, first) + place.offset, pack);
    }
}

#endif
