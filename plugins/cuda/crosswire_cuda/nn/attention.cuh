// What every attention kernel knows of a call. A block works on one head of the keys, and on some
// of the rows that attend to it: row r is token r / GROUP of that head's query head r % GROUP.

#include "common/loops.cuh"
#include "common/staging.cuh"

typedef REAL Real;

struct Sizes {
    Index tokens, keys, tiles, kv_heads;
    Index q_head, q_token, k_key, v_key, mask_head, mask_token, mask_key;  // Strides.
};

// The operands' offsets, for each head of the keys.
typedef Loops<2, 5> Heads;

// Weights too small to be normal numbers may as well be zero, which saves most of exp2f.
FUNCTION f32 exponential(f32 x) {
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504f));
    return x;
}
FUNCTION f64 exponential(f64 x) { return exp(x); }

// What scores are measured from: their maximum, unless all are masked.
FUNCTION Real origin(Real top) { return top == -INFINITY ? 0 : top; }

struct Head {
    const Sizes& n;
    const Real scale;
    Index number, tile, rows, length;
    const Q* q;
    const KV *k, *v;
    const MASK* mask;
    const i32* lengths;

    FUNCTION Head(const Q* q, const KV* k, const KV* v, const MASK* mask, const i32* lengths,
                  Real scale, const Sizes& n, const Heads& heads) : n(n), scale(scale) {
        // Under a causal mask the last rows have the most work, so they start first.
        const u32 count = gridDim.x / (u32)n.tiles;
        number = blockIdx.x % count, tile = n.tiles - 1 - blockIdx.x / count;
        rows = n.tokens * GROUP;
        this->q = q + heads.offset(0, number);
        this->k = k + heads.offset(1, number);
        this->v = v + heads.offset(2, number);
        this->mask = mask + heads.offset(3, number);
        this->lengths = lengths + heads.offset(4, number);
    }

    FUNCTION void read_length() {
        const Index given = *(const volatile i32*)lengths;
        length = given < 0 ? 0 : given < n.keys ? given : n.keys;
    }

    // Rows past the last repeat it, and are not stored.
    FUNCTION Index clamped(Index row) const { return row < rows ? row : rows - 1; }

    FUNCTION const Q* query(Index row) const {
        return q + clamped(row) % GROUP * n.q_head + clamped(row) / GROUP * n.q_token;
    }

    FUNCTION Index place(Index row) const {
        const Index token = number / n.kv_heads * n.tokens + row / GROUP;
        return ((token * n.kv_heads + number % n.kv_heads) * GROUP + row % GROUP) * V_WIDTH;
    }

    // The first key that a row does not see.
    FUNCTION Index end(Index row) const {
        return CAUSAL ? length - (n.tokens - 1 - clamped(row) / GROUP) : length;
    }

    FUNCTION Real score(Real product, Index row, Index key) const {
        if (key >= end(row)) return -INFINITY;
        const Index own = clamped(row) % GROUP * n.mask_head + clamped(row) / GROUP * n.mask_token;
        const MASK* element = mask + own + key * n.mask_key;
        if (HAS_MASK && sizeof(MASK) == 1) return *element ? product * scale : -INFINITY;
        return HAS_MASK ? product * scale + (Real)LOAD_MASK(*element) : product * scale;
    }
};
