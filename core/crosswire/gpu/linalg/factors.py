"""The LU factors and the triangular solves of `crosswire.scipy.linalg`, for one matrix.

``lu(x)`` gives the transpose of the factors, and the row that each row was swapped with.
``solve_triangular(a, b)`` reads one triangle of ``a``, and ``b`` may be a vector.
"""

from crosswire import gpu, lang
from crosswire.gpu.linalg import lu, triangular
from crosswire.gpu.linalg.copies import GROUP, copy
from crosswire.gpu.linalg.pipeline import Pipeline
from crosswire.lang import Pointer, Value
from crosswire.plugin import Answer, Call, Convert, Spec
from crosswire.plugin.layout import ceil_div


def conversion(call: Call) -> Convert | None:
    """The copies, if any, after which a `Pipeline` can take the inputs."""
    dense = tuple([spec.dense() for spec in call.inputs])
    return None if dense == call.inputs else Convert(*dense)


def copy_pivots(source: Pointer, target: Pointer, count: Value, first: Value) -> None:
    k = lang.group_id() * lang.group_size() + lang.local_id()
    if k < count:
        target[k] = source[k] - first


def store_pivots(pipeline: Pipeline, pivots: gpu.Operand, first: int) -> None:
    """Give the call its pivots, from some that count the rows from ``first``."""
    out, group = pipeline.operands()[-1], min(GROUP, pipeline.limits.group)
    arguments = pivots, out.matrix.data, out.rows, first
    pipeline.launch(copy_pivots, ceil_div(out.rows, group), group, *arguments)


def takes_lu(x: Spec) -> bool:
    """Among complex numbers `lu` picks other pivots than LAPACK, which the caller would see."""
    return x.shape[0] <= x.shape[1] and x.dtype.kind != "c"


def kernel(call: Call) -> Answer:
    if call.op.name == "lu" and not takes_lu(call.inputs[0]):
        return None
    if converted := conversion(call):
        return converted
    pipeline = Pipeline(call)
    if call.op.name == "lu":
        x, out, _ = pipeline.operands()
        copy(pipeline, x, a := pipeline.empty(1, x.rows, x.columns))
        store_pivots(pipeline, lu.factorise(pipeline, a), 0)
        copy(pipeline, a.T, out)
        return pipeline.kernel("LU by panels")
    a, b, out = pipeline.operands()
    copy(pipeline, b, out)
    triangular.solve(pipeline, a, out, **call.params)
    return pipeline.kernel("substitution by panels")
