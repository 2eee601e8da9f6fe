"""Eigenvalues of Hermitian matrices, in ascending order, and their eigenvectors as columns.

Only the lower triangle is read. A NaN or an infinity there makes all of that matrix's results NaN.
"""

from crosswire.kernels.eigh import guarded
from crosswire.ops import checks
from crosswire.ops.linalg import require_matrices
from crosswire.plugin import Call, Device, Op, Spec, dtypes


def _rule(op: Op, device: Device, x: Spec) -> Call:
    checks.require_kind(op, x.dtype, "fc")
    require_matrices(op, x.shape, square=True)
    values = Spec(device, dtypes.real_of(x.dtype), x.shape[:-1])
    outputs = (values, x.dense()) if op is EIGH else (values,)
    return Call(op, device, (x,), outputs, operations=9 * x.size * x.shape[-1])


EIGH = Op("eigh", "linalg", _rule, guarded)
EIGVALSH = Op("eigvalsh", "linalg", _rule, guarded)
