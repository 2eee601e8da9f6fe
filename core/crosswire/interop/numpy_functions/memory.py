"""NumPy's questions about shared memory, which no copy on the host could answer."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from crosswire.interop import exporting
from crosswire.interop.numpy_functions.arguments import Function
from crosswire.plugin import HostArray
from crosswire.runtime.array import Array, may_overlap

_SOMEWHERE = 1 << 12
"""Any address but the null pointer, in whose place NumPy would allocate."""


def _outline(x: Array, address: int) -> HostArray:
    """A NumPy array with this layout and no memory, for a function that reads no element."""
    facts = {
        "version": 3,
        "data": (address, True),
        "typestr": f"|V{x.itemsize}",
        "shape": x.shape,
        "strides": tuple([stride * x.itemsize for stride in x._spec.strides]),
    }
    return np.asarray(SimpleNamespace(__array_interface__=facts))


def _asked_of(question: Function) -> Function:
    def shares(a: Any, b: Any, /, *effort: Any, **options: Any) -> bool:
        ours = [x for x in (a, b) if isinstance(x, Array)]
        if len(ours) == 2 and a._root is b._root:
            a, b = (_outline(x, _SOMEWHERE + x._offset * x.itemsize) for x in ours)
        elif all(map(exporting.in_host_memory, ours)):
            a, b = np.asarray(a), np.asarray(b)
        elif len(ours) == 2 and a.device is b.device and may_overlap(a, b):
            a, b = (_outline(x, a.device.runtime.address(x._handle)) for x in ours)
        else:
            # scikit-learn asks this of `asarray(x)`, and copies before it writes only if it may.
            stand_in = any(isinstance(v, np.ndarray) and not v.flags.writeable for v in (a, b))
            return stand_in and question is np.may_share_memory
        return bool(question(a, b, *effort, **options))

    return shares


FUNCTIONS: dict[str, Function] = {
    "may_share_memory": _asked_of(np.may_share_memory),
    "shares_memory": _asked_of(np.shares_memory),
}
