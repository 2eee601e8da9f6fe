"""Matrix products across the boundaries between kernels, tiles and parts."""

import numpy as np
import pytest

import crosswire as cw


def whole(shape, dtype="float32"):
    """Small whole values, so that every sum is exact in any order."""
    real, imaginary = np.random.default_rng(shape).integers(-2, 3, (2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def assert_product(a, b, view_a=lambda x: x, view_b=lambda x: x, out_dtype=None):
    got = cw.matmul(view_a(cw.asarray(a)), view_b(cw.asarray(b)), out_dtype=out_dtype)
    wide = {"c": complex, "i": int}.get(a.dtype.kind, float)
    expected = np.asarray(view_a(a.astype(wide)) @ view_b(b.astype(wide)))
    np.testing.assert_array_equal(
        cw.to_numpy(got), expected.astype(out_dtype or a.dtype), strict=True
    )


SHAPES = {
    "tiny matrices": ((999, 3, 5), (999, 5, 7)),
    "many matrices of one tile": ((1500, 3, 5), (1500, 5, 7)),
    "many short dot products": ((1500, 2, 9), (1500, 9, 1)),
    "packed tiny matrices": ((99, 16, 16), (99, 16, 16)),
    "an outer product": ((301, 1), (1, 77)),
    "a tall matrix and a vector": ((203, 517), (517,)),
    "a vector and a wide matrix": ((130,), (130, 1032)),
    "a dot product in parts": ((700_001,), (700_001,)),
    "few outputs of a long inner axis": ((3, 200_000), (200_000, 5)),
    "ragged tiles and several depths": ((61, 530), (530, 331)),
    "one right matrix for a batch": ((40, 5, 33), (33, 20)),
    "three batch loops": ((3, 1, 4, 6, 8), (1, 2, 1, 8, 9)),
    "five batch loops": ((2, 1, 3, 1, 2, 6, 8), (2, 1, 3, 1, 8, 9)),
}


@pytest.mark.parametrize("shapes", SHAPES.values(), ids=SHAPES)
def test_float16_products_are_exact_in_float32(device, shapes):
    assert_product(*[whole(shape, "float16") for shape in shapes], out_dtype=cw.float32)


@pytest.mark.parametrize("columns", [1, 3, 70])
def test_transposed_operands_are_right(device, columns):
    def transposed(x):
        return x.mT

    assert_product(whole((2, 300, 91)), whole((2, 300, columns)), transposed)
    assert_product(whole((2, 91, 300)), whole((2, columns, 300)), view_b=transposed)


def test_a_view_that_starts_between_packs_is_right(device):
    a, b = whole((8, 72), "float16"), whole((64, 16), "float16")
    for start in (0, 1):
        assert_product(a, b, lambda x: x[:, start : start + 64])  # noqa: B023


def test_a_float16_result_is_rounded_once(device):
    # Partial sums kept in float16 would lose every 0.25 that follows the 2048.
    a = np.full((40, 4097), 0.25, np.float16)
    a[:, 0] = 2048
    assert_product(a, np.ones((4097, 40), np.float16))


@pytest.mark.parametrize("dtype", ["int8", "int64", "complex64"])
def test_integers_wrap_and_complex_numbers_multiply(device, dtype):
    assert_product(whole((3, 20, 50), dtype) * 41, whole((3, 50, 9), dtype))


def test_a_nan_beside_a_view_stays_out_of_the_result(device):
    a, b = whole((30, 40)), whole((40, 40))
    a[:, 37:] = b[37:] = b[:, 37:] = np.nan
    assert_product(a, b, lambda x: x[:, :37], lambda x: x[:37, :37])
    assert_product(a, b, lambda x: x[:, :37], lambda x: x[0, :37])


@pytest.mark.parametrize("heads", [2, 5])
def test_large_products_with_a_broadcast_batch_replay_under_jit(device, heads):
    a, b = whole((heads, 6, 256, 256), "float16"), whole((heads, 1, 256, 256), "float16")
    product = cw.jit(lambda x, y: cw.matmul(x * 1, y.mT, out_dtype=cw.float32))
    expected = a.astype("float32") @ b.astype("float32").mT
    x, y = cw.asarray(a), cw.asarray(b)
    for _ in range(4):
        np.testing.assert_array_equal(cw.to_numpy(product(x, y)), expected)


@pytest.mark.parametrize(
    "seed", [0, *[pytest.param(s, marks=pytest.mark.slow) for s in range(1, 30)]]
)
def test_random_shapes_and_views_give_numpys_result(device, seed):
    rng = np.random.default_rng(seed)
    views = [lambda x: x, lambda x: x[::-1], lambda x: x[..., ::-1], lambda x: x[..., ::-1, :]]
    for _ in range(8):
        batch, m, k, n = np.exp(rng.uniform(0, [3, 6, 6, 6])).astype(int).tolist()
        dtype = rng.choice(["float16", "float32", "int32"])
        a, b = whole((batch, m, k), dtype), whole((rng.choice([1, batch]), k, n), dtype)
        assert_product(a, b, *rng.choice(views, 2))


def test_mixed_dtypes_promote_and_out_dtype_casts(device):
    a, b = cw.asarray([[100, 100]], dtype=cw.int8), cw.asarray([2, 1], dtype=cw.int8)
    assert (a @ cw.astype(b, cw.float32)).dtype == cw.float32
    assert (a @ b).tolist() == [44]
    assert cw.matmul(a, b, out_dtype=cw.int32).tolist() == [300]


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ((2, 3), (4, 2), "3 and 4"),
        ((3,), (2,), "3 and 2"),
        ((), (2,), "at least one axis"),
        ((2, 1, 1), (3, 1, 1), "do not broadcast"),
    ],
)
def test_bad_shapes_are_refused(device, a, b, message):
    with pytest.raises(ValueError, match=message):
        cw.ones(a) @ cw.ones(b)


def test_booleans_and_other_libraries_arrays_are_refused(device):
    with pytest.raises(TypeError, match="not bool"):
        cw.matmul(cw.ones(2, dtype=cw.bool), cw.ones(2, dtype=cw.bool))
    with pytest.raises(TypeError, match="not ndarray"):
        cw.matmul(cw.ones(2), np.ones(2))


def test_einsum_does_not_round_the_sum_over_a_broadcast_axis(device):
    # The sum of b is 120,000, which float16 cannot hold.
    a, b = cw.full((1, 1), 0.25, dtype=cw.float16), cw.full((2, 1), 60_000, dtype=cw.float16)
    assert cw.einsum("ij,jk->ik", a, b).tolist() == [[30_000]]
