// segment_sum by integer atomics, whose result does not depend on their order. For floats, one
// launch finds each output cell's largest exponent, and the next adds in fixed point below it,
// with LIMBS words of 62 - headroom bits. A complex number is two cells.
//
// With PRIVATE, a block first gathers in shared memory, where it keeps `copies` of every cell.
#include "common/loops.cuh"
#include "common/indices.cuh"

constexpr int BIAS = 1100, NOT_FINITE = 4096;
enum { UPWARD = 1, DOWNWARD = 2 };  // The infinities that a cell has met. A NaN is both.

#define PARAMETERS                                                                               \
    const T* x, const ID* ids, R* out, u64* sums, Pack<i64, 2>* bad_index, const Index size,     \
        const Index count, const Index width, const Index cells, const i32 headroom,             \
        const i32 copies, const Loops<DEPTH, 3> nest
#define TOPS ((u32*)(sums + (i64)cells * LIMBS))
#define OWN_COPY(cell) ((cell) * copies + (threadIdx.x & (copies - 1)))
#define EACH_SHARED(i, n) for (int i = threadIdx.x; i < (n); i += BLOCK)

// Calls use(value, cell) for this thread's elements. The operands of `nest` are x, ids and the
// cell within a row.
template <class Use> FUNCTION void walk(PARAMETERS, Use use) {
    for (Index start = (Index)blockIdx.x * (BLOCK * BATCH) + threadIdx.x; start < size;
         start += (Index)gridDim.x * (BLOCK * BATCH)) {
        T held[BATCH];
        i64 id[BATCH];
#define EACH_ELEMENT UNROLLED(b, BATCH) if (const Index at = start + b * BLOCK; at < size)
        EACH_ELEMENT held[b] = x[nest.offset(0, at)], id[b] = ids[nest.offset(1, at)];
        EACH_ELEMENT if (resolve(id[b], count, bad_index))
            use(LOAD(held[b]), (Index)id[b] * width + nest.offset(2, at));
    }
}
#define ARGUMENTS x, ids, out, sums, bad_index, size, count, width, cells, headroom, copies, nest

FUNCTION int scale(u32 top, int headroom) { return 61 - headroom - ((int)top - BIAS); }

#if defined(MEASURE)

KERNEL __launch_bounds__(BLOCK) measure(PARAMETERS) {
    __shared__ u32 own[PRIVATE + 1];
    follow();
    if (PRIVATE) {
        EACH_SHARED(i, cells * copies) own[i] = 0;
        __syncthreads();
    }
    walk(ARGUMENTS, [&](Value value, Index cell) {
        const u32 top = !isfinite(value) ? NOT_FINITE : value == 0 ? 0 : ilogb(value) + BIAS;
        if (PRIVATE) atomicMax(own + OWN_COPY(cell), top);
        else if (top > TOPS[cell]) atomicMax(TOPS + cell, top);
    });
    if (PRIVATE) {
        __syncthreads();
        EACH_SHARED(i, cells * copies) if (own[i] > TOPS[i / copies])
            atomicMax(TOPS + i / copies, own[i]);
    }
}

#elif defined(ACCUMULATE)

KERNEL __launch_bounds__(BLOCK) accumulate(PARAMETERS) {
    __shared__ u64 own[PRIVATE * LIMBS + 1];
    follow();
    if (PRIVATE) {
        EACH_SHARED(i, cells * copies * LIMBS) own[i] = 0;
        __syncthreads();
    }
    walk(ARGUMENTS, [&](Value value, Index cell) {
        u64* const to = PRIVATE ? own + OWN_COPY(cell) * LIMBS : sums + (i64)cell * LIMBS;
#if FLOATING_POINT
        const u32 top = TOPS[cell];
        if (top == NOT_FINITE) {
            const u64 met = (value < 0 ? 0 : UPWARD) | (value > 0 ? 0 : DOWNWARD);
            if (!isfinite(value)) atomicOr(sums + (i64)cell * LIMBS, met);
            return;
        }
        const Value scaled = ldexp(value, scale(top, headroom)), whole = rint(scaled);
        atomicAdd(to, (u64)(i64)whole);
        if (LIMBS > 1) atomicAdd(to + 1, (u64)(i64)rint(ldexp(scaled - whole, 62 - headroom)));
#else
        atomicAdd(to, (u64)value);
#endif
    });
    if (PRIVATE) {
        __syncthreads();
        EACH_SHARED(i, cells * LIMBS) {
            u64 sum = 0;
            for (int copy = 0; copy < copies; copy++)
                sum += own[(i / LIMBS * copies + copy) * LIMBS + i % LIMBS];
            if (sum) atomicAdd(sums + i, sum);
        }
    }
}

#else

KERNEL __launch_bounds__(BLOCK) conclude(PARAMETERS) {
    const Index cell = (Index)blockIdx.x * BLOCK + threadIdx.x;
    follow();
    if (cell >= cells) return;
    const i64* const sum = (const i64*)sums + (i64)cell * LIMBS;
#if FLOATING_POINT
    f64 total = sum[0];
    if (LIMBS > 1) total += ldexp((f64)sum[1], headroom - 62);
    total = ldexp(total, -scale(TOPS[cell], headroom));
    if (TOPS[cell] == NOT_FINITE)
        total = sum[0] == UPWARD ? INFINITY : sum[0] == DOWNWARD ? -INFINITY : NAN;
#else
    const i64 total = sum[0];
#endif
    out[cell] = RESULT;
}

#endif
