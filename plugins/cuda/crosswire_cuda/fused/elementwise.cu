// A program without reductions. A thread takes PACK neighbours in the output's memory order, and
// loads all their inputs before it stores, as an output may be one of them.
//
// elementwise.py defines PARAMETERS; INPUTS(X) and OUTPUTS(X), which give X each array's number,
// type and access; POSITION_ACCESS; PAIRED, the values that an odd element takes from the one
// before; and COMPUTE, which reads IN(k) and assigns OUT(k).
#include "common/loops.cuh"

typedef Loops<DEPTH, OPERANDS> Nest;

enum Access {
    DENSE,     // The offset is the position.
    PACKED,    // A pack lies in one row, where the stride is 1.
    REPEATED,  // A pack lies in one row, where the stride is 0.
    STRIDED,
};

template <Access ACCESS, class T>
FUNCTION Pack<T, PACK> fetch(const T* p, const Nest& nest, int k, Index first, Index count) {
    if (ACCESS == DENSE) return load_pack<PACK>(p + first, count);
    if (ACCESS == PACKED) return load_pack<PACK>(p + nest.offset(k, first));
    Pack<T, PACK> pack;
    UNROLLED(i, PACK) {
        pack.at[i] = p[nest.offset(k, first + (ACCESS == STRIDED && i < count ? i : 0))];
    }
    return pack;
}

template <Access ACCESS, class T>
FUNCTION void put(T* p, Pack<T, PACK> pack, const Nest& nest, int k, Index first, Index count) {
    if (ACCESS == DENSE) return store_pack(p + first, pack, count);
    if (ACCESS == PACKED) return store_pack(p + nest.offset(k, first), pack);
    UNROLLED(i, PACK) if (i < count) p[nest.offset(k, first + i)] = pack.at[i];
}

#define FETCH(k, T, ACCESS) const auto held##k = fetch<ACCESS>(a##k, nest, k, first, size - first);
#define DECLARE(k, T, ACCESS) Pack<T, PACK> held##k;
#define PUT(k, T, ACCESS) put<ACCESS>(a##k, held##k, nest, k, first, size - first);
#define IN(k) held##k.at[i]
#define OUT(k) held##k.at[i]
#define POSITION (POSITION_ACCESS == DENSE ? first + i : nest.offset(OPERANDS - 1, first + i))

KERNEL __launch_bounds__(BLOCK) elementwise(PARAMETERS, const Index size, const Nest nest) {
    const Index first = ((Index)blockIdx.x * BLOCK + threadIdx.x) * PACK;
    follow();
    if (first >= size) return;
    INPUTS(FETCH)
    OUTPUTS(DECLARE)
    PAIRED
    UNROLLED(i, PACK) { COMPUTE }
    OUTPUTS(PUT)
}
