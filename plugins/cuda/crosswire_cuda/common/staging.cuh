// Copies from global to shared memory that go on in the background, in batches of each thread's
// own. Cards before Ampere copy at once.

// Sixteen bytes, or zeros where they are not wanted.
FUNCTION void stage(void* to, const void* from, bool wanted = true) {
#if __CUDA_ARCH__ >= 800
    const u32 address = __cvta_generic_to_shared(to);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"(address), "l"(from), "r"(wanted ? 16 : 0) : "memory");
#else
    *(Pack<u32, 4>*)to = wanted ? *(const Pack<u32, 4>*)from : Pack<u32, 4>{};
#endif
}

FUNCTION void end_batch() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int LATEST> FUNCTION void await_all_but() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" :: "n"(LATEST) : "memory");
#endif
}

constexpr int SECTOR_BYTES = 32;
