"""The functions of `crosswire.kernels.libm` and of the SPIR-V writer, against wider arithmetic."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import special

import crosswire as cw
from crosswire import gpu, lang

COUNT = 1 << 14
FLOATS = pytest.mark.parametrize("dtype", [np.float32, np.float64])
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 0.5, -2, 3]
POWERS = "exp expm1 log log1p log2 log10 pow hypot"
ANGLES = "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh"

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def distrusted(device, *ops):
    """The device, now with routines in place of these instructions."""
    from crosswire_vulkan.spirv import Spirv

    compiler = device.runtime._compilers[device]
    known = compiler.language.abilities
    native = frozenset(name for name in known.native if not name.startswith(ops))
    compiler.language = Spirv(replace(known, native=native))
    return device


@pytest.fixture(scope="module", autouse=True)
def _in_software(disguised):
    with cw.use(distrusted(disguised(), "divide", "sqrt")):
        yield


def samples(dtype, seed):
    """Ordinary numbers, numbers of every normal size, and the special ones in every pairing."""
    rng, most = np.random.default_rng(seed), np.finfo(dtype).maxexp - 3
    sizes = rng.uniform(1, 2, COUNT) * 2.0 ** rng.integers(-most, most, COUNT)
    ordinary = rng.normal(size=COUNT) * rng.choice([0.5, 3, 40], COUNT)
    specials = (np.tile, np.repeat)[seed](SPECIAL, len(SPECIAL))
    return np.concatenate([ordinary, sizes * rng.choice([-1, 1], COUNT), specials]).astype(dtype)


def assert_within(ulps, got, right):
    info, rounded = np.finfo(got.dtype), right.astype(got.dtype)
    is_normal = np.isfinite(rounded) & (abs(rounded) >= 2 * info.smallest_normal)
    errors = abs(got - right)[is_normal] / np.spacing(abs(rounded[is_normal]))
    assert errors.max() <= ulps
    is_special = ~np.isfinite(rounded) | (right == 0)
    assert np.array_equal(got[is_special], rounded[is_special], equal_nan=True)
    assert np.array_equal(np.signbit(got[right == 0]), np.signbit(right[right == 0]))


@FLOATS
@pytest.mark.parametrize("name", ["divide", "sqrt", "remainder", "floor", "ceil", "round"])
def test_an_exact_function_has_numpys_bits(name, dtype):
    given = [samples(dtype, seed) for seed in range(1 + (name in ("divide", "remainder")))]
    if name == "remainder":  # What a smaller divisor leaves may be subnormal before it gets a sign.
        least = np.finfo(dtype).smallest_normal / np.finfo(dtype).eps
        given[1][(abs(given[1]) < least) & (given[1] != 0)] *= 2.0**60
    got = cw.to_numpy(getattr(cw, name)(*map(cw.asarray, given)))
    assert_within(0, got, getattr(np, name)(*given))


@FLOATS
@pytest.mark.parametrize("name", f"{POWERS} {ANGLES}".split())
def test_a_function_is_within_four_ulp_over_its_whole_range(name, dtype):
    if dtype == np.float64 and np.finfo(np.longdouble).nmant < 63:
        pytest.skip("needs a float that is wider than float64")
    given = [samples(dtype, seed) for seed in range(getattr(np, name).nin)]
    got = cw.to_numpy(getattr(cw, name)(*map(cw.asarray, given)))
    assert_within(4, got, getattr(np, name)(*[x.astype(np.longdouble) for x in given]))


def applied(x, out, *, name):
    k = lang.group_id() * 64 + lang.local_id()
    out[k] = lang.apply(name, x[k])


@FLOATS
@pytest.mark.parametrize(
    ("name", "exact", "low", "high", "ulps"),
    [
        ("erf", math.erf, -6, 6, 4),
        ("erfc", math.erfc, -3, 9, 8),
        ("tgamma", math.gamma, -20, 30, 16),
        ("lgamma", special.gammaln, 3, 1000, 8),
        ("cbrt", lambda x: np.cbrt(np.longdouble(x)), -100, 100, 2),
        ("exp2", math.exp2, -100, 100, 2),
        ("rsqrt", lambda x: x**-0.5, 0, 1e6, 2),
        ("sinpi", lambda x: math.sin(math.pi * x), -0.5, 0.5, 3),
    ],
)
def test_the_functions_that_only_kernels_have(name, exact, low, high, ulps, dtype):
    host = np.random.default_rng(0).uniform(low, high, 4096).astype(dtype)
    x, out = cw.asarray(host), cw.empty(4096, dtype=dtype)
    arrays = gpu.Operand(0, x.dtype), gpu.Operand(1, x.dtype)
    gpu.launch(x.device, applied, 64, 64, *arrays, name=name)(x._handle, out._handle)
    assert_within(ulps, cw.to_numpy(out), np.array([exact(float(each)) for each in host]))


@FLOATS
def test_a_driver_without_fma_gets_it_in_software(card, dtype):
    host = samples(dtype, 0)
    x = cw.asarray(host, device=distrusted(card, "fma", "divide", "sqrt"))
    assert_within(0, cw.to_numpy(cw.sqrt(x)), np.sqrt(host))
    assert_within(4, cw.to_numpy(cw.log(x)), np.log(host.astype(np.longdouble)))


def test_the_largest_and_smallest_floats_have_exact_roots():
    info = np.finfo(np.float32)
    ends = np.array([info.max, info.smallest_normal, 2.0**-60], np.float32).view(np.int32)
    host = (ends[:, None] + np.arange(500, dtype=np.int32) * [[-1], [1], [-1]]).astype(np.int32)
    host = host.view(np.float32)
    assert np.array_equal(cw.to_numpy(cw.sqrt(cw.asarray(host))), np.sqrt(host))


def inverted(x, out):
    k = lang.group_id() * 64 + lang.local_id()
    out[k] = lang.approximate_reciprocal(x[k])


@FLOATS
def test_an_approximate_reciprocal_is_within_two_ulp_of_every_size(card, dtype):
    host = samples(dtype, 0)[: 2 * COUNT]
    x, out = cw.asarray(host, device=card), cw.asarray(host * 0, device=card)
    arrays = gpu.Operand(0, x.dtype), gpu.Operand(1, x.dtype)
    gpu.launch(card, inverted, host.size // 64, 64, *arrays)(x._handle, out._handle)
    assert_within(2, cw.to_numpy(out), 1 / host)


def test_a_driver_that_divides_roughly_fails_its_trial(vulkan):
    from crosswire_vulkan import probes

    def roughly(x, out, terms):
        out[:], terms[0] = [x[0] * (1 / x[1]), np.sqrt(x[0])], terms[0] * terms[1] + terms[2]

    assert probes._exact_ops(np.dtype(np.float32), roughly) == {"sqrt.float32"}


def test_every_float16_and_every_tie_between_two_is_converted_as_by_numpy(each_model):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    floats = halves.astype(np.float32)
    got = cw.to_numpy(cw.astype(cw.asarray(halves), cw.float32))
    assert np.array_equal(got, floats, equal_nan=True)
    ties = (floats[1:] + floats[:-1]) / 2
    near = np.concatenate([floats, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    got = cw.to_numpy(cw.astype(cw.asarray(near), cw.float16))
    assert np.array_equal(got, near.astype(np.float16), equal_nan=True)
