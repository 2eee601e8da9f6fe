"""`crosswire.scipy.ndimage` gives SciPy's arrays, in every boundary mode."""

import numpy as np
import pytest
import scipy.ndimage

import crosswire as cw
from crosswire.scipy import ndimage

MODULE = "ndimage"
SLOW = pytest.mark.slow
MODES = ["reflect", "constant", "nearest", "mirror", "wrap"]
GRID_MODES = [*MODES, "grid-constant", "grid-mirror", "grid-wrap"]
CASES = [
    ("float64", (9, 11)),
    *[
        pytest.param(*case, marks=SLOW)
        for case in [
            ("uint8", (9, 11)),
            ("float32", (4, 20, 3)),
            ("int16", (30,)),
            ("float64", (1, 2)),
        ]
    ],
]
every_case = pytest.mark.parametrize(("dtype", "shape"), CASES, ids=str)


def image(rng, shape=(9, 11), dtype="float64"):
    return (rng.random(shape) * 100 + 20).astype(dtype)


def window(rng, ndim):
    """A footprint with some holes, and an origin within it."""
    shape = rng.integers(1, 5, ndim)
    footprint = rng.random(shape) < 0.7
    footprint.flat[0] = True
    return footprint, [int(rng.integers(-(n // 2), (n + 1) // 2)) for n in shape]


@every_case
def test_linear_filters(both, rng, dtype, shape):
    x, how = image(rng, shape, dtype), {"scale": 100}
    for mode in GRID_MODES:
        how |= {"mode": mode, "cval": 7.5}
        footprint, origin = window(rng, x.ndim)
        weights = footprint * rng.normal(size=footprint.shape)
        for name in "correlate", "convolve":
            assert getattr(both, name)(x, weights, origin=origin, **how)
            for line in weights.ravel()[:4], [1, 2, 1], [-2, 1, 0, -1, 2]:
                assert getattr(both, f"{name}1d")(x, line, 0, origin=-(len(line) > 1), **how)
        assert both.gaussian_filter(x, 1.3, **how)
        assert both.uniform_filter(x, footprint.shape, origin=origin, **how)
    assert both.gaussian_filter(
        x, np.arange(x.ndim) + 0.5, 1, output="float64", mode=MODES[: x.ndim], radius=3
    )
    assert both.gaussian_filter1d(x, 2, 0, 3, output="float64", truncate=2)
    assert both.gaussian_filter(x, 0)
    assert both.uniform_filter1d(x, 4, 0, origin=1)
    for name in "sobel", "prewitt", "laplace":
        assert getattr(both, name)(x, **how)
    for name in "gaussian_laplace", "gaussian_gradient_magnitude":
        assert getattr(both, name)(x, 1.0, output="float64", axes=[-1], truncate=3)
    assert both.run(lambda m, x: m.generic_gradient_magnitude(x, m.sobel, "float64"), x)


def test_integers_are_cut_and_wrap_as_in_scipy(both, rng):
    for x in np.full((9, 11), 100, "uint8"), image(rng, dtype="uint8"):
        assert both.gaussian_filter(x, 1.7)
        assert both.sobel(x)


def test_outputs_axes_and_empty_arrays(both, rng):
    x = image(rng)
    assert both.run(lambda m, x: (m.gaussian_filter(x, 1, output=x), x), x.copy())
    assert both.run(lambda m, x: m.uniform_filter(x.T[::-1], 3), x)
    assert both.correlate(x, [1, 0, 3], axes=0)
    assert both.convolve(x, np.zeros((2, 2)))
    for name in "gaussian_filter", "median_filter", "maximum_filter":
        assert getattr(both, name)(np.zeros((0, 3)), 3)
    x[4, 4] = np.nan
    assert both.correlate(x, np.eye(3))
    assert both.gaussian_filter(x, 0.5)
    assert int(cw.isnan(ndimage.median_filter(x, 3)).sum()) == 9


@SLOW
def test_complex_filters(both, rng):
    z = image(rng) + 1j * image(rng)
    for x, weights in (z, z[:2, :3].real), (z.real, z[:2, :3]), (z.astype("complex64"), z[:3, :3]):
        assert both.correlate(x, weights)
        assert both.convolve1d(x, weights[0], mode="constant", cval=2.0)
    assert both.gaussian_filter(z, 1)
    assert both.shift(z, 0.3, cval=1j)


def test_bad_arguments_raise_scipys_errors(both, rng):
    x = image(rng)
    assert not both.gaussian_filter(x, 1, mode="bounce")
    assert not both.gaussian_filter(x, [1, 2, 3])
    assert not both.correlate(x, np.ones(3))
    assert not both.correlate1d(x, [1, 2], origin=1)
    assert not both.uniform_filter(x, output=np.ones(3))
    assert not both.median_filter(x)
    assert not both.rank_filter(x, 9, 3)
    assert not both.minimum_filter(x, footprint=np.zeros((2, 2)))
    assert not both.zoom(x, 2, order=6)
    assert not both.label(x, np.eye(3)[[0, 2, 1]])
    assert not both.map_coordinates(x, np.ones((3, 2)))
    with cw.fallback("warn"), pytest.warns(cw.FallbackWarning, match="more than 1024"):
        assert both.median_filter(x, 33, mode="nearest")


@every_case
def test_rank_filters(both, rng, dtype, shape):
    x = image(rng, shape, dtype)
    for mode in MODES:
        footprint, origin = window(rng, x.ndim)
        how = {"mode": mode, "cval": 60, "origin": origin}
        for name in "minimum_filter", "maximum_filter":
            assert getattr(both, name)(x, footprint.shape, **how)
            assert getattr(both, name)(x, footprint=footprint, **how)
            assert getattr(both, f"{name}1d")(x, 4, 0, mode=mode, cval=60.5, origin=-1)
        assert both.median_filter(x, 3, mode=mode, cval=60)
    # SciPy 1.17 takes a footprint with one axis for a box.
    footprint = footprint | (x.ndim == 1)
    assert both.percentile_filter(x, -30, footprint=footprint, **how)
    assert both.rank_filter(x, -1, footprint=footprint, output="float64", **how)
    assert both.median_filter(x, 4, axes=[-1])
    assert both.maximum_filter(x, range(2, x.ndim + 2), axes=range(x.ndim)[::-1])


@SLOW
@pytest.mark.parametrize("size", [2, 5, 17, 64, 100])
def test_the_network_finds_every_rank(both, rng, size):
    x = rng.integers(30, size=(2, 300)).astype("int32")
    for rank in range(size):
        assert both.rank_filter(x, rank, (1, size))


@every_case
def test_grey_morphology(both, rng, dtype, shape):
    x = image(rng, shape, dtype)
    names = [f"grey_{name}" for name in ("erosion", "dilation", "opening", "closing")]
    for name in (
        *names,
        "morphological_gradient",
        "morphological_laplace",
        "white_tophat",
        "black_tophat",
    ):
        function, (footprint, origin) = getattr(both, name), window(rng, x.ndim)
        assert function(x, footprint.shape, origin=origin)
        assert function(x, footprint=footprint, origin=origin, mode="constant", cval=50)
        assert function(x, structure=rng.integers(9, size=footprint.shape), mode="wrap")
    assert both.grey_dilation(x, 2, axes=0, output="float64")


@pytest.mark.parametrize(
    "shape", [(12, 15), *[pytest.param(s, marks=SLOW) for s in [(40,), (5, 6, 7)]]]
)
def test_binary_morphology(both, rng, shape):
    for share in 0.2, 0.6, 0.9:
        x, mask, (structure, origin) = (
            rng.random(shape) < share,
            rng.random(shape) < 0.6,
            window(rng, len(shape)),
        )
        for name in "erosion", "dilation", "opening", "closing":
            function = getattr(both, f"binary_{name}")
            assert function(x)
            assert function(x * 0.5, structure, 2, origin=origin, border_value=1, brute_force=True)
            assert function(x, iterations=-1, mask=mask)
        assert both.binary_erosion(x, [1, 1], axes=[0])
        assert both.binary_propagation(x & ~mask, np.ones([3] * x.ndim), mask, border_value=1)
        assert both.binary_fill_holes(x)
        assert both.binary_fill_holes(x, axes=[-1])
        assert both.binary_hit_or_miss(x, structure, origin1=origin)
        assert both.white_tophat(x, 2)
        assert both.distance_transform_edt(x, sampling=np.arange(x.ndim) + 0.7)
    assert both.distance_transform_edt(np.arange(x.size).reshape(shape) != 7)


def test_structures_are_scipys():
    for args in (2, 1), (3, 2), (1, 0), (0, 1):
        ours, theirs = (m.generate_binary_structure(*args) for m in (ndimage, scipy.ndimage))
        np.testing.assert_array_equal(ours, theirs, strict=True)
    for structure in np.eye(3), np.tri(3):
        ours, theirs = (m.iterate_structure(structure, 3, 1) for m in (ndimage, scipy.ndimage))
        assert (ours[0].tolist(), ours[1]) == (theirs[0].tolist(), theirs[1])


@pytest.mark.parametrize(
    "shape",
    [(300, 400), (9, 1), *[pytest.param(s, marks=SLOW) for s in [(50,), (20, 30, 40), (4, 1, 5)]]],
)
def test_labels_have_scipys_numbers(both, rng, shape):
    lopsided = rng.random([3] * len(shape)) < 0.3
    for share in 0, 0.3, 0.6, 1:
        x = rng.random(shape) < share
        for structure in None, np.ones([3] * x.ndim), lopsided | np.flip(lopsided):
            assert both.label(x, structure)
        assert both.find_objects(scipy.ndimage.label(x)[0])
    assert both.find_objects(rng.integers(-1, 4, shape) * 2, 5)
    assert both.label(x, output="int64")
    assert both.label(x, output=np.zeros(shape, "uint16"))
    assert both.label(np.zeros((0, 2)))
    assert not both.label(np.arange(600) % 2, output="int8")


@every_case
def test_measurements(both, rng, dtype, shape):
    x = (rng.permutation(np.prod(shape)).reshape(shape) + 1).astype(dtype)
    labels = np.resize(rng.permutation(np.arange(x.size) % 4 + (x.size < 4)), shape)
    names = "sum_labels mean variance standard_deviation minimum maximum median extrema"
    for name in *names.split(), "minimum_position", "maximum_position", "center_of_mass":
        within = 1e-5 if dtype == "float32" else 1e-12
        for args in (
            (),
            (labels,),
            (labels, 2),
            (labels, [2, 1, 2]),
            (labels * 1.0, np.arange(1, 3)),
        ):
            assert getattr(both, name)(x, *args, within=within)
    for name in "sum", "minimum", "maximum_position":
        assert getattr(both, name)(x, labels, [1, 9])
    assert not both.maximum(x, labels, 9)
    assert both.histogram(x, 2, 50, 6, labels, 1)
    assert both.run(lambda m, *args: [*m.histogram(*args)], x, 2, 50, 6, labels, [2, 1])


@pytest.mark.parametrize("mode", GRID_MODES)
@pytest.mark.parametrize("order", [pytest.param(k, marks=() if k == 3 else SLOW) for k in range(6)])
def test_splines_are_scipys_inside_and_outside(both, rng, order, mode):
    x, points = image(rng, (30, 35)), rng.uniform(-80, 110, (2, 400))
    points[:, :200], points[:, :60] = rng.uniform(-3, 33, (2, 200)), rng.integers(-70, 100, (2, 60))
    for prefilter in True, False:
        assert both.map_coordinates(x, points, None, order, mode, 5.5, prefilter)
    assert both.spline_filter(x, order, mode=mode) == (order > 1)


@every_case
def test_geometric_transforms(both, rng, dtype, shape):
    x, n = image(rng, shape, dtype), len(shape)
    how = {"order": 1 if dtype == "float64" else 3, "mode": "mirror"}
    assert both.shift(x, rng.normal(size=n), **how)
    assert both.zoom(x, 1.7, **how)
    assert both.zoom(x, np.arange(n) + 0.6, grid_mode=True, **how)
    matrix = np.eye(n + 1)
    matrix[:n] += rng.normal(size=(n, n + 1)) / 4
    assert both.affine_transform(x, matrix, **how)
    assert both.affine_transform(x, matrix[:n, :n], 1.5, [5] * n, **how)
    assert both.affine_transform(x, matrix[0, :n], matrix[:n, n], **how)
    assert both.spline_filter1d(x, 4, 0)
    if n > 1:
        assert both.rotate(x, 33, **how)
        assert both.rotate(x, -200, (-1, 0), False, **how)
        assert both.rotate(x, 90, order=1)
    assert both.zoom(x, 0.01, **how)


def test_many_labels_are_looked_up_in_a_table(both, rng):
    labels = rng.integers(-5, 50, (300, 300), "int32")
    assert both.mean(image(rng, labels.shape), labels, np.array([7, -2, 7, 30]))


@pytest.mark.parametrize("dtype", ["float32", pytest.param("uint8", marks=SLOW)])
def test_the_algorithms_for_gpus_do_the_same(both, rng, dtype, as_on_a_gpu):
    x = image(rng, (9, 21), dtype)
    assert both.sobel(x, mode="constant", cval=7.5, scale=100)
    assert both.correlate(x, rng.normal(size=(2, 3)), mode="wrap", origin=(-1, 1), scale=100)
    assert both.median_filter(x, 3)
    assert both.grey_dilation(x, structure=np.eye(2), mode="mirror")
    assert both.binary_erosion(x > 40)
    assert both.distance_transform_edt(x > 23, sampling=(2, 0.5))
