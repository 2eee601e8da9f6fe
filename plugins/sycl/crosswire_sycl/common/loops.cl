// Nested loops, as loops.py packs them: the innermost first, with each operand's stride in each.

// The CPU runtime leaves a kernel scalar that says it has vectors of its own.
#define SCALAR_KERNEL __attribute__((vec_type_hint(float4))) KERNEL
#define SUB_GROUP_KERNEL(lanes) \
    __attribute__((reqd_work_group_size(lanes, 1, 1), intel_reqd_sub_group_size(lanes))) KERNEL

// A CPU loads a volatile operand lane by lane, up to ten times as fast as it gathers.
#if SINGLY
#define LANEWISE volatile
#else
#define LANEWISE
#endif

#define LOOPS(DEPTH, COUNT) struct { i64 length[DEPTH], stride[COUNT][DEPTH]; }
#define DEPTH_OF(loops) ((int)(sizeof(loops.length) / sizeof(i64)))
#define UNROLLED(i, n) _Pragma("unroll") for (int i = 0; i < (n); i++)

// The compiler shares the divisions among the operands.
FUNCTION i64 offset_in(const i64* length, const i64* stride, int depth, u64 position) {
    i64 sum = 0;
    UNROLLED(i, depth - 1) {
        sum += position % length[i] * stride[i];
        position /= length[i];
    }
    return sum + position * stride[depth - 1];
}

// Where operand k is at a row-major position in the loops from `first` outwards.
#define OFFSET(loops, first, k, position) \
    offset_in(loops.length + first, loops.stride[k] + first, DEPTH_OF(loops) - first, position)

// Operand k's stride from lane to lane. Only where KNOWN_STEPS has it can a load be one vector.
#ifdef KNOWN_STEPS
#define UNKNOWN 0x7fff
FUNCTION i64 known_or(int k, i64 given) {
    const int known[] = {KNOWN_STEPS};
    return known[k] == UNKNOWN ? given : known[k];
}
#define STEP(loops, k) known_or(k, loops.stride[k][0])
#endif
