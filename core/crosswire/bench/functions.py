"""Every public function, small and large, beside each library with NumPy's names."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from operator import attrgetter, getitem, iadd
from typing import Any

import numpy as np

from crosswire.bench import cases, numpy_functions, peers, race, scipy_functions
from crosswire.bench.inputs import SMALL_SIDE, Inputs, Recipe
from crosswire.bench.peers import Library
from crosswire.bench.timing import OURS, Loop, Row, heat, settle
from crosswire.ops.elementwise import ELEMENTWISE
from crosswire.plugin import Device, HostArray

LARGE_SIDE = {"gpu": 4096, "cpu": 2048}
AGREEMENT = 1e-2
"""How near the library's result ours must be. The conformance kit is the strict check."""


_NEW = {"dtype": "float32"}
_BINARY = (
    "add subtract multiply divide pow atan2 hypot copysign logaddexp nextafter maximum minimum "
    "floor_divide remainder equal not_equal less less_equal greater greater_equal"
)
_RECIPES: dict[str, Recipe] = {
    " ".join(ELEMENTWISE): lambda i: (i.unit,),
    _BINARY: lambda i: (i.unit, i.y),
    "acosh": lambda i: (i.unit + 1,),
    "conj real imag": lambda i: (i.waves,),
    "bitwise_invert": lambda i: (i.whole,),
    "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift": lambda i: (
        i.whole,
        i.whole[::-1],
    ),
    "logical_not nonzero": lambda i: (i.x > 0,),
    "logical_and logical_or logical_xor": lambda i: (i.x > 0, i.y > 0),
    "clip": lambda i: (i.x, -1.0, 1.0),
    "where": lambda i: (i.x > 0, i.x, i.y),
    "astype": lambda i: (i.x, "int32"),
    "asarray": lambda i: (i.x, {"copy": True}),
    "empty zeros ones": lambda i: (i.shape, _NEW),
    "full": lambda i: (i.shape, 2.0, _NEW),
    "eye": lambda i: (i.side, _NEW),
    "arange": lambda i: (i.side**2, _NEW),
    "linspace": lambda i: (0.0, 1.0, i.side**2, _NEW),
    "empty_like zeros_like ones_like tril triu matrix_transpose flip unstack diff": lambda i: (
        i.x,
    ),
    "full_like": lambda i: (i.x, 2.0),
    "meshgrid linalg.outer": lambda i: (i.row, i.row),
    "broadcast_arrays": lambda i: (i.x, i.row),
    "broadcast_to": lambda i: (i.row, i.shape),
    "reshape": lambda i: (i.x, (-1,)),
    "permute_dims": lambda i: (i.x, (1, 0)),
    "moveaxis": lambda i: (i.x, 0, 1),
    "expand_dims": lambda i: (i.x, {"axis": 0}),
    "squeeze": lambda i: (i.x[None], {"axis": 0}),
    "concat stack": lambda i: ([i.x, i.y],),
    "erf": lambda i: (i.x,),
    "pad": lambda i: (i.x, 2),
    "roll": lambda i: (i.x, 1, {"axis": 1}),
    "repeat": lambda i: (i.x, 2, {"axis": 1}),
    "tile": lambda i: (i.x, (2, 1)),
    "take": lambda i: (i.x, i.picks[0], {"axis": 0}),
    "take_along_axis": lambda i: (i.x, i.picks, {"axis": 1}),
    "sum min max mean var std argmin argmax count_nonzero cumulative_sum": lambda i: (
        i.x,
        {"axis": 1},
    ),
    "prod cumulative_prod": lambda i: (1 + i.x / i.side, {"axis": 1}),
    "any": lambda i: (i.x > 9, {"axis": 1}),
    "all": lambda i: (i.x < 9, {"axis": 1}),
    "sort argsort": lambda i: (i.x, {"axis": 1, "stable": True}),
    "top_k": lambda i: (i.x, 3),
    "searchsorted": lambda i: (np.sort(i.row), i.flat),
    "isin": lambda i: (i.whole, i.whole[0, :4]),
    "unique_values unique_counts unique_inverse unique_all": lambda i: (i.picks.ravel(),),
    "segment_sum": lambda i: (i.flat, i.picks.ravel(), i.side),
    "matmul vecdot linalg.matmul linalg.vecdot": lambda i: (i.x, i.y),
    "tensordot linalg.tensordot": lambda i: (i.x, i.y, {"axes": 1}),
    "einsum": lambda i: ("ij,kj->ik", i.x, i.y),
    "linalg.cross": lambda i: (i.flat[: i.side**2 // 3 * 3].reshape(-1, 3), i.row[:3]),
    "linalg.diagonal linalg.trace linalg.matrix_transpose": lambda i: (i.unit,),
    "linalg.matrix_norm linalg.vector_norm": lambda i: (i.x,),
    " ".join(
        f"linalg.{name}"
        for name in "cholesky det slogdet inv pinv matrix_rank qr svd svdvals "  # noqa: SIM905
        "eigh eigvalsh eig eigvals".split()
    ): lambda i: (i.matrix,),
    "linalg.cholesky(nan) linalg.inv(nan)": lambda i: (i.matrix,),
    "linalg.solve linalg.solve(nan)": lambda i: (i.matrix, i.matrix[::-1]),
    "linalg.matrix_power": lambda i: (i.matrix, 5),
    "fft.fft fft.ifft fft.fftn fft.ifftn fft.irfft fft.irfftn fft.hfft": lambda i: (i.waves,),
    "fft.rfft fft.rfftn fft.ihfft fft.fftshift fft.ifftshift": lambda i: (i.x,),
    "fft.fftfreq fft.rfftfreq": lambda i: (i.side**2,),
    "nn.softmax nn.log_softmax": lambda i: (i.x, {"axis": -1}),
    "nn.rms_norm": lambda i: (i.x, i.row),
    "nn.layer_norm": lambda i: (i.x, i.row, i.row),
    "random.random random.standard_normal": lambda i: (i.shape, _NEW),
    "random.integers": lambda i: (0, 1000, i.shape),
    "random.categorical from_dlpack to_numpy x[slices] x.T": lambda i: (i.x,),
    "asarray(host)": lambda i: (i.x.data,),
    "x[indices]": lambda i: (i.x, i.picks[0]),
    "x[indices]=y": lambda i: (i.x, np.argsort(i.row), i.y),
    "x[mask] x[mask]=0": lambda i: (i.x, i.x > 0),
    "x+=y": lambda i: (i.x, i.y),
    "can_cast result_type": lambda i: (i.x, "complex64"),
    "finfo": lambda i: ("float32",),
    "iinfo": lambda i: ("int32",),
    "isdtype": lambda i: ("int32", "integral"),
    "broadcast_shapes": lambda i: (i.shape, (1,)),
}
RECIPES = {name: recipe for names, recipe in _RECIPES.items() for name in names.split()}
RECIPES |= numpy_functions.RECIPES | scipy_functions.RECIPES


def _stored(x: Any, key: Any, value: Any) -> Any:
    x[key] = value
    return x


_OPERATORS: dict[str, Callable[..., Any]] = {
    "x.T": attrgetter("T"),
    "x[slices]": lambda x: x[1:, ::2],
    "x[indices]": getitem,
    "x[mask]": getitem,
    "x[indices]=y": _stored,
    "x[mask]=0": lambda x, mask: _stored(x, mask, 0),
    "x+=y": iadd,
}

_BEFORE_THE_STANDARD: dict[str, Callable[..., Any]] = {
    "sort": lambda xp, x, axis, stable: xp.sort(x, axis),
    "argsort": lambda xp, x, axis, stable: xp.argsort(x, axis),
    "unstack": lambda xp, x: tuple(x),
    "linalg.cross": lambda xp, a, b: xp.cross(a, b),
    "linalg.svdvals": lambda xp, x: xp.linalg.svd(x, compute_uv=False),
    **dict.fromkeys(["vecdot", "linalg.vecdot"], lambda xp, a, b: (a * b).sum(axis=-1)),
    **dict.fromkeys(["linalg.vector_norm", "linalg.matrix_norm"], lambda xp, x: xp.linalg.norm(x)),
}


def _top_k(xp: Any, x: Any, k: int) -> tuple[Any, Any]:
    some = xp.argpartition(x, -k)[..., -k:]
    values = xp.take_along_axis(x, some, -1)
    order = xp.argsort(-values)
    return xp.take_along_axis(values, order, -1), xp.take_along_axis(some, order, -1)


_SPECIAL = {"cupy": "cupyx.scipy.special", "dpnp": "dpnp.scipy.special"}
# What a user of a library that lacks the function would write.
_STAND_INS: dict[str, Callable[..., Any]] = {
    "segment_sum": lambda xp, x, ids, count: xp.bincount(ids, x, count),
    "top_k": _top_k,
    "erf": lambda xp, x: import_module(_SPECIAL.get(xp.__name__, "scipy.special")).erf(x),
}

_FINITE_FIRST = "it waits to see that the matrix is finite, as one that is not must raise"
_RAISES = "it waits to raise LinAlgError, which CuPy by default does not; see the (nan) row"
EXEMPTIONS = {
    ("cuda", "small", "linalg.eig"): _FINITE_FIRST,
    ("cuda", "small", "linalg.eigvals"): _FINITE_FIRST,
    **{
        ("cuda", size, f"linalg.{name}"): _RAISES
        for size in ("small", "large")
        for name in ("cholesky", "inv", "solve")
    },
}
"""By backend, size and function: work that a right result needs, and that the library skips."""

# Results that two right libraries may give differently: in no order, up to signs, or at random.
_UNCOMPARED = (
    *("empty", "random.", "linalg.qr", "linalg.eig", "linalg.svd", "unique_"),
    *numpy_functions.UNCOMPARED,
    *scipy_functions.UNCOMPARED,
)


def rows(device: Device, names: Sequence[str]) -> Iterator[Row]:
    """Two rows for each function. Crosswire is checked against each library, and timed with it."""
    ours, *others = peers.contestants(device, peers.own_library(device))
    libraries = [ours, *[library for library in others if library.runs("functions")]]
    sides = {"small": SMALL_SIDE, "large": LARGE_SIDE.get(device.info.kind, LARGE_SIDE["gpu"])}
    for size, side in sides.items():
        inputs = Inputs(side)
        for name in sorted(names, key=_module):
            group = f"crosswire.{_module(name)}, {size}" if _module(name) else size
            row, results = Row(group, name, str(device)), {}
            with ours.xp.use(device), heat(row, device) as enter:
                for library in scipy_functions.contestants(name, libraries):
                    with row.attempt(library.name):
                        results[library.name], loop = _prepared(library, name, inputs)
                        enter(library.name, loop)
            if OURS in results and not name.startswith(_UNCOMPARED):
                first, odd = results.pop(OURS), scipy_functions.NOT_AS_IN_SCIPY
                _compare(row, first, [x for who, x in results.items() if (who, name) not in odd])
            if 1 < shortfall(row) < math.inf:
                row.exemption = EXEMPTIONS.get((device.backend, size, name), "")
            yield row


def _module(name: str) -> str:
    """That of NumPy's or SciPy's names, if the function is in one."""
    first = name.partition(".")[0]
    return first if first in ("numpy", "scipy") else ""


def _compare(row: Row, ours: HostArray, theirs: Sequence[HostArray]) -> None:
    """Any library's result can fail the row, which shows the distance to the first."""
    # CuPy's sparse matrices give matrices where SciPy's arrays give vectors.
    errors = [cases.distance(ours.squeeze(), result.squeeze()) for result in theirs]
    if errors:
        row.error = errors[0]
    for error in errors:
        if not error <= AGREEMENT:
            row.failures[OURS] = f"differs from the library by {error:.1e}"


def _prepared(library: Library, name: str, inputs: Inputs) -> tuple[HostArray, Loop]:
    """A call's first result, and the loop that times it."""
    recipe, function = RECIPES[name](inputs), _function(library, name)
    *args, keywords = recipe if isinstance(recipe[-1], dict) else (*recipe, {})

    def place(arg: Any) -> Any:
        if isinstance(arg, list):
            return [place(item) for item in arg]
        if isinstance(arg, scipy_functions.Made):
            return arg.make(library)
        if isinstance(arg, str) and arg in np.sctypeDict:
            return np.dtype(arg)
        return library.put(np.ascontiguousarray(arg)) if isinstance(arg, np.ndarray) else arg

    keywords = {key: place(value) for key, value in keywords.items()}
    nbytes = sum(getattr(arg, "nbytes", 0) for arg in args)
    sets = [place(args) for _ in range(race.copies(library.device, nbytes))]
    result = function(*sets[0], **keywords)
    result = result[0] if isinstance(result, tuple | list) else result
    result = sets[0][0] if result is None else result  # It has written into its first argument.
    result = scipy_functions.summary(library, result)
    # Later calls may write into it. What is no array, such as a dtype, is not compared.
    is_array = hasattr(result, "device")
    first = np.array(
        result if isinstance(result, np.ndarray) else library.fetch(result) if is_array else 0
    )
    del result
    if library.on_host:
        settle()
    return first, Loop(lambda *given: function(*given, **keywords), library.wait, sets)


def _function(library: Library, name: str) -> Callable[..., Any]:
    if _module(name) == "scipy":
        return scipy_functions.function(library, name)
    if _module(name) == "numpy":
        xp = import_module("crosswire.numpy") if library.name == OURS else library.xp
        path = name.removeprefix(numpy_functions.PREFIX)
        if path.startswith("random."):
            generator, path = xp.random.default_rng(0), path.removeprefix("random.")
            # CuPy has some distributions only as functions of its module.
            xp = generator if hasattr(generator, path) else xp.random
        return attrgetter(path)(xp)
    if name == "to_numpy":
        return np.array if library.xp is np else library.fetch
    if name == "asarray(host)":
        return lambda buffer: library.put(buffer.obj)
    if name.endswith("(nan)"):
        function = _function(library, name.removesuffix("(nan)"))
        return library.xp.linalg.errors("nan")(function) if library.name == OURS else function
    if name in _OPERATORS:
        return _OPERATORS[name]
    module, _, last = name.rpartition(".")
    if module == "random":
        return library.random(last)
    if module == "nn":
        return library.function(last)
    if library.name == "cupy" and name in _BEFORE_THE_STANDARD:
        return partial(_BEFORE_THE_STANDARD[name], library.xp)
    if name in _STAND_INS and not hasattr(library.xp, name):
        return partial(_STAND_INS[name], library.xp)
    try:
        return attrgetter(name)(library.xp)
    except AttributeError:
        return getattr(library.xp, last)


def shortfall(row: Row) -> float:
    """The row's time over what it is allowed: 1/0.9 of the library's, or 3 µs more if small."""
    if OURS in row.failures:
        return math.inf
    best = row.best_peer
    if best is None:
        return 0.0
    return row.seconds[OURS] / max(best / 0.9, best + 3e-6)
