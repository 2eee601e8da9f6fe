"""The arguments with which ``bench --all`` times `crosswire.scipy`, and the peers' functions."""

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
    return getattr(_module(library, module), last)


def summary(library: Library, result: Any) -> Any:
    """A sparse result is compared by its product with a vector."""
    if not hasattr(result, "nnz"):
        return result
    return result @ library.put(np.linspace(1, 2, result.shape[1], dtype=np.float32))


def _slice(i: Inputs, x: Any) -> Any:
    """A sixteenth of the rows, for a function that iterates."""
    return x[: max(i.side // 16, 1)]


def _shapes(i: Inputs, count: int) -> list[Any]:
    """Parameters of a distribution, from 0.1 to 10."""
    return [_slice(i, 10 * each) for each in (i.unit[::-1], i.unit.T)[:count]]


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
}
RECIPES = {
    f"{PREFIX}{module}.{name}": recipe
    for module, table in _RECIPES.items()
    for names, recipe in table.items()
    for name in names.split()
}

UNCOMPARED: tuple[str, ...] = ()
