"""Convolution, pooling and resizing give what PyTorch gives, and `pad` what NumPy gives."""

import itertools
import random

import numpy as np
import pytest

import crosswire as cw

torch = pytest.importorskip("torch")
F = torch.nn.functional


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)


def assert_as_torch(ours, theirs, arrays, **named):
    got, again = (cw.to_numpy(ours(*map(cw.asarray, arrays), **named)) for _ in range(2))
    assert got.tobytes() == again.tobytes()  # A repeated call may take a script.
    right = theirs(*[torch.from_numpy(x).double() for x in arrays], **named).numpy()
    assert (got.shape, got.dtype) == (right.shape, np.float32), named
    np.testing.assert_allclose(got, right, atol=2e-5 * abs(right).max(), err_msg=str(named))


def some(rng, rank, low, high):
    return tuple(rng.randint(low, high) for _ in range(rank))


@pytest.mark.parametrize("seed", [0, *[pytest.param(k, marks=pytest.mark.slow) for k in (1, 2, 3)]])
@pytest.mark.parametrize("name", ["conv", "conv_transpose"])
def test_random_convolutions(device, name, seed):
    rng = random.Random(seed)
    for _ in range(40 if seed else 5):
        rank, groups = rng.randint(1, 3), rng.randint(1, 3)
        channels, filters = rng.choice([1, 3, 17]), rng.choice([1, 2, 9, 35])
        named = {"stride": some(rng, rank, 1, 3), "dilation": some(rng, rank, 1, 2)}
        named |= {"padding": some(rng, rank, 0, 3), "groups": groups}
        sides = (filters * groups, channels)
        if name == "conv_transpose":
            sides = (channels * groups, filters)
            named["output_padding"] = tuple(rng.randrange(s) for s in named["stride"])
        x = normal(rng.randint(1, 2), channels * groups, *some(rng, rank, 7, 80 // rank**2 + 1))
        arrays = x, normal(*sides, *some(rng, rank, 1, 4)), normal(filters * groups)
        assert_as_torch(getattr(cw.nn, name), getattr(F, f"{name}{rank}d"), arrays, **named)


@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
def test_random_pools(device, name):
    rng = random.Random(0)
    for _ in range(30 if device.backend == "reference" else 4):
        window = some(rng, rank := rng.randint(1, 3), 1, 4)
        named = {"kernel_size": window, "stride": some(rng, rank, 1, 3)}
        named |= {
            "padding": [rng.randint(0, k // 2) for k in window],
            "ceil_mode": rng.random() < 0.6,
        }
        if name == "max_pool":
            named["dilation"] = some(rng, rank, 1, 2)
        else:
            named["count_include_pad"] = rng.random() < 0.5
        x = normal(2, 3, *some(rng, rank, 7, 12))
        assert_as_torch(getattr(cw.nn, name), getattr(F, f"{name}{rank}d"), [x], **named)


def test_the_position_of_a_maximum_is_the_first(device):
    x = np.round(normal(2, 3, 9, 8))
    x[0, 0] = -np.inf
    got = cw.nn.max_pool(cw.asarray(x), 3, 2, 1, ceil_mode=True, return_indices=True)
    right = F.max_pool2d(torch.from_numpy(x), 3, 2, 1, ceil_mode=True, return_indices=True)
    for ours, theirs in zip(got, right, strict=True):
        np.testing.assert_array_equal(cw.to_numpy(ours), theirs.numpy(), strict=True)


def test_the_short_forms(device):
    x, w = normal(3, 9, 8), normal(4, 3, 3, 3)
    assert_as_torch(cw.nn.conv, F.conv2d, [x, w], padding="same")
    assert_as_torch(cw.nn.conv, F.conv2d, [x, w], padding="valid")
    assert_as_torch(cw.nn.max_pool, F.max_pool2d, [x[None]], kernel_size=(9, 8))
    assert_as_torch(cw.nn.avg_pool, F.avg_pool1d, [x], kernel_size=8)
    halved = cw.nn.conv(
        cw.asarray(x), cw.astype(cw.asarray(w), cw.float16), stride=2, padding="same"
    )
    assert (halved.shape, halved.dtype) == ((4, 5, 4), cw.float32)


CORNERS = {"coordinates": "align_corners"}
SMOOTH = {"antialias": True, "exclude_outside": True, "cubic_coefficient": -0.5}
RESIZES = [
    ({"mode": "nearest"}, {"coordinates": "asymmetric", "rounding": "floor"}),
    ({"mode": "nearest-exact"}, {"rounding": "half_up"}),
    ({"mode": "bilinear"}, {"mode": "linear"}),
    ({"mode": "bicubic"}, {"mode": "cubic"}),
    ({"mode": "bilinear", "align_corners": True}, {"mode": "linear", **CORNERS}),
    ({"mode": "bicubic", "align_corners": True}, {"mode": "cubic", **CORNERS}),
    ({"mode": "bilinear", "antialias": True}, {"mode": "linear", **SMOOTH}),
    ({"mode": "bicubic", "antialias": True}, {"mode": "cubic", **SMOOTH}),
]


@pytest.mark.parametrize(("theirs", "ours"), RESIZES)
def test_resizing(device, theirs, ours):
    for size, scale in ((23, 5), None), (None, (0.7, 2.5)), ((12, 17), None):
        assert_as_torch(
            lambda x: cw.nn.resize(x, size, scale, **ours),  # noqa: B023
            lambda x: F.interpolate(x, size, scale, **theirs),  # noqa: B023
            [normal(2, 3, 12, 17)],
        )


@pytest.mark.parametrize(
    ("named", "right"),
    [
        ({"size": [2]}, [1, 3]),
        ({"size": [1], "mode": "linear", "coordinates": "pytorch_half_pixel"}, [1]),
        ({"size": [2], "coordinates": "tf_half_pixel_for_nn", "rounding": "ceil"}, [2, 4]),
        ({"scale": [0.625], "mode": "linear", "coordinates": "half_pixel_symmetric"}, [1.7, 3.3]),
        ({"size": [3], "mode": "linear", "region": [(0.5, 1.2)], "fill": 9}, [2.5, 3.55, 9]),
        ({"size": 0, "axes": 0}, []),
    ],
)
def test_resizing_by_the_conventions_that_only_onnx_has(device, named, right):
    got = cw.nn.resize(cw.asarray([1, 2, 3, 4], dtype=cw.float32), **named)
    np.testing.assert_allclose(cw.to_numpy(got), right, rtol=1e-6)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_padding_of_any_width(device, mode):
    for n, before, after in itertools.product((1, 2, 4), (0, 1, 3, 4, 11), (0, 2, 4)):
        x = np.arange(3 * n, dtype=np.int32).reshape(n, 3)
        widths = (before, after), (1, 0)
        got = np.pad(cw.asarray(x), widths, mode)
        np.testing.assert_array_equal(cw.to_numpy(got), np.pad(x, widths, mode), strict=True)


@pytest.mark.parametrize("values", [-0.0, np.nan, (1, 2), [(1, 2), (3, 4)], np.float32(3)])
@pytest.mark.parametrize("shape", [(2, 3), (0, 3)])
def test_padding_with_constants(device, shape, values):
    got = cw.to_numpy(cw.pad(cw.asarray(normal(*shape)), (1, 2), constant_values=values))
    assert got.tobytes() == np.pad(normal(*shape), (1, 2), constant_values=values).tobytes()


def test_the_ufuncs_of_scipy_stay_on_the_device(device, monkeypatch):
    special = pytest.importorskip("scipy.special")
    for name in "erf", "expit":  # SCIPY_ARRAY_API, which the tests set, wraps them in functions.
        monkeypatch.setattr(special, name, getattr(special._ufuncs, name))
    for function, x in itertools.product((special.erf, special.expit), (normal(9), np.arange(3))):
        with cw.fallback("error"):
            got = cw.to_numpy(function(cw.asarray(x)))
        np.testing.assert_allclose(got, function(x), rtol=1e-6, strict=True)


def network(x, w):
    y = cw.nn.gelu(cw.nn.conv(cw.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)), "reflect") * 2, w))
    y = cw.nn.conv_transpose(cw.nn.max_pool(y, 2), w, None, 2, 1, 1)
    y = cw.nn.resize(cw.nn.resize(cw.nn.sigmoid(y), scale=2), 9, mode="cubic")
    return cw.nn.avg_pool(y, 3, 2, 1, count_include_pad=False) + 1


@pytest.mark.parametrize("how", ["recorded", "static", "placed"])
def test_a_network_under_jit_gives_the_eager_result(device, how):
    x, w = cw.asarray(normal(2, 3, 8, 8)), cw.asarray(normal(8, 3, 3, 3))
    jitted = cw.jit(network, static=how == "static", devices=[device] if how == "placed" else None)
    for factor in range(4):
        got, right = jitted(x * factor, w), network(x * factor, w)
        np.testing.assert_allclose(cw.to_numpy(got), cw.to_numpy(right), atol=1e-5)


@pytest.mark.parametrize(
    ("call", "axis"),
    [
        ("conv(x, w, w[:, 0, 0], padding=1)", 0),
        ("conv_transpose(x, w, stride=2)", 0),
        ("avg_pool(x, 2, padding=1, count_include_pad=False)", 0),
        ("max_pool(gelu(x), 2)", 1),
    ],
)
def test_a_sharded_batch_stays_sharded(device, call, axis):
    x, names = normal(5, 4, 9), {**vars(cw.nn), "w": cw.asarray(normal(4, 4, 3))}
    cut = cw.shard(x, [device, "reference"], axis, weights=[1, 1])
    got, right = eval(call, names | {"x": cut}), eval(call, names | {"x": cw.asarray(x)})
    assert got.axis == axis
    np.testing.assert_allclose(cw.to_numpy(got), cw.to_numpy(right), atol=1e-5)
    with pytest.raises(cw.UnsupportedError, match="gather"):
        eval(call, names | {"x": cw.shard(x, [device, "reference"], 2, weights=[1, 1])})


ERRORS = {
    "conv(x, w[:, :2])": "is for 2 channels, but x of shape .* has 4",
    "conv(x, w, groups=4)": "into 4 groups",
    "conv(x, w, w[0, 0])": r"bias of shape \(6,\)",
    "conv(x, w, stride=0)": "as stride one integer or 1, each at least 1",
    "conv(x, w, padding=(1, 2))": "an integer or a pair",
    "conv(x, w, padding='full')": "'same', 'valid'",
    "conv(x, w, padding=-1)": "at least 0",
    "conv(x, w, dilation=5)": r"spans \(11,\) does not fit",
    "conv(x[0, 0], w)": "as many axes",
    "conv(x[..., :0], w)": "only the batch may be empty",
    "conv_transpose(x, w[:4], padding=9)": "leaves no output",
    "max_pool(x, (2, 2))": "the window one integer or 1",
    "avg_pool(x, 10)": "does not fit",
    "resize(x)": "a size or a scale",
    "resize(x[0], 3)": "give axes",
    "resize(x, scale=-1)": "positive",
    "resize(x, 3, mode='bilinear')": "nearest, linear, cubic",
    "gelu(x, 'fast')": "'none' or 'tanh'",
    "pad(x, -1)": "negative",
    "pad(x, (1, 2, 3))": "a pair for each of the 3 axes",
    "pad(x, 1, 'mean')": "the modes",
    "pad(x[:0], 1, 'edge')": "empty axis",
}


@pytest.mark.parametrize("call", ERRORS)
def test_bad_input_gets_an_error_that_names_the_cause(call):
    with cw.use("reference"), pytest.raises(ValueError, match=ERRORS[call]):
        eval(call, {**vars(cw.nn), "pad": cw.pad, "x": cw.ones((2, 4, 9)), "w": cw.ones((6, 4, 3))})


def test_gelu_of_every_float16_is_within_a_unit(device):
    special = pytest.importorskip("scipy.special")
    x = np.arange(1 << 16).astype(np.uint16).view(np.float16)
    x = x[np.abs(x) < 60_000]
    exact = x.astype(np.float64) * special.ndtr(x.astype(np.float64))
    errors = np.abs(cw.to_numpy(cw.nn.gelu(cw.asarray(x, device=device))) - exact)
    assert (errors <= 0.6 * np.spacing(np.abs(exact).astype(np.float16)).astype(np.float64)).all()
