"""The transcendental functions of complex numbers, against C's in extended precision."""

import itertools

import numpy as np
import pytest

import crosswire as cw

INF, NAN = np.inf, np.nan
LIKE_C = "sqrt exp log log2 log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"
ROUNDINGS = 8

pytestmark = pytest.mark.parametrize("gpu_model", ["wide"], indirect=True)


@pytest.fixture(params=[np.complex64, np.complex128])
def dtype(request, gpu_model):
    with cw.fallback("error"), np.errstate(all="ignore"):
        yield request.param


def numbers(real, imag, dtype):
    z = np.empty(len(real), dtype)
    z.real, z.imag = real, imag
    return z


def grid(sizes, dtype):
    signed = [sign * size for size in sizes for sign in (1.0, -1.0)]
    return numbers(*zip(*itertools.product(signed, signed), strict=True), dtype)


def subnormals():
    return cw.empty(()).device.info.subnormals


def hard_numbers(dtype):
    """Near 0, the branch points, the unit circle and where exp and squares leave the range."""
    facts = np.finfo(dtype)
    eps, tiny, most = float(facts.eps), float(facts.smallest_normal), float(facts.max)
    sizes = [0, tiny / 64, 8 * tiny, tiny**0.6, eps**2, eps, eps**0.5, 0.3, 0.6, 0.8, 1, 2, 19, 21]
    sizes += [1 - eps, 1 + eps, 0.999, 1.001, np.pi / 2, np.pi, 0.5 / eps, 8 / eps, most**0.6, most]
    sizes += [np.log(most) + more for more in (-5, 0.3, 9, 0.9 * np.log(most))]
    circle = np.exp(1j * np.linspace(-3, 3, 200))
    noise = np.random.default_rng(0).normal(size=(2, 2000))
    z = np.concatenate([grid(sizes, dtype), circle.astype(dtype), numbers(*noise, dtype)])
    needed = abs(np.stack([z.real, z.imag, z.imag / z.real]))
    return z if subnormals() else z[~((needed > 0) & (needed < tiny)).any(0)]


def computed(name, *args):
    return cw.to_numpy(getattr(cw, name)(*map(cw.asarray, args)))


def assert_each_part_close(z, got, right):
    facts, rounded = np.finfo(got.dtype), right.astype(got.dtype)
    for part in np.real, np.imag:
        allowed = ROUNDINGS * (facts.eps * abs(part(right)) + facts.smallest_subnormal)
        allowed += 0 if subnormals() else facts.smallest_normal
        fine = np.isfinite(part(right)) & (abs(part(got) - part(right)) <= allowed)
        fine |= (part(got) == part(rounded)) | (np.isnan(part(got)) & np.isnan(part(right)))
        assert fine.all(), (z[~fine][:4], got[~fine][:4], rounded[~fine][:4])


@pytest.mark.parametrize("name", LIKE_C.split())
def test_each_part_is_accurate_and_a_zero_has_the_sign_of_its_side(dtype, name):
    z = hard_numbers(dtype)
    got, right = computed(name, z), getattr(np, name)(z.astype(np.clongdouble))
    assert_each_part_close(z, got, right)
    on_axis = (z.real == 0) | (z.imag == 0)
    for part in np.real, np.imag:
        assert (np.signbit(part(got)) == np.signbit(part(right)))[on_axis].all()


@pytest.mark.parametrize("name", LIKE_C.split())
def test_infinities_and_nan_give_what_c_gives(dtype, name):
    z = grid([0, 0.5, 1, 2, 30, 1e4, 1e30, INF, NAN], dtype)
    z = z[~np.isfinite(z)]
    got, right = computed(name, z), getattr(np, name)(z.astype(np.clongdouble))
    if name == "acosh":  # C libraries differ here, and the array standard has a value.
        right[(z.real == 0) & np.isnan(z.imag)] = complex(NAN, np.pi / 2)
    for result in got, right:
        # Beside a NaN, the standard leaves the sign of the other part open.
        result.real = np.where(np.isnan(result.imag), abs(result.real), result.real)
        result.imag = np.where(
            np.isnan(result.real) | np.isnan(z.imag), abs(result.imag), result.imag
        )
        result.real = np.where(np.isnan(z.real), abs(result.real), result.real)
    assert_each_part_close(z, got, right)


def test_expm1_and_log1p_keep_the_digits_of_small_numbers(dtype):
    z = grid([0, 1e-30, 1e-17, 3e-9, 1e-4, 0.01], dtype)
    wide = z.astype(np.clongdouble)
    terms = [(n, wide**n) for n in range(12, 0, -1)]
    assert_each_part_close(
        z, computed("expm1", z), sum(power / np.prod(range(1, n + 1)) for n, power in terms)
    )
    assert_each_part_close(
        z, computed("log1p", z), sum(-((-1) ** n) * power / n for n, power in terms)
    )


def test_expm1_and_log1p_agree_with_exp_and_log_elsewhere(dtype):
    z = grid([0, 2, 7, 89, 710, 1e30, INF, NAN], dtype)
    z = z[z.real != 0]
    wide = z.astype(np.clongdouble)
    more = numbers(wide.real + 1, wide.imag, wide.dtype)
    assert_each_part_close(z, computed("log1p", z), np.log(more))
    z, wide = z[np.isfinite(z.imag)], wide[np.isfinite(z.imag)]
    assert_each_part_close(z, computed("expm1", z), np.exp(wide) - 1)
    zeros = computed("expm1", numbers([0.0, -0.0], [0, 0], dtype))
    assert not zeros.view(np.uint8).any()
    assert computed("log1p", np.array([-1], dtype)) == -INF


def test_small_whole_powers_are_exact_and_others_are_close(dtype):
    base = np.array([1j, 1 + 1j, 1 + 1j, 2j, NAN, 0, 0, 0, INF], dtype)
    exponent = np.array([2, 13, -4, -1, 0, 0, 2.5 + 1j, -1, 1], dtype)
    right = [-1, -64 - 64j, -0.25, -0.5j, 1, 1, 0, complex(NAN, NAN), INF]
    np.testing.assert_array_equal(computed("pow", base, exponent), np.array(right, dtype))
    noise = np.random.default_rng(0).normal(size=(2, 2, 500))
    base, exponent = (numbers(*parts, dtype) for parts in noise)
    right = base.astype(np.clongdouble) ** exponent
    np.testing.assert_allclose(computed("pow", base, exponent), right, 32 * np.finfo(dtype).eps)
