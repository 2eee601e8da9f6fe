"""The steps of a straight-line `Program` as terms, and an elementwise call as a loop program."""

from collections.abc import Callable
from dataclasses import replace

from crosswire.fusion import indices, terms
from crosswire.fusion.indices import Axis
from crosswire.fusion.programs import LoopProgram, Memory, Store
from crosswire.fusion.terms import Term
from crosswire.plugin import Call, Program
from crosswire.plugin.layout import broadcast_strides, fold, memory_order
from crosswire.plugin.spec import row_major


def divided(dividend: Term, divisor: Term) -> Term:
    return terms.applied("divide", divisor.dtype, dividend, divisor)


def evaluated(
    program: Program,
    wanted: int,
    values: dict[int, Term],
    read: Callable[[int], Term],
    position: Callable[[], Term],
    quotient: Callable[[Term, Term], Term] = divided,
) -> Term:
    """One value of a program at a point. ``values`` has the known ones, and gets the others."""
    for number in program.needed([wanted], values):
        if number < len(program.inputs):
            values[number] = read(number)
            continue
        op, args, dtype, constant = program.step(number)
        if op == "constant":
            values[number] = terms.constant(constant, dtype)
        elif op == "index":
            values[number] = terms.made("position", dtype, [position()])
        elif op == "divide" and all(values[arg].dtype == dtype for arg in args):
            values[number] = quotient(*[values[arg] for arg in args])
        else:
            values[number] = terms.applied(op, dtype, *[values[arg] for arg in args])
    return values[wanted]


def as_loops(call: Call) -> Call:
    """The call of one elementwise op, with the ``params`` that `launches.planned` takes.

    Its kernel may store an element twice, so its output must be apart from its inputs.
    """
    assert call.program is not None
    specs, count = (*call.inputs, *call.outputs), len(call.inputs)
    strides = [*[broadcast_strides(spec, call.shape) for spec in specs], row_major(call.shape)]
    loops = fold(call.shape, strides, memory_order(strides[count], range(len(call.shape))))
    axes = tuple([indices.axis(Axis(0, (k,), n)) for k, n in enumerate(loops.shape)])
    offsets = [indices.dot(axes, each) for each in loops.strides]

    def read(number: int) -> Term:
        return terms.load(number, specs[number].dtype, offsets[number])

    value = evaluated(call.program, call.program.outputs[0], {}, read, lambda: offsets[-1])
    store = Store(count, axes, offsets[count], terms.applied("astype", specs[count].dtype, value))
    program = LoopProgram(tuple([Memory(x.dtype, x.size, x.scalar) for x in specs]), (store,))
    return replace(call, params={"programs": (program,), "reads": tuple(range(count))})
