"""The arguments with which ``bench --all`` times `crosswire.scipy`, and the peers' functions."""

import operator
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from crosswire.bench import peers
from crosswire.bench.inputs import Inputs, Recipe
from crosswire.bench.peers import Library
from crosswire.bench.timing import OURS

PREFIX = "scipy."
_PACKAGES = {OURS: "crosswire.scipy", "scipy": "scipy", "cupy": "cupyx.scipy", "dpnp": "dpnp.scipy"}
_ROWS = {"axis": 1}


_OLDER_NAMES = {"csr_array": "csr_matrix", "diags_array": "diags", "eye_array": "eye"}
_OLDER_NAMES |= {"block_array": "bmat"}
_EXPRESSIONS: dict[str, Callable[..., Any]] = {
    "sparse.A+B": operator.add,
    "sparse.A@B": operator.matmul,
    "sparse.A.multiply(B)": lambda a, b: a.multiply(b),
    "sparse.2*A": lambda a: 2 * a,
    "sparse.A>0": lambda a: a > 0,
    "sparse.(-A).tocsc()": lambda a: (-a).tocsc(),  # Crosswire would keep the result for A itself.
    "sparse.A.tocoo()": lambda a: a.tocoo(),
    "sparse.A.toarray()": lambda a: a.toarray(),
    "sparse.A.sum(0)": lambda a: a.sum(0),
    "sparse.A.sum(1)": lambda a: a.sum(1),
    "sparse.A.max(1)": lambda a: a.max(1),
    "sparse.A[a:b]": lambda a: a[1:-1],
    "sparse.A[:,a:b]": lambda a: a[:, 1 : a.shape[1] // 2],
    "sparse.A[rows]": operator.getitem,
    "sparse.A[:,columns]": lambda a, picks: a[:, picks],
    "sparse.A[rows,columns]": lambda a, picks: a[picks, picks],
}


class Made(NamedTuple):
    """An argument that each library makes in its own way, such as a sparse matrix."""

    make: Callable[[Library], Any]


def contestants(name: str, libraries: Sequence[Library]) -> Sequence[Library]:
    """Those for any function. For one of SciPy's, SciPy takes NumPy's place."""
    if not name.startswith(PREFIX):
        return libraries
    on_host = any(each.name == "numpy" for each in libraries) and find_spec("scipy")
    own = [each for each in libraries if each.name in _PACKAGES]
    return [*own, peers.SciPy(libraries[0].device)] if on_host else own


def _module(library: Library, name: str) -> Any:
    return import_module(f"{_PACKAGES[library.name]}.{name}")


def function(library: Library, name: str) -> Callable[..., Any]:
    """A name may end in a remark in brackets, which tells two rows of one function apart."""
    module, _, last = name.removeprefix(PREFIX).partition("(")[0].rpartition(".")
    if (path := name.removeprefix(PREFIX)) in _EXPRESSIONS:
        return _EXPRESSIONS[path]
    if library.name == "cupy":
        if last == "random_array":
            return lambda shape, density, rng: _module(library, module).random(*shape, density)
        if last in ("random", "rand"):
            return lambda *args, rng: _module(library, module).random(*args)
        last = _OLDER_NAMES.get(last, last)
        if (module, last) == ("linalg", "cholesky"):
            return lambda a: library.xp.linalg.cholesky(a).T
    return getattr(_module(library, module), last)


def summary(library: Library, result: Any) -> Any:
    """A sparse result is compared by its product with a vector."""
    if isinstance(result, bool):
        return np.array(result)
    if isinstance(result, tuple) and not any(isinstance(each, slice) for each in result):
        return np.array([*map(float, result)])
    if not hasattr(result, "nnz"):
        return result
    if result.ndim == 1:
        return result.toarray()
    return result @ library.put(np.linspace(1, 2, result.shape[1], dtype=np.float32))


def _slice(i: Inputs, x: Any) -> Any:
    """A sixteenth of the rows, for a function that iterates."""
    return x[: max(i.side // 16, 1)]


def _shapes(i: Inputs, count: int) -> list[Any]:
    """Parameters of a distribution, from 0.1 to 10."""
    return [_slice(i, 10 * each) for each in (i.unit[::-1], i.unit.T)[:count]]


def _triplets(i: Inputs, seed: int = 0, per_row: int = 16) -> tuple[Any, Any]:
    """At random places in a matrix of a sixteenth as many rows as ``i.x`` has elements."""
    n = max(i.side**2 // 16, 4)
    places = np.random.default_rng(seed).integers(n, size=(2, per_row * n), dtype=np.int32)
    places[:, 0] = n - 1
    return np.resize(i.flat, per_row * n), tuple(places)


def _matrix(host: Callable[[Any], Any]) -> Made:
    """From a function of ``scipy.sparse``."""

    def make(library: Library) -> Any:
        return function(library, "sparse.csr_array")(host(import_module("scipy.sparse")).tocsr())

    return Made(make)


def _scattered(i: Inputs, seed: int = 0, per_row: int = 16) -> Made:
    return _matrix(lambda sparse: sparse.coo_array(_triplets(i, seed, per_row)))


def _grid(side: int, change: Callable[[Any, Any], Any] = lambda sparse, a: a) -> Made:
    """A step of the heat equation on a square, in float64."""

    def host(sparse: Any) -> Any:
        line = sparse.diags_array([-1, 2.05, -1], offsets=[-1, 0, 1], shape=(side, side))
        return change(sparse, sparse.kronsum(line, line))

    return _matrix(host)


def _system(i: Inputs, *change: Any) -> tuple[Any, ...]:
    side = max(i.side // 4, 4)
    return _grid(side, *change), i.flat[: side**2].astype(np.float64)


def _spectrum(i: Inputs) -> Made:
    """A grid's matrix with a few eigenvalues that stand apart."""
    side = max(i.side // 8, 6)
    peaks = 9 / np.arange(1, side**2 + 1) ** 0.3
    return _grid(
        side, lambda sparse, a: a + sparse.diags_array(np.random.default_rng(0).permutation(peaks))
    )


def _placed(*parts: Any) -> Made:
    """Tuples of arrays."""

    def make(library: Library, value: Any = parts) -> Any:
        return (
            tuple(make(library, v) for v in value) if type(value) is tuple else library.put(value)
        )

    return Made(make)


def _shuffled(i: Inputs) -> Any:
    return np.random.default_rng(0).permutation(max(i.side**2 // 16, 4))


def _coefficients(values: Any) -> Made:
    """Lists, which stay on the host. CuPy takes only its own arrays."""
    array = np.asarray(values)
    return Made(lambda library: library.put(array) if library.name == "cupy" else array.tolist())


def _taps(*shape: int) -> Made:
    return _coefficients(np.random.default_rng(0).random(shape))


def _photograph(i: Inputs) -> Any:
    return np.resize(i.picks.astype(np.uint8), (i.side // 2, i.side, 3))


def _blobs(i: Inputs) -> Any:
    """A mask with smooth outlines, some tens of elements apart."""
    y, x = np.indices(i.shape)
    return np.sin(x / 9 + np.sin(y / 23) * 2) + np.sin(y / 11 + np.sin(x / 31) * 3) > 0.3


def _tiles(i: Inputs) -> Any:
    """Labels from 1, for squares of 32 by 32."""
    y, x = np.indices(i.shape, np.int32) // 32
    return y * (i.side // 32) + x + 1


def _regions(i: Inputs) -> tuple[Any, Any]:
    return (labels := _tiles(i)), np.arange(1, labels.max() + 1)


def _butterworth(form: str) -> Any:
    """A low-pass filter of order 4."""
    design = import_module("scipy.signal").butter(4, 0.2, output=form)
    return _coefficients(design) if form == "sos" else map(_coefficients, design)


def _square(i: Inputs) -> Any:
    """Positive definite, in float64, with half the side."""
    n = max(i.side // 2, 4)
    part = i.x[:n, :n].astype(float) / (4 * n)
    return part + part.T + np.eye(n)


def _lu(matrix: Any) -> Made:
    return Made(lambda library: function(library, "linalg.lu_factor")(library.put(matrix)))


_RECIPES: dict[str, dict[str, Recipe]] = {
    "special": {
        "erf erfc erfcx ndtr log_ndtr expit log_expit expm1 exprel": lambda i: (i.x,),
        "erfinv erfcinv ndtri logit log1p entr": lambda i: (i.unit,),
        "xlogy xlog1py rel_entr": lambda i: (i.unit, i.unit.T),
        "gamma rgamma gammaln loggamma gammasgn digamma": lambda i: (30 * i.unit,),
        "beta betaln": lambda i: (30 * i.unit, 30 * i.unit.T),
        "gammainc gammaincc": lambda i: (*_shapes(i, 2),),
        "gammaincinv gammainccinv": lambda i: (*_shapes(i, 1), _slice(i, i.unit)),
        "betainc betaincc betaincinv betainccinv": lambda i: (*_shapes(i, 2), _slice(i, i.unit)),
        "j0 j1 y0 y1 i0 i1 i0e i1e k0 k1 k0e k1e": lambda i: (30 * i.unit,),
        "logsumexp softmax log_softmax": lambda i: (i.x, _ROWS),
    },
    "sparse": {
        "csr_array(triplets)": lambda i: (_placed(*_triplets(i)),),
        "csr_array(dense)": lambda i: (np.where(i.x > 1.3, i.x, 0),),
        "A+B A.multiply(B)": lambda i: (_scattered(i), _scattered(i, 1)),
        "A@B": lambda i: (_scattered(i, 0, 4), _scattered(i, 1, 4)),
        "2*A A>0 (-A).tocsc() A.tocoo() A.sum(0) A.sum(1) A.max(1)": lambda i: (_scattered(i),),
        "A[a:b] A[:,a:b] tril triu find": lambda i: (_scattered(i),),
        "A[rows] A[:,columns] A[rows,columns]": lambda i: (_scattered(i), _shuffled(i)),
        "A.toarray()": lambda i: (_matrix(lambda sparse: sparse.coo_array(i.x * (i.x > 1.3))),),
        "hstack vstack block_diag": lambda i: ([_scattered(i), _scattered(i, 1)],),
        "block_array": lambda i: ([[_scattered(i), _scattered(i, 1)], [None, _scattered(i)]],),
        "kron kronsum": lambda i: (_grid(max(i.side // 64, 2)), _grid(max(i.side // 128, 2))),
        "diags_array": lambda i: ([i.flat[1:], i.flat], {"offsets": [-1, 0], "format": "csr"}),
        "eye_array": lambda i: (i.side**2, {"format": "csr"}),
        "csr_matrix(dense)": lambda i: (np.where(i.x > 1.3, i.x, 0),),
        "diags": lambda i: ([i.flat[1:], i.flat], [-1, 0], {"format": "csr"}),
        "spdiags": lambda i: (i.x.reshape(2, -1), [-1, 0], *[i.side**2 // 2] * 2, "csr"),
        "eye identity": lambda i: (i.side**2, {"format": "csr"}),
        "bmat": lambda i: ([[_scattered(i), _scattered(i, 1)], [None, _scattered(i)]],),
        "random rand": lambda i: (i.side * 8, i.side * 8, 1 / 256, {"rng": 0}),
        "random_array": lambda i: ((i.side * 8,) * 2, {"density": 1 / 256, "rng": 0}),
    },
    "sparse.linalg": {
        "cg bicgstab gmres minres": _system,
        "lsqr": lambda i: (*_system(i), {"iter_lim": 50}),
        "spsolve_triangular": lambda i: _system(i, lambda sparse, a: sparse.tril(a)),
        "eigsh": lambda i: (_spectrum(i),),
        "svds": lambda i: (_spectrum(i), {"return_singular_vectors": False}),
        "lobpcg": lambda i: (
            _spectrum(i),
            np.random.default_rng(0).normal(size=(max(i.side // 8, 6) ** 2, 4)),
            {"tol": 1e-6, "maxiter": 100},
        ),
        "norm": lambda i: (_scattered(i), 1),
    },
    "ndimage": {
        "correlate convolve": lambda i: (i.x, _taps(5, 5)),
        "correlate1d convolve1d": lambda i: (i.x, _taps(9)),
        "gaussian_filter gaussian_filter1d gaussian_laplace gaussian_gradient_magnitude": (
            lambda i: (i.x, 2.0)
        ),
        "gaussian_filter(uint8,RGB)": lambda i: (_photograph(i), (2, 2, 0)),
        "sobel prewitt laplace spline_filter spline_filter1d": lambda i: (i.x,),
        "uniform_filter uniform_filter1d minimum_filter1d maximum_filter1d": lambda i: (i.x, 9),
        "uniform_filter(101) maximum_filter(101)": lambda i: (i.x, 101),
        "minimum_filter maximum_filter grey_erosion grey_dilation grey_opening grey_closing": (
            lambda i: (i.x, 5)
        ),
        "morphological_gradient morphological_laplace white_tophat black_tophat": lambda i: (
            i.x,
            5,
        ),
        "median_filter": lambda i: (i.x, 3),
        "median_filter(one_axis,51)": lambda i: (i.flat, 51),
        "rank_filter percentile_filter": lambda i: (_slice(i, i.x), 10, 5),
        "binary_erosion binary_dilation binary_opening binary_closing binary_hit_or_miss "
        "binary_fill_holes distance_transform_edt label": lambda i: (_blobs(i),),
        "label(noise)": lambda i: (i.picks % 2,),
        "binary_propagation": lambda i: (i.picks == 0, None, _blobs(i)),
        "find_objects": lambda i: (_tiles(i),),
        "sum_labels mean variance standard_deviation minimum maximum median extrema "
        "minimum_position maximum_position center_of_mass": lambda i: (i.unit, *_regions(i)),
        "histogram": lambda i: (i.x, -1, 1, 20, _tiles(i), 1),
        "map_coordinates": lambda i: (i.x, np.indices(i.shape) + 3 * i.x.astype(float)),
        "affine_transform": lambda i: (
            i.x,
            _coefficients([[0.9, 0.2], [-0.1, 1.1]]),
            {"order": 1},
        ),
        "shift zoom": lambda i: (i.x, 1.25),
        "rotate": lambda i: (i.x, 30),
    },
    "signal": {
        "convolve correlate oaconvolve": lambda i: (i.flat, i.flat[: i.side // 2]),
        "convolve(31)": lambda i: (i.flat, i.flat[:31]),
        "convolve(two_axes) fftconvolve": lambda i: (i.x, i.x[:33, :33], "same"),
        "fftconvolve(one_axis)": lambda i: (i.flat, i.y.ravel()),
        "convolve2d correlate2d": lambda i: (i.x, i.x[:5, :5], "same", "symm"),
        "lfilter": lambda i: (*_butterworth("ba"), i.flat),
        "lfilter(rows)": lambda i: (*_butterworth("ba"), i.x),
        "lfilter(no_feedback)": lambda i: (_taps(31), _coefficients([1.0]), i.flat),
        "filtfilt": lambda i: (*_butterworth("ba"), i.flat),
        "sosfilt sosfiltfilt": lambda i: (_butterworth("sos"), i.flat),
        "resample": lambda i: (i.x, i.side * 3 // 2, _ROWS),
        "resample(one_axis)": lambda i: (i.flat, i.side**2 // 2),
        "hilbert detrend periodogram": lambda i: (i.x,),
        "stft welch": lambda i: (i.flat, {"nperseg": min(i.side, 256)}),
        "csd": lambda i: (i.flat, i.y.ravel(), {"nperseg": min(i.side, 256)}),
        "istft": lambda i: (i.waves[: i.side // 4 + 2],),
        "get_window": lambda i: ("hann", i.side**2),
    },
    "linalg": {
        "solve_triangular": lambda i: (_square(i), _square(i)),
        "solve_triangular(vector)": lambda i: (_square(i), _square(i)[0]),
        "lu_factor cholesky cho_factor": lambda i: (_square(i),),
        "lu": lambda i: (_square(i), True),
        "lu_solve": lambda i: (_lu(_square(i)), _square(i)),
        "cho_solve": lambda i: ([_square(i), True], _square(i)),
        "expm": lambda i: (_square(i) * 4,),
        "expm(batch)": lambda i: (_slice(i, i.x).reshape(-1, 2, 2).astype(float)[: i.side * 8],),
    },
    "spatial.distance": {
        "cdist": lambda i: (i.x[:, :32], i.y[:, :32]),
        "cdist(three_axes)": lambda i: (i.x[:, :3], i.y[:, :3]),
        "cdist(cosine)": lambda i: (i.x[:, :128], i.y[:, :128], "cosine"),
        "cdist(cityblock)": lambda i: (i.x[:, :32], i.y[:, :32], "cityblock"),
    },
}
RECIPES = {
    f"{PREFIX}{module}.{name}": recipe
    for module, table in _RECIPES.items()
    for names, recipe in table.items()
    for name in names.split()
}

UNCOMPARED = f"{PREFIX}sparse.rand", f"{PREFIX}linalg.cho_factor"
"""Those that start with the first are random, and the other leaves a triangle open."""
NOT_AS_IN_SCIPY = {
    ("cupy", f"{PREFIX}ndimage.{n}") for n in ("map_coordinates", "affine_transform")
}
"""Some of these results are far from SciPy's, so they are timed but cannot check ours."""
