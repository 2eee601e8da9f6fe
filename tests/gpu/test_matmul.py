import numpy as np
import pytest

import crosswire as cw
from crosswire import gpu
from crosswire.gpu import matmul
from crosswire.gpu.common import nests
from crosswire.gpu.matmul.tiled import Matrix, product


def numbers(shape, dtype, seed=0):
    """Small integers, whose products and sums are exact in any order."""
    real, imag = np.random.default_rng(seed).integers(-3, 4, (2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


@pytest.mark.parametrize(("dtype", "by_columns"), [("float32", False), ("complex64", True)])
def test_a_trailing_update_changes_its_own_block_alone(gpu_model, dtype, by_columns):
    size, count = 300, 2
    for start, end in (0, 20), (7, 30):
        stored = numbers((count, size, size), dtype)
        x = cw.asarray(stored)
        whole = Matrix(gpu.Operand(0, x.dtype), 0, size, 1, size * size)
        whole = whole.T if by_columns else whole
        panel, rest = whole.at(end, start), size - end
        update = panel, panel.H, whole.at(end, end), rest, rest, end - start
        product(gpu_model, *update, batch=count, alpha=-1, beta=1, lower=True)(x._handle)

        before, after = (y.mT if by_columns else y for y in (stored, cw.to_numpy(x)))
        expected, columns = before.copy(), before[:, end:, start:end]
        expected[:, end:, end:] -= columns @ columns.conj().mT
        np.testing.assert_array_equal(np.tril(after), np.tril(expected))
        assert ((after == expected) | (after == before)).all()
        np.testing.assert_array_equal(after[:, : end + 8, -8:], before[:, : end + 8, -8:])


def assert_product(a, b, name, view=lambda x: x):
    """The kernel of this name multiplies the views exactly."""
    left, right = view(cw.asarray(a)), view(cw.asarray(b))
    assert f"kernel {name}," in str(cw.explain(cw.matmul, left, right))
    wide = {"c": np.complex128, "f": np.float64}.get(a.dtype.kind, np.int64)
    expected = view(a).astype(wide) @ view(b).astype(wide)
    np.testing.assert_array_equal(cw.to_numpy(left @ right), expected.astype(a.dtype))


def whole(x):
    return x


def unaligned(x):
    return x[..., 1:-3, 1:-3]


LARGE, SMALL = "matmul in tiles of 128 by 128", "matmul in tiles of 32 by 32"


@pytest.mark.parametrize(
    ("left", "right"),
    [
        pytest.param(whole, whole, id="NN"),
        pytest.param(whole, np.transpose, id="NT", marks=pytest.mark.slow),
        pytest.param(np.transpose, whole, id="TN", marks=pytest.mark.slow),
        pytest.param(np.transpose, np.transpose, id="TT"),
    ],
)
def test_tiles_take_ragged_edges_and_any_alignment(gpu_model, left, right):
    a, b = numbers((252, 252), "float32"), numbers((252, 252), "float32", 1)
    for view in whole, unaligned, lambda x: x[:-1, :-1], lambda x: x[::-1, ::-1]:
        x, y = view(left(cw.asarray(a))), view(right(cw.asarray(b)))
        assert LARGE in str(cw.explain(cw.matmul, x, y))
        np.testing.assert_array_equal(cw.to_numpy(x @ y), view(left(a)) @ view(right(b)))


def test_an_infinity_spreads_to_its_own_row_alone(gpu_model):
    a, b = numbers((250, 61), "float32"), np.ones((61, 250), np.float32)
    a[-1, -1] = np.inf
    assert_product(a, b, LARGE)


def test_a_batch_of_tiles_follows_each_operands_broadcasting(gpu_model):
    a, b = numbers((2, 1, 128, 64), "float32"), numbers((3, 64, 128), "float32", 1)
    assert_product(a, b, LARGE)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "size"), [("float16", 128), ("int8", 128), ("complex64", 64), ("int64", 64)]
)
@pytest.mark.parametrize("view", [whole, unaligned])
def test_tiles_of_other_dtypes(gpu_model, dtype, size, view):
    a, b = numbers((252, 100), dtype), numbers((100, 252), dtype, 1)
    assert_product(a, b, f"matmul in tiles of {size} by {size}", view)


@pytest.mark.parametrize(
    ("shapes", "name"),
    [
        ([(30, 9001), (9001, 31)], f"{SMALL} and in parts"),
        ([(2, 40_000), (40_000, 3)], "matmul in parts"),
        ([(200_001,), (200_001,)], "dot in parts"),
    ],
)
def test_few_outputs_share_a_long_inner_axis_among_groups(gpu_model, shapes, name):
    assert_product(numbers(shapes[0], "float32"), numbers(shapes[1], "float32", 1), name)


def test_alignment_changes_no_bit_of_a_thin_product_or_a_dot(gpu_model):
    values = np.random.default_rng(0).standard_normal(4 * 600, np.float32)
    aligned, shifted = cw.asarray(values), cw.asarray(np.r_[np.float32(0), values])[1:]
    for multiply in lambda x: x @ x, lambda x: x.reshape(4, 600) @ x[:600]:
        results = [cw.to_numpy(multiply(x)) for x in (aligned, shifted)]
        np.testing.assert_array_equal(*results)
        np.testing.assert_allclose(results[0], multiply(values.astype(float)), atol=1e-3)


def test_a_dot_of_a_new_length_does_not_ask_the_hook(gpu_model, monkeypatch):
    values = numbers((50_000,), "float32")
    x = cw.asarray(values)
    assert float(x[:10] @ x[:10]) == values[:10] @ values[:10]
    monkeypatch.setattr(matmul, "kernel", None)
    for n in 11, 1026, 50_000:
        assert float(x[:n] @ x[:n]) == values[:n] @ values[:n]


@pytest.mark.slow
def test_products_with_64_bit_indices(gpu_model, monkeypatch):
    monkeypatch.setattr(nests, "fits_int32", lambda call: False)
    assert_product(numbers((2, 251, 45), "float32"), numbers((2, 45, 249), "float32"), LARGE)
    a, b = numbers((2, 1, 3, 50), "float32"), numbers((3, 50, 2), "float32")
    assert_product(a, b, "matmul in registers")
