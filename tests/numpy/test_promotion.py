"""NumPy's defaults, promotion and errors, on every device, eager and under `jit`."""

import numpy as np
import pytest

import crosswire as cw


@pytest.fixture(params=["eager", "jit"])
def run(request, device):
    return lambda f, *args: (cw.jit(f) if request.param == "jit" else f)(*args)


@pytest.mark.parametrize(
    "code",
    [
        *["x * np.int64(2)", "np.int64(2) * x", "xp.multiply(x, np.int16(2))", "x - np.int8(-99)"],
        *["np.diff(x, prepend=0)", "np.dot(x, 2)", "x.dot(2)", "x + [100, 100]", "np.outer(x, 2)"],
        *["xp.where(x > 100, x, np.int16(300))", "xp.clip(x, np.int16(-1), np.int16(150))"],
        *["x < np.int64(-1)", "np.sqrt(x)", "np.multiply(x, 2, dtype='int16')"],
    ],
)
def test_small_integers_do_not_wrap_where_numpy_widens_them(code, run):
    host = np.array([200, 9], np.uint8)
    ours = run(lambda x: eval(code, {"np": np, "xp": cw, "x": x}), cw.asarray(host))
    expected = eval(code, {"np": np, "xp": np, "x": host})
    np.testing.assert_array_equal(cw.to_numpy(ours), expected, strict=True)


def test_an_update_in_place_refuses_a_numpy_integer_as_numpy_does(device):
    x = cw.asarray([200], dtype=cw.uint8)
    with pytest.raises(TypeError, match="in place in uint8"):
        x *= np.int64(2)


def test_a_numpy_float_is_weak_on_either_side_of_an_operator_and_not_in_a_function():
    x, scale = cw.ones(2, dtype=cw.float32, device="reference"), np.float64(2)
    assert (x * scale).dtype == (scale * x).dtype == (scale / x).dtype == cw.float32
    assert np.multiply(x, scale).dtype == np.multiply(scale, x).dtype == cw.float64


def test_numpys_functions_keep_bfloat16(device):
    x = cw.full(2, 1.5, dtype=cw.bfloat16)
    for result in (np.add(x, 1.5), np.clip(x + x, 0, 3.0), np.sum(x), np.hstack([x, x]) * 2):
        assert (result.dtype, result.max().item()) == (cw.bfloat16, 3)


def test_a_sum_accumulates_in_the_dtype_of_out(run):
    def total(x, out):
        np.sum(x, out=out)

    out = cw.zeros((), dtype=cw.float32)
    run(total, cw.full(4000, 100, dtype=cw.float16), out)
    assert out.item() == 400_000


@pytest.mark.parametrize(
    "code", ["10 ** -x", "x ** -1", "x ** -x", "np.power(x, -x)", "cw.pow(x, -2)", "x.__ipow__(-x)"]
)
def test_an_integer_has_no_negative_power(code, device):
    x = cw.asarray([1, 2])
    for _ in range(2):  # The second call finds its kernel at once.
        with pytest.raises(ValueError, match="negative integer powers"):
            eval(code, {"np": np, "cw": cw, "x": x})
    assert x.tolist() == [1, 2]
    assert (10**x).tolist() == [10, 100]
    assert (2.0**-x).tolist() == [0.5, 0.25]


def test_pinv_has_numpys_cutoff(run, device):
    if not device.holds(cw.float64):
        pytest.skip("this cutoff is applied on the host")
    tall = np.random.default_rng(0).normal(size=(100_000, 3)).astype(np.float32)
    tall[:, 2] *= 200
    fitted = run(lambda x: np.linalg.pinv(x) @ x.sum(1), cw.asarray(tall))
    np.testing.assert_allclose(cw.to_numpy(fitted), [1, 1, 1], atol=1e-3)
    singular = run(np.linalg.pinv, cw.ones((3, 2), dtype=cw.float32))
    np.testing.assert_allclose(cw.to_numpy(singular), np.full((2, 3), 1 / 6), rtol=1e-6)


@pytest.mark.parametrize("name", ["svd", "svdvals", "pinv", "matrix_rank", "eigvals"])
def test_a_matrix_with_a_nan_raises_numpys_error(name, device):
    with cw.fallback("allow"), pytest.raises(np.linalg.LinAlgError):
        getattr(np.linalg, name)(cw.asarray([[1, np.nan], [2, 3]], dtype=cw.float32))


@pytest.mark.parametrize(
    "code", ["x + m", "m + x", "x > m", "x & m", "np.add(x, m)", "np.clip(m, 0, x)"]
)
def test_a_mask_is_kept(code, device):
    host, masked = np.array([1, 2, 3]), np.ma.array([3, 2, 1], mask=[0, 1, 0])
    with cw.fallback("allow"):
        ours = eval(code, {"np": np, "x": cw.asarray(host), "m": masked})
    assert ours.tolist() == eval(code, {"np": np, "x": host, "m": masked}).tolist()
    assert ours.tolist()[1] is None


def test_a_masked_array_cannot_update_an_array_in_place(device):
    x = cw.ones(2)
    with pytest.raises(TypeError, match="MaskedArray"):
        x += np.ma.array([1, 2], mask=[0, 1])
