// Products of matrices of HALF ("f16" or "bf16"), summed in float32, from Ampere on.

// sums (16 by 8) += a (16 by 16) times b (16 by 8). With g = lane / 4 and c = lane % 4 * 2, a lane
// has the columns c and c + 1 of the rows g and g + 8 of sums and of a, then those 8 columns on of
// a; and the rows c and c + 1, then those 8 rows on, of column g of b.
FUNCTION void multiply(f32 (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32." HALF "." HALF ".f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

FUNCTION u32 pair(f32 low, f32 high) {
    u32 both;
    asm("cvt.rn." HALF "x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
    return both;
}
