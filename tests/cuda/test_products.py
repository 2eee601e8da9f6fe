"""Hopper's pipeline for 16-bit products and convolutions, on a card."""

import numpy as np
import pytest

import crosswire as cw

tiles = pytest.importorskip("crosswire_cuda.matmul.tiles")


@pytest.fixture
def hopper(card, monkeypatch):
    if card.info.architecture != "sm_90":
        pytest.skip("needs a Hopper GPU")
    monkeypatch.setattr(tiles, "microseconds", lambda *_: 0)


@pytest.fixture(params=tiles.TILES, ids=lambda tile: "-".join(map(str, tile)))
def tile(request, hopper, monkeypatch):
    """Kernels are kept by their shapes, so it gives a number for making those differ."""
    monkeypatch.setattr(tiles, "quickest", lambda *_: request.param)
    return tiles.TILES.index(request.param)


def whole_numbers(*shapes):
    """So that no order of a sum changes it."""
    rng = np.random.default_rng(0)
    return [rng.integers(-2, 3, shape).astype(np.float32) for shape in shapes]


def check(function, arrays, dtype=cw.float16, view=lambda x: x):
    """Three calls, of which the last is a CUDA graph's."""
    jitted, given = (
        cw.jit(function, static=True),
        [view(cw.asarray(x, dtype=dtype)) for x in arrays],
    )
    assert "pipelined" in str(jitted.plan(*given))
    with cw.use("reference"):
        expected = cw.to_numpy(function(*[view(cw.asarray(x, dtype=dtype)) for x in arrays]))
    for _ in range(3):
        np.testing.assert_array_equal(cw.to_numpy(jitted(*given)), expected)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_each_tile_multiplies_with_an_epilogue(tile, is_transposed):
    m, n, k = 301 + tile, 328, 264
    arrays = whole_numbers((m, k), (n, k) if is_transposed else (k, n), (n,), (m, n))
    check(lambda a, b, c, d: cw.maximum(a @ (b.mT if is_transposed else b) + c + d, 0), arrays)


def test_each_tile_convolves(tile):
    arrays = whole_numbers((3, 72, 11, 9 + tile), (136, 72, 3, 2), (136,))
    check(lambda *x: cw.maximum(cw.nn.conv(*x, padding=((1, 2), (1, 0))), 0), arrays)


@pytest.mark.parametrize("dtype", [cw.float16, cw.bfloat16])
def test_a_block_takes_several_tiles(hopper, dtype):
    arrays = whole_numbers((70_000, 24), (24, 264), (70_000, 1))
    check(lambda a, b, c: cw.astype(a @ b, cw.float32) * c, arrays, dtype)


@pytest.mark.parametrize(
    ("x", "weight", "options"),
    [
        ((2, 3, 41, 37), (64, 3, 7, 7), {"stride": 2, "padding": 3}),
        ((2, 3, 64, 64), (48, 3, 16, 16), {"stride": 16}),
        ((3, 64, 15, 14), (72, 64, 1, 1), {"stride": 2}),
        ((2, 64, 15, 14), (72, 64, 1, 1), {"padding": 1}),
        ((5, 20, 13, 17), (40, 20, 3, 3), {"stride": (3, 2), "dilation": (2, 3), "padding": 2}),
        ((2, 80, 300), (64, 80, 11), {"dilation": 5, "padding": 25}),
        ((70, 32, 3, 3), (64, 32, 3, 3), {}),
    ],
)
def test_windows_of_each_kind_are_gathered(hopper, x, weight, options):
    check(lambda *given: cw.nn.conv(*given, **options), whole_numbers(x, weight))


def test_a_network_keeps_its_channels_last(hopper):
    def network(x, first, second, gain):
        y = cw.nn.max_pool(cw.clip(cw.nn.conv(x, first, padding=1), -2, 2), 3, 2, padding=1)
        z = cw.nn.avg_pool(cw.nn.conv(y, second) * gain + y, 2)
        return cw.concat([cw.reshape(y, (4, -1)), cw.reshape(z, (4, -1))], axis=1)

    check(network, whole_numbers((4, 16, 24, 24), (32, 16, 3, 3), (32, 32, 1, 1), (32, 1, 1)))


def test_unaligned_views_are_copied(hopper):
    arrays = whole_numbers((200, 137), (136, 137), (200, 137))
    shifted = [np.concat([[0], x[:, :136].ravel()]) for x in arrays]

    def function(*flat):
        a, b, c = (cw.reshape(x, (-1, 136)) for x in flat)
        return cw.abs(a @ b + c) @ b

    check(function, shifted, view=lambda x: x[1:])
