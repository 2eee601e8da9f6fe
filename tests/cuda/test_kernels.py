"""Seeded shapes, layouts and dtypes against NumPy, at sizes that reach each plan of each kernel."""

import math

import numpy as np
import pytest
import scipy.special

import crosswire as cw
from crosswire.gpu.fused.row_schedules import USUAL_HELD_BYTES
from crosswire.gpu.reduce.schedules import BYTES_IN_FLIGHT, FEWEST_ROUNDS
from crosswire.plugin.tuning import Trial
from crosswire.runtime.dispatch import Dispatcher

SEEDS = range(40)
TOLERANCES = {"float16": 2e-3, "float32": 2e-5, "complex64": 2e-5}


class Draw:
    def __init__(self, card, seed):
        self.rng = np.random.default_rng(seed)
        self.largest = card.info.compute_units << 16

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def shape(self):
        total = math.log(self.largest) * self.rng.uniform() ** 0.3
        cuts = np.sort(self.rng.uniform(0, total, self.pick(0, 1, 1, 1, 2, 3)))
        lengths = np.exp(np.diff([0, *cuts, total]))
        grain = self.pick(1, 1, 4, 16)
        return tuple(int(n // grain * grain or n) for n in lengths)

    def array(self, shape, dtype):
        """A NumPy array and its copy on the card, both views of the same layout."""
        order = self.pick(range(len(shape)), self.rng.permutation(len(shape)))
        step, skip = self.pick((1, 0), (1, 0), (1, 0), (1, 1), (1, 4), (2, 0), (-1, 0))
        stored = [shape[axis] for axis in order]
        stored[-1] = stored[-1] * abs(step) + skip
        values = self.rng.standard_normal((2, *stored)) * 3
        host = (values[0] + 1j * values[1] if "complex" in dtype else values[0]).astype(dtype)
        key = (..., slice(skip or None, None, step))
        back = tuple(map(int, np.argsort(order)))
        return host[key].transpose(back), cw.permute_dims(cw.asarray(host)[key], back)


def widened(host):
    return host.astype(np.promote_types(host.dtype, "float64")) if host.dtype.kind in "fc" else host


def assert_close(result, expected, scale=None):
    got = cw.to_numpy(result)
    if got.dtype.kind in "biu":
        return np.testing.assert_array_equal(got, expected)
    tolerance = TOLERANCES.get(got.dtype.name, 1e-13)
    scale = np.abs(expected).max() if scale is None else scale
    return np.testing.assert_allclose(got, expected, tolerance, tolerance * scale)


@pytest.fixture(params=SEEDS)
def draw(card, request):
    return Draw(card, request.param)


def test_elementwise_ops_are_exact_on_any_mix_of_layouts(draw):
    shape, dtype = draw.shape(), draw.pick("float32", "float16", "int8", "float64", "complex128")
    a, x = draw.array(shape, dtype)
    b, y = draw.array([draw.pick(n, n, n, 1) for n in shape], draw.pick(dtype, "int8"))
    np.testing.assert_array_equal(cw.to_numpy(x - y), a - b)
    x += y
    np.testing.assert_array_equal(cw.to_numpy(x), a + b)


@pytest.mark.parametrize("name", ["sum", "var", "max", "argmin"])
def test_reductions_match_float64_over_any_axes(draw, name):
    shape = draw.shape()
    host, x = draw.array(shape, draw.pick("float32", "float32", "float16", "float64", "int8"))
    some = tuple(axis for axis in range(len(shape)) if draw.pick(True, False))
    axis = draw.pick(None, *range(len(shape)), *([] if name == "argmin" else [some, some]))
    expected = getattr(np, name)(widened(host), axis=axis)
    scale = math.sqrt(host.size / expected.size) if name == "sum" else 1
    assert_close(getattr(cw, name)(x, axis=axis), expected, scale)


def test_softmax_matches_float64_along_any_axis(draw):
    shape = draw.shape()
    host, x = draw.array(shape, draw.pick("float32", "float16", "float64"))
    axis = draw.pick(-1, *range(len(shape)))
    assert_close(cw.nn.log_softmax(x, axis=axis), scipy.special.log_softmax(widened(host), axis))


def test_layer_norm_matches_float64(draw):
    shape, dtype = draw.shape(), draw.pick("float32", "float16")
    (host, x), (scale, weight) = draw.array(shape, dtype), draw.array(shape[-1:], dtype)
    centred = widened(host) - widened(host).mean(-1, keepdims=True)
    expected = centred / np.sqrt(centred.var(-1, keepdims=True) + 1e-5) * scale
    assert_close(cw.nn.layer_norm(x, weight), expected)


@pytest.mark.parametrize(
    ("shape", "axis"), [((3, 20000), 1), ((300, 50257), 1), ((150, 131072), 1), ((20000, 45), 0)]
)
def test_long_rows_are_held_by_clusters_or_stored_in_rounds(card, shape, axis):
    host = np.random.default_rng(0).standard_normal(shape, np.float32)
    x, wide = cw.asarray(host), widened(host)
    assert_close(cw.nn.log_softmax(x, axis=axis), scipy.special.log_softmax(wide, axis))
    expected = (wide - wide.mean(1)[:, None]) / np.sqrt(wide.var(1)[:, None] + 1e-5)
    assert_close(cw.nn.layer_norm(x, x[0], x[1]), expected * wide[0] + wide[1])


@pytest.mark.parametrize("width", [65, 1023, 4099, 70001, 600011])
def test_peeled_rows_are_right_wherever_each_operand_starts(card, width):
    rng = np.random.default_rng(width)

    def skewed(shape, dtype, skip):
        host = rng.standard_normal(math.prod(shape) + skip).astype(dtype)
        return widened(host[skip:].reshape(shape)), cw.reshape(cw.asarray(host)[skip:], shape)

    for skip, dtype in (0, "float16"), (3, "float16"), (1, "float32"):
        (host, x), (scale, weight) = skewed((9, width), "float16", skip), skewed([width], dtype, 5)
        norm = host / np.sqrt(np.mean(host**2, -1, keepdims=True) + 1e-5) * scale
        assert_close(cw.nn.rms_norm(x, weight, eps=1e-5), norm, scale=1e-3)
        assert_close(cw.sum(x, axis=1, dtype=cw.float32), host.sum(1), math.sqrt(width))
        ends = cw.zeros((9, width), dtype=cw.int8)
        ends[:, skip], ends[:, -1] = 1, 1
        assert cw.argmax(ends, axis=1).tolist() == [skip] * 9


def test_large_arrays_that_lie_across_their_results_are_turned_rightly(card):
    host = np.random.default_rng(0).standard_normal((81, 83, 85, 2), np.float32)
    x = cw.permute_dims(cw.asarray(host), (3, 2, 1, 0))
    assert_close(cw.argmax(x, axis=0), host.T.argmax(0))
    assert_close(cw.nn.softmax(x), scipy.special.softmax(widened(host.T), -1))
    assert_close(
        cw.jit(lambda x: x - cw.max(x, axis=3, keepdims=True))(x),
        host.T - host.T.max(3, keepdims=True),
    )


def test_any_value_that_tuning_may_choose_gives_right_results(draw):
    thresholds = BYTES_IN_FLIGHT, FEWEST_ROUNDS, USUAL_HELD_BYTES
    trial = Trial({threshold.name: draw.pick(*threshold.others) for threshold in thresholds})
    with trial.running(), Dispatcher().installed():
        test_reductions_match_float64_over_any_axes(draw, "var")
        test_softmax_matches_float64_along_any_axis(draw)


def test_kernels_with_64_bit_indices_give_the_same_results(draw, monkeypatch):
    monkeypatch.setattr("crosswire.gpu.common.nests.fits_int32", lambda call: False)
    with Dispatcher().installed():
        draw.pick(
            test_elementwise_ops_are_exact_on_any_mix_of_layouts,
            lambda draw: test_reductions_match_float64_over_any_axes(draw, "argmin"),
            test_softmax_matches_float64_along_any_axis,
            test_running_sums_match_float64_along_any_axis,
            test_getting_and_setting_by_repeated_indices_match_numpy,
        )(draw)


def test_running_sums_match_float64_along_any_axis(draw):
    shape = draw.shape()
    host, x = draw.array(shape, draw.pick("float32", "int16", "complex64"))
    axis = draw.pick(*range(len(shape)))
    assert_close(cw.cumulative_sum(x, axis=axis), np.cumsum(widened(host), axis))


def test_getting_and_setting_by_repeated_indices_match_numpy(draw):
    shape, dtype = draw.shape(), draw.pick("float32", "int8", "complex128")
    host, x = draw.array(shape, dtype)
    axis = draw.pick(*range(len(shape)))
    length = shape[axis]
    index = draw.rng.integers(-length, length, length // draw.pick(1, 2, 9) + 1)
    before = (slice(None),) * axis
    np.testing.assert_array_equal(cw.to_numpy(x[*before, cw.asarray(index)]), host[*before, index])
    new, values = draw.array(host[*before, index].shape, dtype)
    _, from_end = np.unique(index[::-1] % length, return_index=True)
    last = index.size - 1 - from_end
    host[*before, index[last]] = new[*before, last]
    x[*before, cw.asarray(index)] = values
    np.testing.assert_array_equal(cw.to_numpy(x), host)


def test_segment_sums_match_float64(draw):
    rows, *rest = draw.shape()
    host, x = draw.array((rows, math.prod(rest)), draw.pick("float32", "complex128", "int32"))
    count = draw.pick(1, 7, 300, rows)
    ids = draw.rng.integers(0, count, rows)
    exact = host.astype(np.clongdouble) if host.dtype == "complex128" else widened(host)
    expected = np.zeros((count, host.shape[1]), np.promote_types(exact.dtype, "int64"))
    np.add.at(expected, ids, exact)
    assert_close(cw.segment_sum(x, cw.asarray(ids), count), expected)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("name", ["log", "log1p", "log2", "log10", "tanh", "acosh"])
def test_complex_functions_have_the_standards_special_cases(card, name, dtype):
    inf, nan = math.inf, math.nan
    special, answers = {
        "tanh": ([complex(0, inf), complex(0, nan)], [complex(0, nan)] * 2),
        "acosh": ([complex(0, nan)], [complex(nan, math.pi / 2)]),
    }.get(name, ([complex(-inf, nan), complex(nan, inf)], [complex(inf, nan)] * 2))
    got = cw.to_numpy(getattr(cw, name)(cw.asarray([*special, 2 - 3j], dtype=dtype)))
    expected = np.array([*answers, getattr(np, name)(2 - 3j)])
    np.testing.assert_allclose([got.real, got.imag], [expected.real, expected.imag], rtol=1e-5)


@pytest.mark.parametrize("name", ["expm1", "log1p"])
def test_complex_functions_near_zero_keep_their_digits(card, name):
    z = np.array([1e-10, 3e-9 - 2e-8j, -1e-4j, 0.3 + 0.1j], "complex64")
    series = {"expm1": lambda z: z + z * z / 2, "log1p": lambda z: z - z * z / 2}[name]
    expected = [*series(widened(z[:3])), getattr(np, name)(widened(z[3]))]
    np.testing.assert_allclose(cw.to_numpy(getattr(cw, name)(cw.asarray(z))), expected, 1e-6)


def test_complex_powers_are_exact_for_small_whole_exponents(card):
    z = np.array([[1j, 2 - 3j], [0, -1 + 1j]], "complex64")
    for exponent in 0, 2, 3, 6:
        np.testing.assert_array_equal(cw.to_numpy(cw.asarray(z).T ** exponent), z.T**exponent)
    np.testing.assert_allclose(cw.to_numpy(cw.asarray(z[0]) ** -2.5), z[0] ** -2.5, 1e-5)
