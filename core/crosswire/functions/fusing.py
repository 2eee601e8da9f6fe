"""`fuse`: a function of elementwise ops as one kernel, which is planned for no shape."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, NamedTuple

from crosswire.errors import TraceError
from crosswire.ops import checks
from crosswire.ops.fused import FUSED
from crosswire.plugin import Call, Op, Program, Spec
from crosswire.plugin.program import Builder
from crosswire.runtime.array import Abstract, Array
from crosswire.runtime.dispatch import active, apply
from crosswire.runtime.explain import Explainer, Rehearsal
from crosswire.runtime.runners import Runner
from crosswire.runtime.signature import typed_call

FEWEST_ON_A_CPU = 1 << 14
"""Elements. With fewer, NumPy runs the ops in less time than a kernel for a new shape takes."""


class _Fused(NamedTuple):
    program: Program
    """Its inputs are the function's arguments, and then the ``numbers``."""
    numbers: tuple[Any, ...]


def fuse(function: Callable[..., Array]) -> Callable[..., Array]:
    """Run a function of arrays, which applies elementwise ops to them, as one kernel.

    Unlike `jit`, it is traced once for all shapes, so it suits lengths that seldom recur. The
    function may depend on nothing but its arguments' values, dtypes and numbers of axes. One that
    does other work, or is given other arguments, runs op by op.

    >>> print(cw.fuse(lambda x, y: cw.maximum(x * 2, y))(cw.arange(3), cw.asarray(1)))
    [1 2 4]
    """
    traces: dict[tuple[Any, ...], _Fused | None] = {}

    @wraps(function)
    def run(*arrays: Any) -> Array:
        if not _is_worthwhile(arrays):
            return function(*arrays)
        key = tuple([(x.device, x.dtype, x.ndim) for x in arrays])
        if key not in traces:
            traces[key] = _traced(function, [x._spec for x in arrays])
        if (found := traces[key]) is None:
            return function(*arrays)
        shape = checks.broadcast(*[x.shape for x in arrays])
        return apply(FUSED, *arrays, *found.numbers, program=found.program, shape=shape)

    return run


def _is_worthwhile(arrays: Sequence[Any]) -> bool:
    """`jit` fuses by itself."""
    dispatcher, most = active(), 0
    if dispatcher.defers and not isinstance(dispatcher, Explainer):
        return False
    for x in arrays:
        if type(x) is not Array and type(x) is not Abstract:
            return False
        most = max(most, x._spec.size)
    return most >= FEWEST_ON_A_CPU or (most > 0 and arrays[0].device.info.kind != "cpu")


class _Collector(Rehearsal):
    """Notes each op with its operands and its result."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Call, Sequence[Any], Array]] = []

    def learn(
        self, key: tuple[Any, ...], op: Op, operands: Sequence[Any], params: dict[str, Any]
    ) -> Runner:
        call = typed_call(op, operands, params)
        program, is_plain = call.program, len(call.outputs) == 1 and "out" not in params
        if not (program and is_plain) or program.reduces or program.counts or "shape" in params:
            raise TraceError(f"{op} is not elementwise")
        self.calls.append((call, operands, result := self.empty(call.outputs[0])))
        return lambda *operands: result


def _traced(function: Callable[..., Array], specs: Sequence[Spec]) -> _Fused | None:
    arguments = [Abstract(spec.dense()) for spec in specs]
    try:
        with _Collector().installed() as collector:
            returned = function(*arguments)
    except TraceError:
        return None
    numbers = [
        (x, spec.dtype)
        for call, operands, _ in collector.calls
        for x, spec in zip(operands, call.inputs, strict=True)
        if spec.scalar
    ]
    f = Builder([*[spec.dtype for spec in specs], *[dtype for _, dtype in numbers]])
    known = {id(x): value for value, x in enumerate(arguments)}
    places = iter(range(len(specs), len(specs) + len(numbers)))
    for call, operands, result in collector.calls:
        assert call.program is not None
        each = zip(operands, call.inputs, strict=True)
        values = [next(places) if spec.scalar else known.get(id(x), -1) for x, spec in each]
        if -1 in values:  # A view, or an array from elsewhere.
            return None
        for step in call.program.steps:
            values.append(f.add(step._replace(args=tuple([values[arg] for arg in step.args]))))
        known[id(result)] = values[call.program.outputs[0]]
    if len(collector.calls) < 2 or id(returned) not in known:
        return None
    program = f.finish(known[id(returned)])
    # The result has the shape that all the arguments broadcast to only if it needs them all.
    needs_all = set(program.needed(program.outputs)).issuperset(range(len(specs)))
    return _Fused(program, tuple([x for x, _ in numbers])) if needs_all else None
