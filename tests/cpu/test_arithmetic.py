"""The generated code for each op. The kit's inputs are mostly small enough to go to NumPy."""

import numpy as np
import pytest

import crosswire as cw

WITHOUT_NUMPY = """
    import sys
    from crosswire.cli import main
    from crosswire_cpu.fused import small
    small.ELEMENTWISE = small.REDUCTION = 0
    sys.exit(main(["check", "--device", "cpu", *{!r}.split()]))
"""
AVX2, BASELINE = {"CROSSWIRE_CPU": "avx2"}, {"CROSSWIRE_CPU": "baseline"}
HAS_AVX2 = np._core._multiarray_umath.__cpu_features__.get("AVX2")
OLDER = [
    pytest.param(AVX2, id="avx2", marks=pytest.mark.skipif(not HAS_AVX2, reason="no AVX2 here")),
    pytest.param(BASELINE, id="baseline"),
]


def test_every_elementwise_op_conforms_as_generated_code(python):
    assert "passed" in python(WITHOUT_NUMPY.format("elementwise"))


@pytest.mark.parametrize("processor", OLDER)
def test_older_processors_conform(python, processor):
    assert "passed" in python(WITHOUT_NUMPY.format("astype argmax rms_norm prod"), **processor)


@pytest.mark.slow
@pytest.mark.parametrize("processor", OLDER)
def test_older_processors_conform_in_every_generated_kernel(python, processor):
    families = "elementwise fused reduce nn scan index"
    assert "passed" in python(WITHOUT_NUMPY.format(families), timeout=900, **processor)


def test_float16_converts_exactly_without_the_instruction(python):
    script = """
        every = np.arange(2**16, dtype=np.uint16).view(np.float16)
        wide = cw.to_numpy(cw.astype(cw.asarray(every), cw.float32))
        np.testing.assert_array_equal(wide, every.astype(np.float32))
        ties = np.sort(wide[np.isfinite(wide)].astype(float))
        ties = np.append((ties[1:] + ties[:-1]) / 2, [65520, 1e9]).astype(np.float32)
        for near in (wide, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)):
            got = cw.to_numpy(cw.astype(cw.asarray(near), cw.float16))
            np.testing.assert_array_equal(got, near.astype(np.float16))
    """
    python(script, **BASELINE)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "units"), [("exp", 1), ("log", 1), ("tanh", 2), ("expm1", 2), ("log1p", 2)]
)
def test_written_out_functions_are_accurate_over_their_whole_range(name, units, dtype):
    info, count = np.finfo(dtype), 200_001
    powers = np.linspace(np.log(info.smallest_subnormal), np.log(info.max) - 0.01, count)
    wide = powers if name.startswith("exp") else np.exp(powers)
    host = np.concatenate([wide, np.linspace(0.01, 3, count)]).astype(dtype)
    exact = getattr(np, name)(host.astype(np.longdouble)).astype(dtype)
    np.testing.assert_array_max_ulp(cw.to_numpy(getattr(cw, name)(cw.asarray(host))), exact, units)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name, units", [("hypot", 1), ("logaddexp", 3)])
def test_functions_of_two_floats_are_accurate(name, units, dtype):
    rng, largest = np.random.default_rng(0), np.finfo(dtype).maxexp - 1
    a = np.ldexp(rng.uniform(1, 1.4, 50_000), rng.integers(-largest, largest - 2, 50_000))
    a, b = np.array([a, a * rng.uniform(0, 3, a.size)], dtype)
    specials = np.array([0, -0.0, 1, np.inf, -np.inf, np.nan], dtype)
    a[:36], b[:36] = np.repeat(specials, 6), np.tile(specials, 6)
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(a.astype(np.longdouble), b).astype(dtype)
    got = cw.to_numpy(getattr(cw, name)(cw.asarray(a), cw.asarray(b)))
    np.testing.assert_array_max_ulp(got, exact, units)


@pytest.mark.parametrize("exponent", [2.0, 0.5, -1.5])
def test_a_power_with_one_exponent_keeps_the_special_values(exponent):
    host = np.resize([0.0, -0.0, np.inf, -np.inf, np.nan, -2.0, 9.0], 10_000)
    with np.errstate(all="ignore"):
        expected = np.power(host, np.full_like(host, exponent))
    np.testing.assert_array_max_ulp(cw.to_numpy(cw.asarray(host) ** exponent), expected, 1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["remainder", "floor_divide"])
def test_divisions_of_floats_have_numpys_bits(name, dtype):
    rng, count = np.random.default_rng(0), 100_000
    a, b = (rng.standard_normal((2, count)) * 10 ** rng.uniform(-6, 6, (2, count))).astype(dtype)
    a[::2] = b[::2] * rng.integers(-(10**6), 10**6, count // 2).astype(dtype)
    a[:6], b[:6] = [0.0, -0.0, 1, -1, np.nan, 1], [-1, 1, 0.1, 0.1, 1, 0]
    with np.errstate(all="ignore"):
        right = getattr(np, name)(a, b)
    x, y = cw.asarray(a, device="cpu"), cw.asarray(b, device="cpu")
    merged = cw.jit(lambda x, y: getattr(cw, name)(cw.roll(x, 1), cw.roll(y, 1)))
    for got in getattr(cw, name)(x, y), cw.roll(merged(x, y), -1):
        np.testing.assert_array_equal(cw.to_numpy(got), right)
        np.testing.assert_array_equal(np.signbit(cw.to_numpy(got))[:4], np.signbit(right)[:4])
