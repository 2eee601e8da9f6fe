// A program without reductions, where some inputs lie across the output's memory order. A block
// reads a TALL by WIDE tile of each such input along its own rows, and turns it in shared memory.
//
// The macros are those of elementwise.cu. `plane` holds the output's innermost loop, then theirs.
#include "loops.cuh"

enum Access { TURNED, STRIDED };

constexpr int EACH = TALL * WIDE / BLOCK;

#define AT(k, x, y) (outer.offset(k, slab) + (x) * plane.loop[0].stride[k] + (y) * plane.loop[1].stride[k])
#define DECLARE(k, T, ACCESS) T held##k[EACH]; __shared__ T tile##k[ACCESS == TURNED ? WIDE : 1][TALL + 1];
#define FETCH(k, T, ACCESS)                                                                  \
    UNROLLED(e, EACH) {                                                                      \
        const int n = e * BLOCK + threadIdx.x;                                               \
        const Index x = left + (ACCESS == TURNED ? n / TALL : n % WIDE);                     \
        const Index y = top + (ACCESS == TURNED ? n % TALL : n / WIDE);                      \
        held##k[e] = x < width && y < height ? a##k[AT(k, x, y)] : T();                      \
    }
#define SHARE(k, T, ACCESS)                                                                  \
    if (ACCESS == TURNED) UNROLLED(e, EACH) {                                                \
        const int n = e * BLOCK + threadIdx.x;                                               \
        tile##k[n / TALL][n % TALL] = held##k[e];                                            \
    }
#define TAKE(k, T, ACCESS) if (ACCESS == TURNED) held##k[e] = tile##k[n % WIDE][n / WIDE];
#define IN(k) held##k[e]
#define OUT(k) a##k[AT(k, x, y)]
#define POSITION AT(OPERANDS - 1, x, y)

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
    UNROLLED(e, EACH) {
        const int n = e * BLOCK + threadIdx.x;
        const Index x = left + n % WIDE, y = top + n / WIDE;
        if (x < width && y < height) {
            INPUTS(TAKE)
            COMPUTE
        }
    }
}
