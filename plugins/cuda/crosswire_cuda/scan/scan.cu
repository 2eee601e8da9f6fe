// Running sums and products. GROUP threads, STEP apart, walk a row piece by piece and carry its
// total along; each takes PACK consecutive elements, BATCH times a piece. Floats add up in 64 bits.
// A product's mantissa then has room for a NORMAL value from each of 256 threads, and a few more.
//
// Few long rows are cut into gridDim.y parts, and a launch with TOTALS first adds up each. Unlike
// a look-back among running blocks, that gives the same bits every time.
#include "common/loops.cuh"
#include "common/group.cuh"

KERNEL __launch_bounds__(BLOCK, 1024 / BLOCK) scan(
    const T* x, R* out,
#if CUT
    Value* totals,
#endif
    const Index rows, const Index part_length, const Loops<DEPTH, 2> across,
    const Loops<1, 2> along
) {
    const auto join = [](Value a, Value b) { return COMBINE; };
    static_assert(GROUP <= 256 && PACK <= 4, "a product would leave the range of its mantissa");
    const int member = threadIdx.x / STEP % GROUP;
    const Index own = (Index)blockIdx.x * (BLOCK / GROUP) + group_number<STEP, GROUP>();
    const bool wanted = own < rows;
    const Index row = wanted ? own : rows - 1, begin = blockIdx.y * part_length;
    const Index end = min(along.loop[0].length, begin + part_length);
    x += across.offset(0, row);
    out += across.offset(1, row);
    Value carry = IDENTITY;
    follow();
#if CUT
    totals += (i64)row * gridDim.y;
    if (!TOTALS) {
        for (int part = member; part < blockIdx.y; part += GROUP)
            carry = NORMAL(join(carry, totals[part]));
        carry = join_group<STEP, GROUP, 2>(carry, join);
        carry = NORMAL(carry);
    }
#endif

    for (Index start = begin; start < end; start += BATCH * GROUP * PACK) {
        Pack<T, PACK> held[BATCH] = {};
#define FIRST (start + (b * GROUP + member) * PACK)
        UNROLLED(b, BATCH) {
            if (!UNIT_IN) {
                UNROLLED(i, PACK) if (FIRST + i < end)
                    held[b].at[i] = x[(FIRST + i) * along.step(0)];
            } else if (FIRST < end) {
                held[b] = load_pack<PACK>(x + FIRST, end - FIRST);
            }
        }
        UNROLLED(b, BATCH) {
            Value running[PACK];
            UNROLLED(i, PACK) {
                const Value value = FIRST + i < end ? VALUE(held[b].at[i]) : IDENTITY;
                running[i] = i ? join(running[i - 1], value) : value;
            }
            Value before = NORMAL(running[PACK - 1]);
            if (TOTALS) {
                carry = NORMAL(join(carry, before));
                continue;
            }
            const Value total = b % 2 ? scan_group<STEP, GROUP, 1>(before, IDENTITY, join)
                                      : scan_group<STEP, GROUP, 0>(before, IDENTITY, join);
            before = join(carry, before);
            carry = NORMAL(join(carry, total));
            Pack<R, PACK> results;
            UNROLLED(i, PACK) {
                const Value value = join(before, running[i]);
                results.at[i] = RESULT;
            }
            if (!UNIT_OUT) {
                UNROLLED(i, PACK) if (wanted && FIRST + i < end)
                    out[(FIRST + i) * along.step(1)] = results.at[i];
            } else if (wanted && FIRST < end) {
                store_pack(out + FIRST, results, end - FIRST);
            }
        }
        if (BATCH % 2 && STEP * GROUP > WARP && !TOTALS) __syncthreads();
    }

#if CUT
    if (TOTALS) {
        carry = join_group<STEP, GROUP, 2>(carry, join);
        if (wanted && member == 0) totals[blockIdx.y] = NORMAL(carry);
    }
#endif
}
