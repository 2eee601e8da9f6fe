"""Quantised weights, against the gguf package. The conformance kit holds the kernels to these."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import crosswire as cw
from crosswire.plugin import Kernel
from crosswire.runtime import routing
from crosswire.runtime.dispatch import EAGER
from crosswire.schedule.passes import fuse, lower, products

gguf = pytest.importorskip("gguf")
FORMATS = cw.quant.PACKED_FORMATS


def weights(format, shape, seed=0, device=None):
    """Ours, and the values that gguf finds in the same bytes."""
    data = cw.quant.random_blocks(format, shape, seed)
    values = gguf.dequantize(data, gguf.GGMLQuantizationType[format])
    return cw.quant.from_gguf(data, format, shape, device), values


def slowly(parameter):
    return pytest.param(parameter, marks=pytest.mark.slow)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def error(ours, right):
    return np.linalg.norm(cw.to_numpy(ours) - right) / np.linalg.norm(right)


@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=4)
@given(st.integers(1, 40), st.integers(1, 3), st.integers(0, 99))
def test_any_bytes_are_repacked_without_loss(format, rows, spans, seed):
    kind = gguf.GGMLQuantizationType[format]
    span, nbytes = gguf.GGML_QUANT_SIZES[kind]
    data = np.random.default_rng(seed).integers(0, 256, (rows, spans * nbytes), np.uint8)
    w = cw.quant.from_gguf(data.tobytes(), kind, (rows, spans * span), "reference")
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(cw.to_numpy(w.dequantize()), gguf.dequantize(data, kind))


@pytest.mark.parametrize("format", [*FORMATS[:6], *map(slowly, FORMATS[6:])])
def test_weights_stay_near_their_size_in_the_file_and_products_within_one_percent(format, device):
    w, values = weights(format, (1030, 1280))
    assert w.nbytes < 1.15 * cw.quant.random_blocks(format, w.shape).nbytes
    assert 0.7 < values.std() * 1280**0.5 < 1.4
    x = noise(2, 1, 1280)
    assert error(cw.quant.linear(cw.asarray(x), w), x @ values.T) < 0.01


def test_rows_are_picked_as_in_numpy(device):
    w, values = weights("Q4_K", (37, 512))
    for rows in (-1, [[3, 36]], np.s_[30::3], np.array([5, 0], np.uint8), []):
        np.testing.assert_array_equal(cw.to_numpy(w[rows]), values[rows], strict=True)
    for rows in (37, [0, -38], (0, 1), 0.5, [True]):
        with pytest.raises(IndexError):
            w[rows]


def test_weights_keep_their_values_when_joined_moved_or_pickled(device):
    (a, first), (b, second) = weights("Q6_K", (32, 256)), weights("Q6_K", (5, 256), seed=1)
    for parts, right in (([a, a], [first, first]), ([b, a], [second, first])):
        joined = cw.quant.concat(parts)
        for w in (joined.to_device("reference"), pickle.loads(pickle.dumps(joined))):
            np.testing.assert_array_equal(cw.to_numpy(w.to_device(device)[:]), np.vstack(right))
    with pytest.raises(ValueError, match="one format and one width"):
        cw.quant.concat([a, weights("Q4_K", (32, 256))[0]])


def test_another_format_works_and_says_that_it_is_slower(device):
    kind, x = gguf.GGMLQuantizationType.TQ2_0, noise(256)
    data = gguf.quantize(noise(7, 256), kind)
    with pytest.warns(UserWarning, match="TQ2_0 weights have no fast kernel"):
        w = cw.quant.from_gguf(data, "TQ2_0", (7, 256))
    np.testing.assert_array_equal(cw.to_numpy(w.dequantize()), gguf.dequantize(data, kind))
    assert error(cw.quant.linear(cw.asarray(x), w), gguf.dequantize(data, kind) @ x) < 1e-6


@pytest.mark.parametrize("tokens", [slowly(1), 9])
def test_each_token_meets_the_experts_that_it_picks(tokens, device):
    (gate, a), (up, b) = (weights("Q4_K", (5, 21, 256), seed) for seed in range(2))
    w = pickle.loads(pickle.dumps(cw.quant.concat([gate, up]))).to_device("reference")
    w, values = w.to_device(device), np.concatenate([a, b], axis=1)
    np.testing.assert_array_equal(cw.to_numpy(w[[-1, 2]]), values[[-1, 2]], strict=True)
    picks = np.random.default_rng(0).integers(-5, 5, (tokens, 3))
    for x in (noise(tokens, 1, 256), noise(tokens, 3, 256)):
        right = (values[picks] @ x[..., None])[..., 0]
        product = cw.jit(cw.quant.expert_linear, static=True)
        assert error(product(cw.asarray(x), w, cw.asarray(picks)), right) < 0.01
        assert error(cw.quant.expert_linear(cw.asarray(x), w.dequantize(), picks), right) < 1e-6
    with pytest.raises(ValueError, match=r"\(\.\.\., k, inputs\)"):
        cw.quant.expert_linear(cw.asarray(noise(tokens, 2, 256)), w, picks)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((bytes(143), "Q4_K", (1, 256)), "take 144 bytes, not 143"),
        ((bytes(324), "Q4_K", (1, 576)), "a multiple of 256, not 576"),
        ((bytes(34), "Q8_0", (32,)), r"\(outputs, inputs\)"),
        ((bytes(34), "Q9", (1, 32)), "no format 'Q9'"),
    ],
)
def test_bytes_that_do_not_fit_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        cw.quant.from_gguf(*arguments, device="reference")


# The relative errors of llama.cpp's quantiser, for normally distributed weights.
THEIR_ERRORS = {"Q4_K": 0.0715, "Q6_K": 0.0178, "Q8_0": 0.0054, "Q5_0": 0.0428, "Q2_K": 0.297}
THEIR_ERRORS |= {"Q3_K": 0.151, "Q5_K": 0.0362, "Q4_0": 0.086, "Q4_1": 0.0783, "Q5_1": 0.0379}


def assert_quantises_well(format, device):
    x = noise(2, 21, 768) * np.float32(0.02)
    x[0, 0], x[0, 1], x[1, 2, :256] = 0, 0.01, abs(x[1, 2, :256]) + 0.03
    w = cw.quant.quantize(cw.asarray(x, device=device), format)
    assert (w.format, w.shape, w.device) == (format, x.shape, device)
    values = cw.to_numpy(w.dequantize())
    assert error(w.dequantize(), x) < 1.01 * THEIR_ERRORS[format]
    np.testing.assert_allclose(values[0, :2], x[0, :2], rtol=0.02)
    for wrong in (np.nan, -np.inf, 1e30):
        x[1, 20, 700] = wrong
        with pytest.raises(ValueError, match="not finite, or too large"):
            cw.quant.quantize(cw.asarray(x, device=device), format)


@pytest.mark.parametrize("format", ["Q4_K", "Q6_K"])
def test_quantising_loses_no_more_than_llama_cpp_does(format):
    assert_quantises_well(format, cw.device("cpu"))


@pytest.mark.slow
@pytest.mark.parametrize("format", cw.quant.QUANTIZE_FORMATS)
def test_every_device_quantises_to_every_format(format, device):
    assert_quantises_well(format, device)


@pytest.mark.parametrize(
    ("shape", "format", "message"),
    [((2, 96), "Q4_K", "multiple of 256"), ((32,), "Q8_0", "shape"), ((1, 32), "MXFP4", "choose")],
)
def test_what_cannot_be_quantised_is_refused(shape, format, message):
    with pytest.raises(ValueError, match=message):
        cw.quant.quantize(cw.ones(shape), format)


def _gate(y):
    return cw.nn.silu(y[..., :256]) * y[..., 256:]


def _overwritten(x, w, g):
    normed = cw.nn.rms_norm(x, g)
    x[0] = 7
    return cw.quant.linear(normed, w)


def _accumulated(x, w, g):
    x += _gate(cw.quant.linear(cw.nn.rms_norm(x, g), w))
    return x


LAYERS = [
    (lambda x, w, g: x + _gate(cw.quant.linear(cw.nn.rms_norm(x, g, 0.5), w)), 1),
    (lambda x, w, g: x[1] + _gate(cw.quant.linear(cw.nn.rms_norm(x[1], g), w)), 1),
    (lambda x, w, g: _gate(cw.quant.linear(x[None], w)) + x[:1], 1),
    (lambda x, w, g: cw.quant.linear(x, w) + cw.quant.linear(x * 2, w), 1),
    (lambda x, w, g: (y := cw.quant.linear(x, w)) + y, 1),
    (lambda x, w, g: _gate(y := cw.quant.linear(x, w)) + y[:, :256], 1),
    (lambda x, w, g: cw.nn.silu((y := cw.quant.linear(x, w))[:, 256:]) * y[:, :256], 1),
    (lambda x, w, g: cw.quant.linear(cw.nn.rms_norm(x[:, ::-1], g), w), 0),
    (lambda x, w, g: cw.quant.linear(cw.nn.rms_norm(x), w), 0),
    (lambda x, w, g: (y := cw.quant.linear(x, w))[:, 1:257] * y[:, :256], 0),
    (_overwritten, 0),
    (_accumulated, 1),
]


@pytest.mark.parametrize(("function", "layers"), LAYERS)
def test_jit_hands_a_product_only_the_neighbours_that_keep_its_result(
    function, layers, monkeypatch
):
    reference = cw.device("reference")

    def with_a_kernel(call):
        def run(*handles):
            *inputs, out = map(cw.Array, (*call.inputs, *call.outputs), handles)
            with EAGER.installed():
                out[...] = call.op.portable(*inputs, **call.params)

        if call.op.family != "product":
            return routing.resolve(call)
        return routing.Route(call, "kernel", kernel=Kernel(run, "layer"))

    monkeypatch.setattr(lower, "route_of", with_a_kernel)
    monkeypatch.setattr(products, "_is_taken", lambda call: True)
    monkeypatch.setattr(fuse, "fuses", lambda device: True)
    w, _ = weights("Q8_0", (512, 256), device=reference)

    def arguments():
        return (
            cw.asarray(noise(2, 256), device=reference),
            w,
            cw.asarray(noise(256), device=reference),
        )

    jitted = cw.jit(function)
    assert sum(entry.kernel == "layer" for entry in jitted.plan(*arguments()).entries) == layers
    assert error(jitted(*arguments()), cw.to_numpy(function(*arguments()))) < 1e-6
