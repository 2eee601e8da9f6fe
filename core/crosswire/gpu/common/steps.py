"""Computes the elementwise steps of a `Program` for one element, or for a few neighbours."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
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


@compile_time
def evaluate_outputs(
    program: Program,
    inputs: Sequence[Sequence[Value]],
    count: int,
    position: Callable[[int], Value],
    is_aligned_run: bool = False,
) -> list[list[Any]]:
    """Each output's values at ``count`` elements, from each input's. There are no reductions.

    In an aligned run the positions count up from a multiple of ``count``, a power of two.
    Neighbours whose positions differ only in bits that a step shifts out then share that step, and
    all that follows from it. So two normal draws compute their radius once.
    """
    shifts = _shifts_of_position(program) if is_aligned_run else {}
    elements: list[dict[int, Any]] = []
    for i in range(count):
        known = {k: values[i] for k, values in enumerate(inputs)}
        for number, bits in shifts.items():
            if (first := i >> bits << bits) < i and number in elements[first]:
                known[number] = elements[first][number]
        elements.append(evaluate(program, program.outputs, known, partial(position, i)))
    return [[element[number] for element in elements] for number in program.outputs]


def _shifts_of_position(program: Program) -> dict[int, int]:
    """The steps that shift the position to the right by a constant, each with that constant."""
    positions, constants, shifts = set[int](), dict[int, Any](), {}
    for number, (op, args, dtype, value) in program.numbered():
        if dtype.kind not in "iu":
            continue
        if op == "index" or (op == "astype" and args[0] in positions):
            positions.add(number)
        elif op == "constant" and value > 0:
            constants[number] = value
        elif op == "bitwise_right_shift" and args[0] in positions and args[1] in constants:
            shifts[number] = int(constants[args[1]])
    return shifts
