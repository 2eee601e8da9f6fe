// A program without reductions, where some inputs lie across the output's memory order. A block
// reads a TALL by WIDE tile of each such input along its own rows, and turns it in shared memory.
//
// The macros are those of elementwise.cu. `plane` holds the output's innermost loop, then theirs.
#include "common/loops.cuh"

enum Access { TURNED, STRIDED };

// A thread's element e of the tile. The part that depends on e alone is known at compile time.
struct Spot { int x, y, dx, dy; };

FUNCTION Spot spot(Access access, int e) {
    const u32 side = access == TURNED ? TALL : WIDE;
    const int fast = threadIdx.x % side, slow = threadIdx.x / side;
    const int more_fast = e * BLOCK % side, more_slow = e * BLOCK / side;
    return access == TURNED ? Spot{slow, fast, more_slow, more_fast}
                            : Spot{fast, slow, more_fast, more_slow};
}

constexpr int HELD = TALL * WIDE / BLOCK;

#define EACH(ACCESS) UNROLLED(e, HELD) if (const Spot s = spot(ACCESS, e); true)
#define INSIDE (s.dx < width - left - s.x && s.dy < height - top - s.y)
#define WITHIN(k, x, y) ((x) * plane.loop[0].stride[k] + (y) * plane.loop[1].stride[k])
#define CORNER(k) (outer.offset(k, slab) + WITHIN(k, left + s.x, top + s.y))
#define ELEMENT(k) (a##k + CORNER(k))[WITHIN(k, s.dx, s.dy)]
#define IN_TILE(k) tile##k[s.x + s.dx][s.y + s.dy]

#define DECLARE(k, T, ACCESS) \
    T held##k[HELD];          \
    __shared__ T tile##k[ACCESS == TURNED ? WIDE : 1][TALL + (sizeof(T) < 4 ? 4 / sizeof(T) : 1)];
#define FETCH(k, T, ACCESS) EACH(ACCESS) held##k[e] = INSIDE ? ELEMENT(k) : T();
#define SHARE(k, T, ACCESS) if (ACCESS == TURNED) EACH(TURNED) IN_TILE(k) = held##k[e];
#define TAKE(k, T, ACCESS) if (ACCESS == TURNED) EACH(STRIDED) held##k[e] = IN_TILE(k);
#define IN(k) held##k[e]
#define OUT(k) ELEMENT(k)
#define POSITION (CORNER(OPERANDS - 1) + WITHIN(OPERANDS - 1, s.dx, s.dy))

KERNEL __launch_bounds__(BLOCK)
tiled(PARAMETERS, const Loops<2, OPERANDS> plane, const Loops<DEPTH, OPERANDS> outer) {
    const Index width = plane.loop[0].length, height = plane.loop[1].length;
    const u32 across = (width + WIDE - 1) / WIDE, down = (height + TALL - 1) / TALL;
    const Index left = (Index)(blockIdx.x % across) * WIDE;
    const Index top = (Index)(blockIdx.x / across % down) * TALL, slab = blockIdx.x / across / down;
    INPUTS(DECLARE)
    follow();
    INPUTS(FETCH)
    INPUTS(SHARE)
    __syncthreads();
    INPUTS(TAKE)
    EACH(STRIDED) if (INSIDE) { COMPUTE }
}
