"""Chooses how a parallel loop fills vectors: with iterations side by side, or from inner loops."""

from functools import lru_cache
from typing import NamedTuple

from crosswire.lang import ir
from crosswire.lang.loops.phases import Phase
from crosswire.lang.loops.running import Job
from crosswire.lang.signature import Operand
from crosswire.lang.text import described
from crosswire_cpu.device import target
from crosswire_cpu.loops.divergence import Divergence
from crosswire_cpu.loops.patience import STRIP

LANES = target.VECTOR_BYTES // 4
SHORT_WORK, LONG_WORK = 1 << 9, 1 << 20
"""Operations of an iteration. Up to each, its strip of iterations takes at most about 10 ms."""
TRIPS = 16
"""What each inner loop is taken to repeat."""
# In the time of one scalar operation. They were set by timing 26 kernels both ways, with AVX-512.
ACCESS, GATHERED_LANE, VECTOR_OPERATION, FUNCTION, LATENCY = 1.5, 6, 2.5, 30, 7
RAGGED = 2
"""How much longer than the mean the longest lane of a loop is taken to run."""
WIDEST_STRIDE = 4
"""Up to here, a load with a stride takes whole vectors and shuffles them."""
_CALLS = ir.MATH - {"abs", "fma", "sqrt", "floor", "ceil", "trunc", "rint", "copysign"}
_OBSTACLES = (_CALLS - {"erf", "exp", "log", "tanh"}) | ir.ATOMICS | {"fail"}


class Code:
    """A phase, as a key of the cache of machine code."""

    def __init__(self, phase: Phase) -> None:
        self.phase = phase
        body = [*phase.prelude, *[phase.loop] * bool(phase.loop), *phase.epilogue]
        self._text = f"{len(phase.prelude)} {described(phase.parameters, body)}"  # type: ignore[arg-type]

    def __repr__(self) -> str:
        return self._text


class Layout(NamedTuple):
    """All that the code of a phase depends on."""

    code: Code
    by_address: tuple[bool, ...]
    """For each parameter, whether its word is the address of the value."""
    axis: int
    """The counter that the innermost of the threaded loops runs. Later ones run inside it."""
    lanes: int
    strip: int
    """The vectors of iterations between two counts of `Patience`. With 1, its loops count too."""
    copied: tuple[int, ...] = ()
    """The parameters whose atomic sums go to a copy first."""


def of(job: Job) -> Layout:
    """The last axis that fills half a vector is the one to run in vectors."""
    highs = [high for _, high in job.extents or ()]
    long = [k for k, high in enumerate(highs) if 2 * high >= LANES]
    axis = long[-1] if long else len(job.phase.loop.counters) - 1 if job.phase.loop else 0
    by_address = tuple([isinstance(each, Operand) and each.scalar for each in job.arguments])
    strip = 1 if job.work > LONG_WORK else 16 if job.work > SHORT_WORK else STRIP
    return _layout(job.phase, by_address, axis, strip)


@lru_cache(maxsize=1024)
def _layout(phase: Phase, by_address: tuple[bool, ...], axis: int, strip: int) -> Layout:
    lanes = 1
    if loop := phase.loop:
        across = Divergence(loop.body, loop.counters[axis], [r.partial for r in loop.reductions])
        lanes = LANES if _in_vectors(loop.body, across) < _one_by_one(loop.body) else 1
    return Layout(Code(phase), by_address, axis, lanes, strip)


def only_added_to(loop: ir.Parallel) -> list[ir.Node]:
    """The pointers that a loop uses only for atomic sums, whose old values it ignores."""
    statements = [*ir.walk([loop])]
    sums = [s for s in statements if isinstance(s, ir.Operation) and s.op == "atomic_add"]
    used = {node for statement in statements for node in ir.operands(statement)}
    blind = {each for each in sums if each not in used}
    other = {node for s in statements if s not in blind for node in ir.operands(s)}
    return list(dict.fromkeys([each.args[0] for each in sums if each.args[0] not in other]))


def _is_access(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Operation) and statement.op in ("load", "store", *ir.ATOMICS)


def _in_vectors(body: ir.Body, lanes: Divergence) -> float:
    """The time of a body for each lane, with one value of the counter in each."""
    cost = 0.0
    for statement in body:
        inner = sum([_in_vectors(each, lanes) for each in ir.bodies(statement)])
        if isinstance(statement, ir.Loop):
            inner *= TRIPS * (RAGGED if lanes.parts(statement) else 1)
        cost += inner
        if not isinstance(statement, ir.Operation):
            continue
        if _is_access(statement) and _is_scattered(statement, lanes):
            cost += GATHERED_LANE * statement.count
        else:
            cost += (FUNCTION if statement.op in _CALLS else 1) * VECTOR_OPERATION / LANES
    return cost


def _is_scattered(access: ir.Operation, lanes: Divergence) -> bool:
    pointer, index = access.args[:2]
    if access.op in ir.ATOMICS:
        return True
    if pointer.space == "private":
        return not lanes.is_uniform(index)
    stride = lanes.stride(index)
    return index not in lanes.consecutive if stride is None else abs(stride) > WIDEST_STRIDE


def _one_by_one(body: ir.Body) -> float:
    """The time of a body as scalar code, whose innermost loops LLVM may vectorise."""
    cost = 0.0
    for statement in body:
        inner = sum(map(_one_by_one, ir.bodies(statement)))
        if isinstance(statement, ir.Loop):
            if statement.range and _is_vectorisable(statement):
                along = Divergence(statement.body, statement.range.counter, [])
                inner = min(inner, _in_vectors(statement.body, along))
            elif not statement.range:  # As in a search, each pass waits for the loads of the last.
                inner += LATENCY * sum(map(_is_access, statement.body))
            inner *= TRIPS
        elif isinstance(statement, ir.Operation):
            inner = FUNCTION if statement.op in _CALLS else ACCESS if _is_access(statement) else 1
        cost += inner
    return cost


def _is_vectorisable(loop: ir.Loop) -> bool:
    """LLVM keeps the order of sums of floats, and gives up at an exit or a call."""
    own = set(ir.walk(loop.body))
    for statement in own:
        if isinstance(statement, ir.Loop | ir.Exit):
            return False
        if getattr(statement, "op", "") in _OBSTACLES:
            return False
        if any(v not in own and v.dtype.kind == "f" for v, _ in getattr(statement, "pairs", ())):
            return False
    return True
