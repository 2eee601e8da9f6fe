// SLOTS slots in shared memory that one thread keeps filling through the bulk copy engine. Before
// Hopper it holds nothing, and readers go to global memory. READ_ONCE spares the L2 cache.

// On consumer Blackwell cards, a copy that names the cluster's shared memory is a call into the
// driver, which then reserves gigabytes. Compilers before CUDA 12.8 know no other form.
#if __CUDA_ARCH__ >= 1200
#define RING_SPACE "shared::cta"
#else
#define RING_SPACE "shared::cluster"
#endif

template <int SLOT_WORDS, bool READ_ONCE> struct Ring {
#if __CUDA_ARCH__ >= 900
    alignas(128) u32 slots[SLOTS][SLOT_WORDS];
    u64 filled[SLOTS], emptied[SLOTS];

    // By the filling thread, with a barrier between this and any reader.
    FUNCTION void open(int reading_warps) {
        for (int slot = 0; slot < SLOTS; slot++) {
            asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(address(filled + slot)));
            asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address(emptied + slot)),
                         "r"(reading_warps));
        }
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }

    FUNCTION void fill(u32 turn, const u32* from, int words) {
        const u32 slot = turn % SLOTS;
        if (turn >= SLOTS) await(emptied + slot, turn - SLOTS);
        u64 policy;
        if (READ_ONCE) asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
        else asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
        asm volatile(
            "mbarrier.arrive.expect_tx.shared.b64 _, [%3], %2;"
            "cp.async.bulk." RING_SPACE ".global.mbarrier::complete_tx::bytes.L2::cache_hint"
            " [%0], [%1], %2, [%3], %4;"
            :: "r"(address(slots[slot])), "l"(from), "r"(4 * words), "r"(address(filled + slot)),
               "l"(policy) : "memory");
    }

    // The same warps must read a slot at each of its turns.
    FUNCTION void acquire(u32 turn) { await(filled + turn % SLOTS, turn); }

    FUNCTION const u32* read(u32 turn, int offset, const u32*) {
        return slots[turn % SLOTS] + offset;
    }

    FUNCTION void release(u32 turn) {
        __syncwarp();
        if (threadIdx.x % WARP == 0)
            asm volatile(
                "mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address(emptied + turn % SLOTS))
                : "memory");
    }

    static FUNCTION u32 address(const void* p) { return __cvta_generic_to_shared(p); }

    static FUNCTION void await(u64* barrier, u32 turn) {
        for (u32 done = 0; !done;)
            asm volatile(
                "{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                : "=r"(done)
                : "r"(address(barrier)), "r"(turn / SLOTS % 2)
                : "memory");
    }
#else
    FUNCTION void open(int) {}
    FUNCTION void fill(u32, const u32*, int) {}
    FUNCTION void acquire(u32) {}
    FUNCTION const u32* read(u32, int, const u32* original) { return original; }
    FUNCTION void release(u32) {}
#endif
};
