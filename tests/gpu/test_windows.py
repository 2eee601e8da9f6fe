"""Each schedule of convolution and pooling, against PyTorch in float64."""

import numpy as np
import pytest

import crosswire as cw
from crosswire.gpu.windows import implicit, stencil

torch = pytest.importorskip("torch")


def whole(*shape, dtype="f"):
    return np.random.default_rng(sum(shape)).integers(-3, 4, shape).astype(dtype)


def shifted(host, elements):
    return cw.reshape(cw.asarray(np.append(host.flat[:elements], host))[elements:], host.shape)


def convolved(x, *others, **named):
    function = getattr(torch.nn.functional, f"conv{x.ndim - 2}d")
    return function(*[torch.from_numpy(a.astype(float)) for a in (x, *others)], **named).numpy()


@pytest.mark.parametrize(
    ("name", "x", "weight", "named"),
    [
        ("conv in tiles of 32 by 32 and in parts", (1, 130, 3, 3), (21, 130, 3, 3), {"padding": 1}),
        ("conv in tiles of 32 by 32 in place", (3, 40, 4, 5), (42, 20, 1, 1), {"groups": 2}),
        ("conv in tiles of 32 by 32", (2, 10, 9, 7), (19, 10, 1, 1), {"stride": 2, "padding": 1}),
        ("conv directly", (2, 3, 31, 45), (24, 1, 9, 2), {"groups": 3, "padding": (4, 1)}),
    ],
)
def test_each_schedule_is_right_at_its_edges(least_gpu, by_kernel, name, x, weight, named):
    hosts = whole(*x), whole(*weight), whole(weight[0])
    got = by_kernel(name, cw.nn.conv, *map(cw.asarray, hosts), **named)
    np.testing.assert_array_equal(got, convolved(*hosts, **named))


def test_operands_that_are_read_in_place_need_not_be_aligned(gpu_model):
    x, weight = whole(2, 16, 24), whole(20, 16, 1)
    arrays = shifted(x, 1), shifted(weight, 1)
    assert "in place" in str(cw.explain(cw.nn.conv, *arrays))
    np.testing.assert_array_equal(cw.to_numpy(cw.nn.conv(*arrays)), convolved(x, weight))


def test_filters_with_their_channels_last_need_no_further_copy(least_gpu, by_kernel):
    x, weight = whole(2, 10, 9, 7), whole(19, 2, 3, 10)
    arrays = cw.asarray(x), cw.moveaxis(cw.asarray(weight), -1, 1)
    assert len(cw.explain(cw.nn.conv, *arrays).routes) == 1
    got = by_kernel("conv in tiles of 32 by 32", cw.nn.conv, *arrays)
    np.testing.assert_array_equal(got, convolved(x, np.moveaxis(weight, -1, 1)))


@pytest.mark.parametrize(("name", "dtype"), [("max_pool", "f2"), ("avg_pool", "f4")])
@pytest.mark.parametrize("shift", [0, 1])
def test_a_pool_takes_channels_that_come_last_in_vectors(least_gpu, by_kernel, name, dtype, shift):
    x, window = whole(2, 1, 9, 8, 16, dtype=dtype), ((2, 4, 1), (2, 1, 1), (1, 2, 0))
    got = by_kernel(f"{name} in vectors", getattr(cw.nn, name), shifted(x, shift), *window)
    expected = getattr(torch.nn.functional, f"{name}3d")(torch.from_numpy(x).double(), *window)
    np.testing.assert_array_equal(got, expected.numpy())


@pytest.mark.parametrize("filters", [2, 12])
def test_indices_of_64_bits_give_the_same(described_gpu, monkeypatch, filters):
    for module in implicit, stencil:
        monkeypatch.setattr(module, "index_dtype", lambda *_: np.dtype("int64"))
    hosts = whole(2, 5, 6, 11), whole(filters, 5, 2, 3)
    got = cw.nn.conv(*[cw.asarray(x, device=described_gpu("narrow")) for x in hosts], padding=2)
    np.testing.assert_array_equal(cw.to_numpy(got), convolved(*hosts, padding=2))


@pytest.mark.parametrize(
    ("name", "x", "weight", "shift"),
    [
        pytest.param(
            "conv in fragments of 128 by 128",
            (2, 11, 9, 13),
            (120, 11, 2, 3),
            0,
            marks=pytest.mark.slow,
        ),
        ("conv in fragments of 64 by 64 and in parts", (1, 70, 6, 6), (21, 70, 3, 3), 0),
        ("conv in fragments of 64 by 64 in place", (3, 72, 24), (42, 72, 1), 0),
        ("conv in fragments of 64 by 64 in place", (3, 72, 24), (42, 72, 1), 1),
    ],
)
def test_16_bit_floats_take_tensor_cores(tensor_gpu, by_kernel, name, x, weight, shift):
    tensor_gpu(compute_units=2)
    hosts = [whole(*shape, dtype="e") for shape in (x, weight, weight[:1])]
    got = by_kernel(name, cw.nn.conv, *[shifted(host, shift) for host in hosts])
    np.testing.assert_array_equal(got, convolved(*hosts))
