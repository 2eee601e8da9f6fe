// A program without reductions. A thread takes BATCH packs of PACK neighbours in the output's
// memory order, and loads them all before it computes. An output may be one of the inputs.
//
// elementwise.py defines PARAMETERS; INPUTS(X) and OUTPUTS(X), which give X each array's number
// and access; and COMPUTE, which reads IN(k) and assigns OUT(k).
#include "loops.cuh"

typedef Loops<DEPTH, OPERANDS> Nest;

enum Access {
    DENSE,    // The offset is the position.
    PACKED,   // A pack lies in one row, where the stride is 1.
    REPEATED, // A pack lies in one row, where the stride is 0.
    STRIDED,
};

template <Access ACCESS, class T>
FUNCTION Pack<T, PACK> fetch(const T* p, const Nest& nest, int k, Index first, Index count) {
    if (ACCESS == DENSE) return load_pack<PACK>(p + first, count);
    if (ACCESS == PACKED) return load_pack<PACK>(p + nest.offset(k, first));
    Pack<T, PACK> pack;
    UNROLLED(i, PACK) pack.at[i] = p[nest.offset(k, first + (ACCESS == STRIDED && i < count ? i : 0))];
    return pack;
}

template <Access ACCESS, class T>
FUNCTION void put(T* p, const Pack<T, PACK>& pack, const Nest& nest, int k, Index first, Index count) {
    if (ACCESS == DENSE) return store_pack(p + first, pack, count);
    if (ACCESS == PACKED) return store_pack(p + nest.offset(k, first), pack);
    UNROLLED(i, PACK) if (i < count) p[nest.offset(k, first + i)] = pack.at[i];
}

#define DECLARE(k, T, ACCESS) Pack<T, PACK> held##k[BATCH];
#define FETCH(k, T, ACCESS) held##k[b] = fetch<ACCESS>(a##k, nest, k, first, size - first);
#define PUT(k, T, ACCESS) put<ACCESS>(a##k, held##k[b], nest, k, first, size - first);
#define IN(k) held##k[b].at[i]
#define OUT(k) held##k[b].at[i]
#define POSITION nest.offset(OPERANDS - 1, first + i)

KERNEL __launch_bounds__(BLOCK) elementwise(PARAMETERS, const Index size, const Nest nest) {
    const Index start = ((Index)blockIdx.x * (BLOCK * BATCH) + threadIdx.x) * PACK;
    INPUTS(DECLARE)
    OUTPUTS(DECLARE)
    follow();
    UNROLLED(b, BATCH) {
        const Index first = start + b * (BLOCK * PACK);
        if (first < size) { INPUTS(FETCH) }
    }
    UNROLLED(b, BATCH) {
        const Index first = start + b * (BLOCK * PACK);
        if (first < size) {
            UNROLLED(i, PACK) { COMPUTE }
            OUTPUTS(PUT)
        }
    }
}
