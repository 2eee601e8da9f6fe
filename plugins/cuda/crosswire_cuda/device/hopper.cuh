// What Hopper's pipelines share: 16-bit floats, rings in shared memory, and `wgmma`'s bookkeeping.

#define FUNCTION __device__ __forceinline__
#define UNROLLED(i, n) _Pragma("unroll") for (int i = 0; i < (n); i++)

typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef long long i64;
typedef float f32, float32;

constexpr int WARP = 32, GROUP = 4 * WARP;
constexpr u32 ALL = ~0u;

struct float16 {
    u16 bits;
    FUNCTION explicit float16(u16 bits) : bits(bits) {}
    FUNCTION float16(f32 x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
    FUNCTION operator f32() const {
        f32 x;
        asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
        return x;
    }
    static FUNCTION u32 pair(f32 low, f32 high) {
        u32 both;
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
        return both;
    }
};

struct bfloat16 {
    u16 bits;
    FUNCTION bfloat16(f32 x) : bits(pair(x, x)) {}
    FUNCTION operator f32() const { return __uint_as_float((u32)bits << 16); }
    static FUNCTION u32 pair(f32 low, f32 high) {
        u32 both;
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
        return both;
    }
};

FUNCTION u32 address(const void* p) { return __cvta_generic_to_shared(p); }

// The driver's description of an array, for the copy engine.
struct alignas(64) TensorMap {
    u64 opaque[16];
    FUNCTION void prefetch() const { asm volatile("prefetch.tensormap [%0];" :: "l"(this)); }
};

// The barriers of N slots, which one thread keeps filling through the copy engine. Turn t has slot
// t % N. Each reading warp acquires and releases every turn.
template <u32 N> struct Ring {
    u64 filled[N], emptied[N];

    // By one thread, with a barrier between this and any other use.
    FUNCTION void open(int reading_warps) {
        for (int slot = 0; slot < N; slot++) {
            asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(address(filled + slot)));
            asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address(emptied + slot)),
                         "r"(reading_warps));
        }
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }

    // Waits until the slot is free, and gives the barrier for copies of so many bytes in all.
    // Readers also see what `write` stores.
    template <class Write> FUNCTION u64* expect(u32 turn, u32 bytes, Write write) {
        if (turn >= N) await(emptied + turn % N, turn - N);
        write();
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                     :: "r"(address(filled + turn % N)), "r"(bytes) : "memory");
        return filled + turn % N;
    }
    FUNCTION u64* expect(u32 turn, u32 bytes) { return expect(turn, bytes, [] {}); }

    FUNCTION u32 acquire(u32 turn) {
        await(filled + turn % N, turn);
        return turn % N;
    }

    FUNCTION void release(u32 turn, bool wanted = true) {
        __syncwarp();
        const u32 arrives = wanted & threadIdx.x % WARP == 0;
        asm volatile(
            "{ .reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared.b64 _, [%0]; }"
            :: "r"(address(emptied + turn % N)), "r"(arrives) : "memory");
    }

    static FUNCTION void await(u64* barrier, u32 turn) {
        asm volatile(
            "{ .reg .pred p;"
            "again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }"
            :: "r"(address(barrier)), "r"(turn / N % 2) : "memory");
    }
};

// An operand of `wgmma` in swizzled rows of 128 bytes. If that transposes it, its panels of 64
// columns lie `apart` bytes apart.
struct Described {
    u32 low;
    FUNCTION Described(const void* operand, u32 apart = 16)
        : low(apart >> 4 << 16 | address(operand) >> 4 & 0x3fff) {}
    FUNCTION u64 after(u32 bytes) const {
        u64 descriptor;
        asm("mov.b64 %0, {%1, 0x40000040};" : "=l"(descriptor) : "r"(low + (bytes >> 4)));
        return descriptor;
    }
};

// Products between these two form a batch, and batches end in order.
FUNCTION void open_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
FUNCTION void close_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int UNFINISHED> FUNCTION void await_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(UNFINISHED) : "memory");
}

// Keeps the compiler from moving work on registers across the start or the end of a product.
template <int N> FUNCTION void pin(f32 (&x)[N]) { UNROLLED(i, N) asm volatile("" : "+f"(x[i])); }
template <int N> FUNCTION void pin(u32 (&x)[N]) { UNROLLED(i, N) asm volatile("" : "+r"(x[i])); }
