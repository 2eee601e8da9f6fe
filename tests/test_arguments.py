"""Arguments that are not quite what a function asks for work, or get an error that says why."""

import numpy as np
import pytest

import crosswire as cw


def run(code, xp):
    return eval(code, {"xp": xp, "np": np, "m": xp.asarray(np.arange(6.0).reshape(2, 3))})


@pytest.fixture(autouse=True)
def _on_the_reference():
    with cw.use("reference"):
        yield


@pytest.mark.parametrize(
    "code",
    [
        "xp.arange(np.array(2), np.array(9), np.array(3))",
        "xp.arange(np.uint8(2), np.uint8(9), dtype=xp.int64)",
        "xp.full(2, np.array(1.5))",
        "xp.full(2, xp.astype(m, xp.float32)[0, 1])",
        "xp.clip(xp.astype(m, xp.uint8), -1, 300) + xp.clip(xp.astype(m, xp.uint8), -1, 3)",
        "xp.sort(-m, axis=xp.asarray(0))",
        "xp.var(m, correction=np.array(1.0))",
        "xp.stack([m, m], axis=np.array(1))",
        "xp.permute_dims(m, np.array([1, 0]))",
        "xp.roll(m, 1, axis=np.array([0, 1]))",
    ],
)
def test_numpy_scalars_and_small_arrays_stand_for_numbers_and_axes(code):
    np.testing.assert_allclose(cw.to_numpy(run(code, cw)), run(code, np), strict=True)


@pytest.mark.parametrize("given", [np.eye(2), [[1.0]], None])
@pytest.mark.parametrize(
    "code",
    [
        *["permute_dims(x, (1, 0))", "matrix_transpose(x)", "moveaxis(x, 0, 1)", "flip(x)"],
        *["expand_dims(x)", "squeeze(x)", "broadcast_to(x, (2, 2))", "linalg.trace(x)"],
        *["count_nonzero(x)", "searchsorted(x, 1)", "linalg.eigh(x)", "result_type(x)"],
    ],
)
def test_what_is_no_array_is_refused_by_name(code, given):
    with pytest.raises(TypeError, match=f"Crosswire array, not {type(given).__name__}"):
        eval(code, vars(cw) | {"x": given})


@pytest.mark.parametrize(
    "code",
    [
        "cw.zeros((2**32, 2**32))",
        "cw.arange(1e30)",
        "cw.fft.rfft(one, n=10**13)",
        "cw.linalg.svdvals(cw.broadcast_to(one, (10**7, 10**7)))",
    ],
)
def test_what_could_never_fit_is_refused_at_once(code, device):
    with pytest.raises(cw.OutOfMemoryError, match="cannot allocate"):
        eval(code, {"cw": cw, "one": cw.ones(1, device=device)})


def test_a_product_in_place_does_not_drop_fractions():
    x = cw.eye(2, dtype=cw.int64)
    with pytest.raises(TypeError, match="cannot be stored in int64"):
        x @= cw.eye(2) / 2


def test_a_float_argument_of_a_jitted_function_promotes_as_a_float():
    def edges(x, value):
        return cw.diff(x, append=value), cw.searchsorted(x, value), divmod(value, 2)[1] * x

    x = cw.asarray([1.0, 4.0], dtype=cw.float32)
    assert repr(cw.jit(edges)(x, 3.0)) == repr(edges(x, 3.0))


@pytest.mark.parametrize("view", [np.imag, lambda x: x.view("u1")])
def test_what_numpy_gives_as_a_view_cannot_be_written_as_a_copy(view):
    with cw.fallback("allow"), pytest.raises(ValueError, match="read-only"):
        view(cw.asarray([1.0, 2.0]))[...] = 0


def test_ravel_copies_where_numpy_does():
    x = cw.zeros(4)
    x[::2].ravel()[...] = 1
    assert x.tolist() == [0] * 4


def test_numpys_einsum_computes_in_the_dtype_that_it_is_given():
    x = cw.full(2, 100, dtype=cw.int8)
    assert np.einsum("i,i", x, x, dtype=np.int64).item() == 20_000
