// Joins the values of a group: SIZE threads, at a distance of APART, in a block of BLOCK threads.
// All three are powers of two. Every thread of the block must make the call.

// Groups follow one another in a block, or they interleave and fill it.
template <int APART, int SIZE> FUNCTION int group_number() {
    return APART == 1 ? threadIdx.x / SIZE : threadIdx.x % APART;
}

template <class T, class Move> FUNCTION T by_words(T value, Move move) {
    constexpr int WORDS = (sizeof(T) + 3) / 4;
    u32 words[WORDS] = {};
    memcpy(words, &value, sizeof(T));
#pragma unroll
    for (int i = 0; i < WORDS; i++) words[i] = move(words[i]);
    memcpy(&value, words, sizeof(T));
    return value;
}

template <int APART, int SIZE, class T, class Join> FUNCTION T join_lanes(T value, Join join) {
#pragma unroll
    for (int gap = APART; gap < APART * SIZE; gap *= 2) {
        const auto exchange = [=](u32 word) { return __shfl_xor_sync(ALL_LANES, word, gap); };
        value = join(value, by_words(value, exchange));
    }
    return value;
}

template <class T, int N, int TURN> FUNCTION T* room() {
    __shared__ T values[N];
    return values;
}

// Member 0 gets its group's total, and with TO_ALL so does every other. No barrier follows the
// last read, so TURN must alternate between one call and the next.
template <int APART, int SIZE, int TURN, bool TO_ALL = true, class T, class Join>
FUNCTION T join_group(T value, Join join) {
    if constexpr (SIZE == 1 || APART * SIZE <= WARP) {
        return join_lanes<APART, SIZE>(value, join);
    } else {
        constexpr int LANES = APART < WARP ? WARP / APART : 1, PARTS = SIZE / LANES;
        constexpr int READERS = LANES < PARTS ? LANES : PARTS;
        // Every warp joins the parts for itself, unless that costs more than a second barrier.
        constexpr bool BY_ALL = TO_ALL && PARTS <= 4 * READERS;
        T* const parts = room<T, BLOCK / LANES, TURN>();
        const int member = threadIdx.x / APART % SIZE, place = threadIdx.x % APART;
        T* const own = parts + threadIdx.x / (APART * SIZE) * (APART * PARTS) + place;
        value = join_lanes<APART, LANES>(value, join);
        if (member % LANES == 0) own[member / LANES * APART] = value;
        __syncthreads();
        if (BY_ALL || member < LANES) {
            value = own[member % READERS * APART];
#pragma unroll
            for (int i = READERS; i < PARTS; i += READERS)
                value = join(value, own[(i + member % READERS) * APART]);
            value = join_lanes<APART, READERS>(value, join);
        }
        if (TO_ALL && !BY_ALL) {
            if (member == 0) own[0] = value;
            __syncthreads();
            value = own[0];
        }
        return value;
    }
}

// Turns each thread's value into the total of those before it in its group, and gives the group's.
template <int APART, int SIZE, int TURN, class T, class Join>
FUNCTION T scan_group(T& value, T identity, Join join) {
    constexpr int IN_WARP = APART < WARP ? WARP / APART : 1;
    constexpr int LANES = SIZE < IN_WARP ? SIZE : IN_WARP, PARTS = SIZE / LANES;
    const int member = threadIdx.x / APART % SIZE, lane = member % LANES;
    const auto behind = [](T x, int n) {
        return by_words(x, [=](u32 w) { return __shfl_up_sync(ALL_LANES, w, n * APART); });
    };
    T running = value;
#pragma unroll
    for (int n = 1; n < LANES; n *= 2) {
        const T earlier = behind(running, n);
        if (lane >= n) running = join(earlier, running);
    }
    if (LANES > 1) value = behind(running, 1);
    if (lane == 0) value = identity;
    if constexpr (PARTS == 1) {
        const int last = threadIdx.x % WARP + (LANES - 1 - lane) * APART;
        if (LANES == 1) return running;
        return by_words(running, [=](u32 w) { return __shfl_sync(ALL_LANES, w, last); });
    } else {
        T* const parts = room<T, BLOCK / LANES, TURN>();
        T* const own = parts + threadIdx.x / (APART * SIZE) * (APART * PARTS) + threadIdx.x % APART;
        if (lane == LANES - 1) own[member / LANES * APART] = running;
        __syncthreads();
        T total = own[0];
#pragma unroll
        for (int i = 1; i < PARTS; i++) {
            if (i == member / LANES) value = join(total, value);
            total = join(total, own[i * APART]);
        }
        return total;
    }
}
