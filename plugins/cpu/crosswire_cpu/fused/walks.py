"""What a program does in each walk along a row, and what it keeps for the later walks."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import count

from crosswire.plugin import Program, dtypes
from crosswire_cpu.common import operations
from crosswire_cpu.common.accumulators import REDUCTIONS, SEARCHES, saturates
from crosswire_cpu.device import target

WORTH_KEEPING = 6
"""Instructions. A value that takes fewer is computed again, rather than stored and loaded."""
SCHEDULES_KEPT = 1024


@dataclass
class Walk:
    """One pass along a row. Its values are numbered as in the program."""

    reductions: list[int]
    """Those that it computes."""
    outputs: dict[int, int]
    """The value that each operand stores."""
    targets: list[int]
    """What it needs of each element, for its reductions and its outputs."""
    settled: list[int]
    """What it takes from earlier reductions: values that are the same along a row."""
    loads: dict[int, int]
    """The values that earlier walks kept, with their slots."""
    keeps: dict[int, int]
    ends_early: bool = False
    """It stores nothing, and can leave a row once its reductions are saturated."""


@dataclass
class Schedule:
    """A program's walks, and what they need of the kernel."""

    uniform: set[int]
    """The values that are the same all along a row."""
    walks: list[Walk]
    row_outputs: dict[int, int]
    """The value of each output that has one element for each row."""
    reductions: int
    settled: int
    """How many values are saved for each row: the reductions, and what walks take from those."""
    slots: int
    """How many values are kept at once for each element."""
    lanes: int
    """How many of the widest values fill a register."""
    instructions: int
    calls_numpy: bool


@lru_cache(maxsize=SCHEDULES_KEPT)
def schedule(program: Program, constant: tuple[bool, ...], keeping: bool = False) -> Schedule:
    """``constant`` says of each operand whether it stays in place along a row."""
    first = len(program.inputs)
    # A value's depth is the number of walks that must end before it is known.
    uniform = {number for number in range(first) if constant[number]}
    depth, varying = [0] * first, [d for n, d in enumerate(program.inputs) if n not in uniform]
    for number, step in program.numbered():
        reduces = step.op in REDUCTIONS
        depth.append(max([depth[arg] for arg in step.args], default=0) + reduces)
        if reduces or (constant[-1] if step.op == "index" else uniform.issuperset(step.args)):
            uniform.add(number)
        if number not in uniform or step.op in SEARCHES:
            varying.append(step.dtype)
    stored = dict(enumerate(program.outputs, first))
    row_outputs = {o: v for o, v in stored.items() if constant[o] and v in uniform}
    reductions = [number for number, step in program.numbered() if step.op in REDUCTIONS]

    walks = []
    for level in range(max(depth) + 1):
        ending = [number for number in reductions if depth[number] == level + 1]
        outputs = {o: v for o, v in stored.items() if o not in row_outputs and depth[v] == level}
        targets = [*[program.step(number).args[0] for number in ending], *outputs.values()]
        varying += [program.dtypes[value] for value in outputs.values()]
        if targets:
            walks.append(Walk(ending, outputs, targets, [], {}, {}))
    slots = _share_slots(walks, _kept(program, walks, uniform)) if keeping else 0
    for walk in walks:
        taken = frontier(program, walk.targets, uniform | set(walk.loads)) & uniform
        walk.settled = sorted(value for value in taken if depth[value])
        saturating = all(saturates(program.step(number)) for number in walk.reductions)
        walk.ends_early = saturating and not (walk.outputs or walk.keeps)
    steps = [step for number, step in program.numbered() if step.op != "constant"]
    return Schedule(
        uniform,
        walks,
        row_outputs,
        len(reductions),
        len({*reductions, *[value for walk in walks for value in walk.settled]}),
        slots,
        min(map(target.lanes, varying or [*program.dtypes, dtypes.float32])),
        sum(map(operations.cost, steps)),
        any(map(operations.calls_numpy, steps)),
    )


def frontier(program: Program, targets: list[int], known: set[int]) -> set[int]:
    """The known values that ``targets`` are computed from."""
    args = [arg for number in _steps(program, targets, known) for arg in program.step(number).args]
    return {*targets, *args} & known


def _steps(program: Program, targets: list[int], known: set[int]) -> list[int]:
    return [number for number in program.needed(targets, known) if number >= len(program.inputs)]


def _kept(
    program: Program, walks: list[Walk], uniform: set[int]
) -> list[tuple[set[int], set[int]]]:
    """For each walk, the values that it loads and those that it keeps."""
    found, known = [], set(uniform)

    def cost(value: int) -> int:
        return sum(operations.cost(program.step(n)) for n in _steps(program, [value], known))

    for place, walk in enumerate(walks):
        computed = set(_steps(program, walk.targets, known))
        later = [target for other in walks[place + 1 :] for target in other.targets]
        shared = frontier(program, later, known | computed) & computed
        keeps = {value for value in shared if cost(value) >= WORTH_KEEPING}
        found.append((frontier(program, walk.targets, known) - uniform, keeps))
        known |= keeps
    return found


def _share_slots(walks: list[Walk], traffic: list[tuple[set[int], set[int]]]) -> int:
    slots: dict[int, int] = {}
    for place, (walk, (loads, keeps)) in enumerate(zip(walks, traffic, strict=True)):
        taken = {slots[v] for wanted, _ in traffic[place:] for v in wanted if v in slots}
        free = (slot for slot in count() if slot not in taken)
        walk.loads = {value: slots[value] for value in sorted(loads)}
        walk.keeps = dict(zip(sorted(keeps), free, strict=False))
        slots |= walk.keeps
    return max(slots.values(), default=-1) + 1
