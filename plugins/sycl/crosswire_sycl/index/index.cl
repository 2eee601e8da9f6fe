// What the kernels that go through integer arrays share. Operand 0 is the indexed array without
// its indexed axes, 1 the array of the selected shape, and the index arrays follow.
// INDICES(X) is X(k, type) for each of those.

typedef struct { i64 length[AXES], stride[AXES]; } Axes;

#define DECLARE(k, T) global const T* index##k,
#define TAKE(k, T)                                                           \
    {                                                                        \
        const i64 given = index##k[INDEX_AT(k + 2)], length = axes.length[k]; \
        const i64 index = given < 0 ? given + length : given;                \
        if ((u64)index >= (u64)length) {                                     \
            bad[0] = given, bad[1] = length;                                 \
            valid = false;                                                   \
        }                                                                    \
        offset += index * axes.stride[k];                                    \
    }

// Defines the `offset` of a pick, and whether it is `valid`. If not, the next wait raises.
#define PICK                   \
    i64 offset = 0;            \
    bool valid = true;         \
    INDICES(TAKE)
