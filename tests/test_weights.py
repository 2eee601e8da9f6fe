"""Packed weights give what plain ones do. Whole numbers keep every sum exact."""

import numpy as np
import pytest

import crosswire as cw


@pytest.fixture
def whole():
    rng = np.random.default_rng(0)
    return lambda *shape, dtype=np.float32: rng.integers(-3, 4, shape).astype(dtype)


def on_cpu(*arrays):
    return [cw.asarray(x, device="cpu") for x in arrays]


@pytest.mark.parametrize("lead", [(), (1,), (5,), (3, 67), (1000,)])
def test_a_linear_layer_takes_any_rows_and_an_epilogue(whole, lead):
    x, weight, bias, other = whole(*lead, 1100), whole(100, 1100), whole(100), whole(*lead, 100)
    a, w, b, c = on_cpu(x, weight, bias, other)
    packed = cw.nn.pack(w)
    assert isinstance(packed, cw.nn.PackedWeights)
    np.testing.assert_array_equal(cw.nn.linear(a, packed, b), x @ weight.T + bias)
    layer = cw.jit(lambda a, c: cw.nn.relu(cw.nn.linear(a, packed, b) + c), static=True)
    np.testing.assert_array_equal(layer(a, c), np.maximum(x @ weight.T + bias + other, 0))
    assert "kernels: 1," in str(layer.plan(a, c))


def test_bytes_give_exact_sums_from_any_layout():
    rng = np.random.default_rng(0)
    x, weight = rng.integers(0, 256, (40, 9), np.uint8), rng.integers(-128, 128, (7, 40), np.int8)
    a, w = on_cpu(x, weight)
    expected = x.T.astype(np.int32) @ weight.T
    np.testing.assert_array_equal(cw.nn.linear(a.mT, cw.nn.pack(w)), expected, strict=True)


@pytest.mark.parametrize(
    ("shape", "window", "how"),
    [
        ((2, 3, 17, 19), (7, 5), {"stride": 2, "padding": 3}),
        ((1, 70, 9, 8), (3, 3), {"padding": "same", "dilation": (2, 1)}),
        ((2, 600, 41), (2,), {"stride": 3, "padding": [(4, 0)]}),
        ((1, 17, 4, 5, 6), (2, 3, 2), {"padding": [1, 0, 0]}),
        ((17, 30), (1,), {}),
        ((3, 100, 7, 7), (3, 3), {"padding": 1, "groups": 100}),
    ],
)
def test_a_convolution_agrees_with_the_reference_and_keeps_a_nan_in_its_windows(
    whole, shape, window, how
):
    channels = shape[-len(window) - 1] // how.get("groups", 1)
    operands = whole(*shape), whole(100, channels, *window), whole(100)
    operands[0].flat[0] = np.nan
    expected = cw.nn.conv(*[cw.asarray(x, device="reference") for x in operands], **how)
    x, weight, bias = on_cpu(*operands)
    np.testing.assert_array_equal(cw.nn.conv(x, cw.nn.pack(weight), bias, **how), expected)


def test_operands_that_do_not_fit_packed_weights_are_refused(whole):
    x, lines, filters = on_cpu(whole(1, 4, 5), whole(3, 4), whole(3, 4, 2))
    with pytest.raises(ValueError, match="the weights have 4 channels"):
        cw.nn.linear(x, cw.nn.pack(lines))
    with pytest.raises(TypeError, match="take an input of float32"):
        cw.nn.conv(cw.astype(x, cw.float64), cw.nn.pack(filters))
    with pytest.raises(ValueError, match="one group or one for each filter"):
        cw.nn.conv(x, cw.nn.pack(filters), groups=2)
