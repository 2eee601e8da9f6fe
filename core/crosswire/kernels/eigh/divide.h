// Cuppen's divide and conquer on a tridiagonal matrix, one to a group of at least n threads.
// It starts from 1 x 1 blocks and merges all the pairs of a level at once, a thread to each root.
// The matrices are in local memory if RESIDENT. Further members of a TEAM only help to multiply.

#define MOST_ITERATIONS (DOUBLE ? 200 : 100)
#define TILE 4

// What a merge knows at one position. Its size keeps neighbours in different banks.
typedef struct __attribute__((aligned(2 * sizeof(real)))) {
    real pole, weight;    // The secular equation, with deflated poles last
    real origin, offset;  // A root, as a pole and the distance from it
    real value, edge, z, sorted_pole, sorted_z;
    real cosine, sine;    // A rotation that deflates column `from` into column `into`
    int from, into, column, sorted_column, kept, rotations;
} Slot;

// Drops the poles that are eigenvalues already: those of no weight, and one of each close pair.
FUNCTION void deflate(IN_LOCAL Slot *slots, int size, real rho, real tolerance) {
    int kept = 0, dropped = size, rotations = 0, last_column = 0;
    real last_pole = 0, last_z = 0;
    for (int k = 0; k < size; ++k) {
        real pole = slots[k].sorted_pole, z = slots[k].sorted_z;
        const int column = slots[k].sorted_column;
        if (rho * fabs(z) <= tolerance) {
            slots[--dropped].pole = pole, slots[dropped].column = column;
            continue;
        }
        const real gap = pole - last_pole, both = z * z + last_z * last_z;
        if (kept && fabs(gap * z * last_z) <= tolerance * both) {
            const real length = sqrt(both), sine = -last_z / length;
            IN_LOCAL Slot *rotation = slots + rotations++;
            rotation->cosine = z / length, rotation->sine = sine;
            rotation->from = last_column, rotation->into = column;
            slots[--dropped].pole = last_pole + gap * sine * sine;
            slots[dropped].column = last_column;
            pole -= gap * sine * sine, z = length, --kept;
        }
        IN_LOCAL Slot *slot = slots + kept++;
        slot->pole = last_pole = pole, slot->z = last_z = z, slot->column = last_column = column;
        slot->weight = rho * z * z;
    }
    slots->kept = kept, slots->rotations = rotations;
}

// Root j of 1 + sum(weight / (pole - x)). Each iteration fits the two nearest poles to the value
// and the slopes on either side, and bisects where that leaves the bracket.
FUNCTION void find_root(IN_LOCAL Slot *slots, int count, int j, real rho) {
    const bool last = j == count - 1;
    const int split = last ? j : j + 1;
    real origin = slots[j].pole;
    real other = !last ? slots[j + 1].pole - origin : j ? slots[j - 1].pole - origin : -1;
    // The weights sum to 2 rho at most, and so does the last root's distance from its pole.
    real low = 0, high = last ? 3 * rho : other, x = high / 2;
    for (int iteration = 0; iteration < MOST_ITERATIONS; ++iteration) {
        real left = 0, left_slope = 0, right = 0, right_slope = 0;
        _Pragma("unroll 4") for (int k = 0; k < count; ++k) {
            const real inverse = quick_reciprocal((slots[k].pole - origin) - x);
            const real term = slots[k].weight * inverse;
            if (k < split) left += term, left_slope += term * inverse;
            else right += term, right_slope += term * inverse;
        }
        const real f = 1 + left + right;
        if (iteration == 0 && !last && f < 0) {
            origin = slots[j + 1].pole, other = -other, x = -x;
            high = 0;
        }
        if (f < 0) low = x;
        else high = x;
        const real near_slope = other > 0 ? left_slope : right_slope;
        const real far_slope = other > 0 ? right_slope : left_slope;
        const real a = x * near_slope * x, b = (other - x) * far_slope * (other - x);
        const real c = f + x * near_slope - (other - x) * far_slope, skew = c * other + b - a;
        const real sum = c * other + a + b, root = sqrt(skew * skew + 4 * a * b);
        const real signed_root = last ? -root : root;
        const bool agree = sum * signed_root > 0;
        const real next = (agree ? 2 * a * other : sum - signed_root)
            * quick_reciprocal(agree ? sum + signed_root : 2 * c);
        const bool inside = next > low && next < high;
        const bool done = fabs(f) <= 4 * EPSILON * (1 + fabs(left) + fabs(right))
            || fmin(high - low, fabs(next - x)) <= 2 * EPSILON * fabs(x);
        x = inside ? next : done ? x : (low + high) / 2;
        if (done) break;
    }
    slots[j].origin = origin, slots[j].offset = x;
}

// Gu and Eisenstat's z, for which the roots as found are exact. It makes the vectors orthogonal.
FUNCTION real exact_z(IN_LOCAL const Slot *slots, int count, int i) {
    const real pole = slots[i].pole;
    real square = 1;
    _Pragma("unroll 4") for (int k = 0; k < count; ++k) {
        const real gap = k == i ? 1 : slots[k].pole - pole;
        square *= quick_quotient((slots[k].origin - pole) + slots[k].offset, gap);
    }
    return copysign(sqrt(square), slots[i].z);
}

// Eigenvector j of a merge, as a column of weights for the vectors of its halves.
FUNCTION void write_column(
    IN_LOCAL const Slot *slots, int size, int j, MATRIX real *column, int pitch
) {
    const int solved = j < slots->kept ? slots->kept : 0;
    const real origin = slots[j].origin, offset = slots[j].offset;
    real length = 0;
    _Pragma("unroll 4") for (int k = 0; k < solved; ++k) {
        const real x = slots[k].weight * quick_reciprocal((slots[k].pole - origin) - offset);
        length += x * x;
    }
    const real scale = 1 / sqrt(length);
    _Pragma("unroll 4") for (int k = 0; k < solved; ++k) {
        const real x = slots[k].weight * quick_reciprocal((slots[k].pole - origin) - offset);
        column[slots[k].column * pitch] = x * scale;
    }
    for (int k = solved; k < size; ++k) column[slots[k].column * pitch] = k == j;
    for (int k = slots->rotations - 1; k >= 0; --k) {
        MATRIX real *from = column + slots[k].from * pitch, *into = column + slots[k].into * pitch;
        const real x = *from, y = *into, c = slots[k].cosine, s = slots[k].sine;
        *from = c * x - s * y, *into = s * x + c * y;
    }
}

// Where block `index` starts, of the 2^level blocks of nearly one size.
FUNCTION int boundary(int index, int level, int n) { return index * n >> level; }

// merged = halves @ weights, for each half of each block. A thread takes a tile at a time.
FUNCTION void multiply(
    MATRIX const real *halves, MATRIX const real *weights, MATRIX real *merged,
    int level, int n, int pitch
) {
    const int widest = ((n - 1) >> level) + 1;
    const int across = (widest + TILE - 1) / TILE, down = (across + 1) / 2;
    const int tiles = across * down * 2 << level, share = (tiles + TEAM - 1) / TEAM;
    const int begin = GROUP_ID % TEAM * share;
    for (int tile = begin + LOCAL_ID; tile < min(begin + share, tiles); tile += GROUP_SIZE) {
        const int band = tile / across, side = band / down;
        const int top = boundary(side, level + 1, n), bottom = boundary(side + 1, level + 1, n);
        const int row = top + band % down * TILE, end = boundary(side / 2 + 1, level, n);
        const int column = boundary(side / 2, level, n) + tile % across;
        if (row >= bottom) continue;
        int rows[TILE], columns[TILE];
        real sums[TILE][TILE] = {{0}};
        EACH(i, TILE) {
            rows[i] = min(row + i, bottom - 1) * pitch;
            columns[i] = min(column + i * across, end - 1);
        }
        _Pragma("unroll 2") for (int k = top; k < bottom; ++k)
            EACH(i, TILE)
                EACH(j, TILE)
                    sums[i][j] += halves[rows[i] + k] * weights[k * pitch + columns[j]];
        EACH(i, TILE)
            EACH(j, TILE)
                if (row + i < bottom && column + j * across < end)
                    merged[rows[i] + columns[j]] = sums[i][j];
    }
}

// The first matrix of a team's `work` gets the tridiagonal matrix's eigenvectors.
KERNEL WIDE eigh_divide(
    GLOBAL const real *bands, GLOBAL real *work, GLOBAL real *values,
    i64 first, i32 n, i32 work_size LOCAL_BYTES_PARAMETER
) {
    const int id = LOCAL_ID, pitch = RESIDENT ? n | 1 : n;
    const i64 matrix = GROUP_ID / TEAM;
    const bool leads = GROUP_ID % TEAM == 0, active = leads && id < n;
    bands += matrix * 2 * n;
    work += matrix * work_size;
    GLOBAL const real *couplings = bands + n;
    IN_LOCAL Slot *every = (IN_LOCAL Slot *)local_bytes;
#if RESIDENT
    MATRIX real *weights = (MATRIX real *)(every + n);
#else
    MATRIX real *weights = work;
#endif
    MATRIX real *basis = weights + n * pitch, *spare = basis + n * pitch;

    // A thread's eigenvalue, and the two ends of its vector.
    real value = 0, top = 1, bottom = 1;
    if (active) {
        value = bands[id] - (id ? fabs(couplings[id - 1]) : 0);
        every[id].value = value -= id < n - 1 ? fabs(couplings[id]) : 0;
        if (VECTORS) basis[id * pitch + id] = 1;
    }
    SYNCHRONIZE();

    for (int level = ilogb((f32)(n - 1)); level >= 0; --level) {
        const int block = (((id + 1) << level) - 1) / n;
        const int start = boundary(block, level, n), middle = boundary(2 * block + 1, level + 1, n);
        const int size = boundary(block + 1, level, n) - start, j = id - start;
        IN_LOCAL Slot *slots = every + start;
        real rho = 0, unit = 1, greatest = 0;
        if (active) {
            const real coupling = size > 1 ? couplings[middle - 1] : 0;
            int rank = 0;
            greatest = fabs(coupling);
            for (int k = 0; k < size; ++k) {
                rank += before(slots[k].value, k, value, j);
                greatest = fmax(greatest, fabs(slots[k].value));
            }
            unit = unit_of(greatest);
            const real scale = 1 / unit;
            rho = fabs(coupling) * scale, greatest *= scale;
            slots[rank].sorted_pole = value * scale, slots[rank].sorted_column = id;
            slots[rank].sorted_z = id < middle ? bottom : coupling < 0 ? -top : top;
            slots[j].edge = id < middle ? top : bottom;
        }
        SYNCHRONIZE();
        if (active && j == 0) deflate(slots, size, rho, EPSILON * fmax(greatest, (real)1));
        SYNCHRONIZE();
        const int kept = active ? slots->kept : 0;
        const bool solves = active && j < kept;
        if (solves) find_root(slots, kept, j, rho);
        if (active) {
            value = unit * (solves ? slots[j].origin + slots[j].offset : slots[j].pole);
            slots[j].value = value;
        }
        SYNCHRONIZE();
        if (!VECTORS && level == 0) break;
        if (solves) slots[j].weight = exact_z(slots, kept, j);
        SYNCHRONIZE_TEAM();
        if (active) write_column(slots, size, j, weights + id, pitch);
        if (active && level > 0 && size > 1) {
            top = bottom = 0;
            _Pragma("unroll 8") for (int k = start; k < start + size; ++k) {
                const real term = every[k].edge * weights[k * pitch + id];
                if (k < middle) top += term;
                else bottom += term;
            }
        }
        SYNCHRONIZE_TEAM();
#if VECTORS
        multiply(basis, weights, spare, level, n, pitch);
        MATRIX real *merged = spare;
        spare = basis, basis = merged;
#endif
    }

    int rank = 0;
    if (active) {
        for (int k = 0; k < n; ++k) rank += before(every[k].value, k, value, id);
        values[(first + matrix) * n + rank] = value * couplings[n - 1];
        every[rank].column = id;
    }
#if VECTORS
    SYNCHRONIZE_TEAM();
    if (!leads) return;
    const int parts = GROUP_SIZE / n, column = id % n, source = every[column].column;
    if (id < parts * n)
        _Pragma("unroll 4") for (int r = id / n; r < n; r += parts)
            work[r * n + column] = basis[r * pitch + source];
#endif
}
