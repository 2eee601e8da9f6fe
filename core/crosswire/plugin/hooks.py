"""Every hook. An op hook is asked once for each signature, and answers None for "not mine"."""
# mypy: disable-error-code="empty-body"

import pluggy

from crosswire.plugin.backend import Backend
from crosswire.plugin.call import Answer, Call

hookimpl = pluggy.HookimplMarker("crosswire")
hookspec = pluggy.HookspecMarker("crosswire")


@hookspec
def crosswire_backend() -> Backend:
    """The backend that this plugin brings, named like its entry point."""


@hookspec
def crosswire_elementwise(call: Call) -> Answer:
    """Arithmetic, comparisons, ``where`` and ``astype`` (which also copies and fills)."""


@hookspec
def crosswire_fused(call: Call) -> Answer:
    """Any call that has a ``program``, if this plugin's hook for its family gave no kernel."""


@hookspec
def crosswire_reduce(call: Call) -> Answer:
    """Reductions over any axes."""


@hookspec
def crosswire_scan(call: Call) -> Answer:
    """Running sums and products."""


@hookspec
def crosswire_sort(call: Call) -> Answer:
    """Sorting, selecting and searching."""


@hookspec
def crosswire_index(call: Call) -> Answer:
    """Getting and setting through integer arrays."""


@hookspec
def crosswire_matmul(call: Call) -> Answer:
    """Batched matrix products."""


@hookspec
def crosswire_linalg(call: Call) -> Answer:
    """Decompositions and solvers."""


@hookspec
def crosswire_fft(call: Call) -> Answer:
    """Fourier transforms."""


@hookspec
def crosswire_sparse(call: Call) -> Answer:
    """Products with sparse matrices."""


@hookspec
def crosswire_nn(call: Call) -> Answer:
    """Layers of neural networks."""


@hookspec
def crosswire_quant(call: Call) -> Answer:
    """Products with quantised weights of the basic codings, and their rows."""


@hookspec
def crosswire_quant_extended(call: Call) -> Answer:
    """The same for any other coding, and products with experts. Decline what you do not know."""


@hookspec
def crosswire_composite(call: Call) -> Answer:
    """Functions of the standard that other ops define, such as ``concat`` and ``roll``."""


@hookspec
def crosswire_kernel(call: Call) -> Answer:
    """Users' functions that have the decorator ``kernel``."""


@hookspec
def crosswire_custom(call: Call) -> Answer:
    """Ops made by ``define_op``."""
