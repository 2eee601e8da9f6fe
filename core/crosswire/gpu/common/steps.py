"""Computes the elementwise steps of a `Program` for one element."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from crosswire.lang import Value, apply, cast, compile_time
from crosswire.plugin import Program


@compile_time
def evaluate(
    program: Program,
    targets: Iterable[int],
    known: Mapping[int, Value],
    position: Callable[[], Value] | None = None,
) -> dict[int, Any]:
    """The ``known`` values, and all that it takes to go from those to ``targets``.

    The inputs and reductions that this needs are known. ``position()`` gives an ``index`` step.
    Equal steps on equal values are computed once, also over several calls.
    """
    values: dict[int, Any] = dict(known)
    for number in program.needed(targets, known):
        step = program.step(number)
        args = [values[arg] for arg in step.args]
        if step.op == "index":
            assert position is not None
            exact: Any = position()
        elif step.op in ("constant", "astype"):
            exact = args[0] if args else step.value
        else:
            exact = apply(step.op, *args)
        values[number] = cast(exact, step.dtype)
    return values
