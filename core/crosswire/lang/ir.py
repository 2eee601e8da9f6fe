"""The typed intermediate representation of a kernel.

A kernel is a list of statements with structured control flow. Its values are booleans, integers,
float32, float64 and addresses. Complex numbers and 16-bit floats are taken apart before they get
here, and so are the special cases of the array standard, so a renderer has few ops to know.

An `Operation` is computed where it stands, once. A `Variable` joins the values of several paths. It
is assigned only as control leaves a body, so within a body it can be used like any other value.

| Ops | Meaning |
|---|---|
| `add`, `subtract`, `multiply`, `negative` | signed integers do not overflow |
| `wrapping_add`, `wrapping_subtract`, `wrapping_multiply` | integers wrap |
| `divide`, `modulo` | as C's `/`, and `%` or `fmod`. An integer divisor is not 0 |
| `and`, `or`, `xor`, `not`, `shift_left`, `shift_right` | a shift is less than the width |
| `equal`, `not_equal`, `less`, `less_equal`, `greater`, `greater_equal`, `select` | as in C |
| `min`, `max` | of floats, a NaN is passed over |
| `cast`, `bitcast` | as in C. A float that becomes an integer is in range |
| `from_float16`, `to_float16` | between float32 and the bits of a float16, as uint16 |
| those in `MATH` | as in C's library |
| `multiply_high`, `count_ones`, `leading_zeros` | of 32 or 64 bits without a sign |
| `offset`, `address` | a pointer plus elements, seen as any dtype; a pointer as uint64 |
| `of_peer` | a pointer to shared memory, moved to a group of this cluster |
| `load`, `store` | take a pointer, an index and then the values. `count` neighbours move at once |
| `component` | one of the values of a load, by a constant number |
| `atomic_add` and the like | take a pointer, an index and values, and give the old value |
| `local_id`, `group_id`, `group_count`, `barrier`, `shuffle` and the like | see `groups` |
| `index`, `floor_divide`, `remainder`, `fail` | see `loops` |

A `Target` lists the optional ops that a renderer has besides.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from crosswire.plugin import DType

Space: TypeAlias = Literal["global", "shared", "private"]

MATH = frozenset(
    [
        "abs",
        "fma",
        "sqrt",
        "rsqrt",
        "floor",
        "ceil",
        "trunc",
        "rint",
        "copysign",
        "nextafter",
        "exp",
        "exp2",
        "expm1",
        "log",
        "log1p",
        "log2",
        "log10",
        "pow",
        "sin",
        "cos",
        "tan",
        "sinpi",
        "cospi",
        "sinh",
        "cosh",
        "tanh",
        "asin",
        "acos",
        "atan",
        "asinh",
        "acosh",
        "atanh",
        "atan2",
        "hypot",
        "erf",
        "erfc",
        "tgamma",
        "lgamma",
        "cbrt",
    ]
)
ATOMICS = frozenset(
    f"atomic_{name}"
    for name in ("add", "min", "max", "or", "exchange", "compare_exchange", "load", "store")
)
EFFECTS = ATOMICS | {
    "store",
    "barrier",
    "sub_group_barrier",
    "cluster_barrier",
    "fence",
    "keep_apart",
    "start_copy",
    "await_copies",
    "prefetch",
    "prefetch_run",
    "index",
    "fail",
}
"""These ops stay even if nothing uses their result."""
FRAGMENT_OPS = frozenset(
    ["load_fragment", "load_transposed_fragment", "load_pitched_fragment"]
    + [f"multiply_{name}_fragments" for name in ("float16", "bfloat16", "int8")]
)
"""Each gives four values, as a product takes half of the right operand. On a target that has
``load_pitched_fragment``, it takes the whole and gives eight."""
EARLY = frozenset(["prefetch", "stream1", "stream2", "stream4", "prefetch_run"])
"""These need not wait for the kernel in front, whose writes cannot change what they do."""
PINNED = EFFECTS | FRAGMENT_OPS | EARLY
PINNED |= {"load", "shuffle", "shuffle_xor", "shuffle_up", "ballot", "agreeing"}
"""These ops may be neither moved nor shared with an equal one."""


@dataclass(frozen=True)
class Target:
    """What a kernel may assume of the device that it is written for."""

    sub_group: int = 1
    """The work-items that can shuffle values among them. It is 1 on a device without shuffles."""
    float64: bool = True
    optional: frozenset[str] = frozenset()
    """The ops that not every device has, each as ``name`` or ``name.dtype``."""
    fast_float64: bool = False
    """Whether float64 runs at half the rate of float32, so that it is the cheapest way to more
    digits. Most GPUs are 32 or 64 times slower in it."""
    any_run: bool = False
    """One access may take any number of neighbours, wherever they lie."""

    def has(self, op: str, dtype: DType | None = None) -> bool:
        return op in self.optional or f"{op}.{dtype}" in self.optional

    def __repr__(self) -> str:
        facts = self.sub_group, self.float64, sorted(self.optional), self.fast_float64, self.any_run
        return f"Target{facts}"


@dataclass(eq=False, slots=True)
class Node:
    """A value. If it has a ``space``, it is a pointer to elements of ``dtype`` there."""

    dtype: DType
    name: str = field(default="", kw_only=True)
    """What the author called it, which generated source keeps."""
    space: Space | None = field(default=None, kw_only=True)
    visible: bool = field(default=True, kw_only=True)
    """While a kernel is traced: the body that defines it is still open."""


@dataclass(eq=False, slots=True)
class Constant(Node):
    value: bool | int | float


@dataclass(eq=False, slots=True)
class Parameter(Node):
    """A number or a pointer that a launch passes."""


@dataclass(eq=False, slots=True)
class Buffer(Node):
    """Shared or private memory. As a statement, it declares itself."""

    length: int


@dataclass(eq=False, slots=True)
class Variable(Node):
    """As a statement, it declares itself, with the value 0."""


@dataclass(eq=False, slots=True)
class Operation(Node):
    op: str
    args: tuple[Node, ...]
    count: int = 1


@dataclass(eq=False, slots=True)
class Assign:
    """Gives each variable its value, all at once."""

    pairs: list[tuple[Variable, Node]]


@dataclass(eq=False, slots=True)
class If:
    condition: Node
    then: Body
    otherwise: Body


@dataclass(eq=False, slots=True)
class Block:
    """Runs once, unless an `Exit` ends it early."""

    body: Body = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Range:
    """What a loop counts through. ``step`` is positive, unless it is a negative constant."""

    counter: Variable
    start: Node
    stop: Node
    step: Node


@dataclass(eq=False, slots=True)
class Loop:
    """Repeats until its range ends, if it has one, or until an `Exit`."""

    range: Range | None = None
    body: Body = field(default_factory=list)
    unroll: int = 0
    """How many passes to write out at a time. With 0 the compiler chooses."""


@dataclass(eq=False, slots=True)
class Exit:
    """Leaves a block or a loop around it. With ``again``, the loop goes on to its next pass."""

    target: Block | Loop
    again: bool = False


@dataclass(eq=False, slots=True)
class Reduction:
    """A real number that the iterations of a `Parallel` loop contribute to."""

    op: str
    """What joins two values: ``add``, ``multiply``, ``and``, ``or``, ``xor``, ``min`` or ``max``,
    or ``minimum`` or ``maximum``, which give NaN for a NaN. Integers wrap."""
    identity: Constant
    partial: Variable
    """In the body, what this worker has so far. It starts at ``identity``. Nothing assigns it."""
    updated: Node
    """At the end of the body, what the worker has then."""
    total: Variable
    """After the loop, all the workers' values joined."""


@dataclass(eq=False, slots=True)
class Parallel:
    """Runs its body for each tuple of counters below ``extents``, in any order.

    No extent is negative. The body assigns no variable from outside, and has no exit to there.
    """

    counters: list[Variable]
    extents: list[Node]
    body: Body = field(default_factory=list)
    reductions: list[Reduction] = field(default_factory=list)


Statement: TypeAlias = Operation | Variable | Buffer | Assign | If | Block | Loop | Exit | Parallel
Body: TypeAlias = list[Statement]


@dataclass(eq=False)
class Function:
    """A whole kernel."""

    name: str
    parameters: list[Parameter]
    body: Body
    group_size: int = 1
    resident: int = 0
    """How many groups should fit on a compute unit at once, or 0 for any number."""
    cluster: int = 1
    """How many neighbouring groups along axis 0 run together, and see each other's memory."""
    starts_early: bool = True
    """Whether it may start while the kernel in front still runs, in a dialect that allows that."""


def bodies(statement: Statement) -> tuple[Body, ...]:
    """The bodies that a statement holds."""
    if isinstance(statement, If):
        return statement.then, statement.otherwise
    return (statement.body,) if isinstance(statement, Block | Loop | Parallel) else ()


def walk(body: Body) -> Iterator[Statement]:
    """Every statement in a body, at any depth, in order."""
    for statement in body:
        yield statement
        for inner in bodies(statement):
            yield from walk(inner)


def operands(statement: Statement) -> tuple[Node, ...]:
    """The values that a statement itself reads."""
    if isinstance(statement, Operation):
        return statement.args
    if isinstance(statement, Assign):
        return tuple([value for _, value in statement.pairs])
    if isinstance(statement, If):
        return (statement.condition,)
    if isinstance(statement, Loop) and (counted := statement.range):
        return counted.start, counted.stop, counted.step
    if isinstance(statement, Parallel):
        return *statement.extents, *[each.updated for each in statement.reductions]
    return ()


def is_speculable(statement: Statement) -> bool:
    """Whether a statement is cheap, and harmless where its result is not wanted."""
    if not isinstance(statement, Operation) or statement.op in PINNED:
        return False
    return statement.op not in _COSTLY


_COSTLY = (MATH - {"abs", "fma", "copysign"}) | {"divide", "modulo", "floor_divide", "remainder"}
