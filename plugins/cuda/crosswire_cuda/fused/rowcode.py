"""Writes the body of ``rows.cu`` for a program.

A value that is the same all along a row is the variable ``v<n>``. Any other is the array ``w<n>``
of the elements that a thread holds. A reduction adds up in ``t<n>``.
"""

from collections.abc import Iterable
from itertools import cycle
from typing import Literal, TypeAlias

from crosswire.kernels import cgen, folds
from crosswire.kernels.programs import (
    parameters,
    reductions,
    result,
    total,
    total_bytes,
    totals,
    uniform,
)
from crosswire.plugin import Program, dtypes
from crosswire.plugin.program import ROW_REDUCTIONS
from crosswire_cuda.device.compile import source

Walk: TypeAlias = Literal["scalar", "still", "unit", "strided", "short"]
"""How an operand moves along a row. A short output is dense, and a thread has a whole row."""

MOST_TOGETHER = 4
"""Totals that are joined at once."""


def whole(program: Program, walks: tuple[Walk, ...], step: int) -> str:
    """The kernel for rows that fit in registers, whose threads lie ``step`` apart."""
    body, needed = _Body(program, walks), program.needed(program.outputs)
    # Where threads interleave, shared memory has room for only one total of each.
    for current in program.passes if step == 1 else ():
        body.join_together(sorted({*current} & {*needed}))
    for value in needed:
        # Inputs wait for their first use, so that a norm's weights take no registers until then.
        if value >= len(program.inputs):
            body.define(value)
    body.store(range(len(program.outputs)))
    return body.kernel()


def cut(program: Program, walks: tuple[Walk, ...]) -> tuple[str, ...]:
    """The kernels for longer rows: one for each pass, and one that stores the outputs."""
    slots = {value: slot for slot, value in enumerate(reductions(program))}
    kernels, known = [], set[int]()
    for launch, current in enumerate((*program.passes, ())):
        body = _Body(program, walks)
        targets = [program.step(value).args[0] for value in current] or program.outputs
        needed = program.needed(targets, known)
        for value in sorted(known):
            body.collect(value, slots[value])
        for value in needed:
            if value in body.uniform:
                body.define(value)
        body.lines += [body.start(value) for value in current]
        stored = () if current else range(len(program.outputs))
        body.store(i for i in stored if walks[len(program.inputs) + i] == "still")
        body.lines.append(f"PIECES({launch % 2}) {{")
        for value in needed:
            body.define(value)
        body.lines += [body.add(value) for value in current]
        body.store(i for i in stored if walks[len(program.inputs) + i] != "still")
        body.lines.append("}")
        for value in current:
            body.join(value)
            body.lines.append(f"LEAVE({body.total_type(value)}, {slots[value]}, t{value})")
        kernels.append(body.kernel())
        known.update(current)
    return tuple(kernels)


class _Body:
    def __init__(self, program: Program, walks: tuple[Walk, ...]) -> None:
        self.program, self.walks = program, walks
        self.lines: list[str] = []
        self.uniform = uniform(program, walks)
        self._defined: set[int] = set()
        self._turns = cycle((0, 1))
        self._together: dict[int, list[int]] = {}

    def join_together(self, values: Iterable[int]) -> None:
        """Let independent reductions of one type share their shuffles and barriers."""
        groups: dict[str, list[int]] = {}
        for value in values:
            ctype = self.total_type(value)
            if len(groups.setdefault(ctype, [])) == MOST_TOGETHER:
                groups[ctype] = []
            groups[ctype].append(value)
            self._together[value] = groups[ctype]

    def kernel(self) -> str:
        scalars = tuple([walk == "scalar" for walk in self.walks[: len(self.program.inputs)]])
        body = " \\\n".join(self.lines)
        return (
            f"{folds.definitions(totals(self.program))}"
            f"#define TOTAL_BYTES {total_bytes(self.program)}\n"
            f"#define PARAMETERS {parameters(self.program, scalars)}\n"
            f"#define LEADING_ROW ROW_OF({self._leader()})\n"
            f"#define BODY {body}\n{source('fused/rows.cu')}"
        )

    def define(self, value: int) -> None:
        if value in self._defined:
            return
        self._defined.add(value)
        if value < len(self.program.inputs):
            return self._load(value)
        step = self.program.step(value)
        if step.op in ROW_REDUCTIONS:
            return self._reduce(self._together.get(value, [value]))
        for arg in step.args:
            self.define(arg)
        statement = cgen.statement(self.program, value, "POSITION")
        if value not in self.uniform:
            statement = (
                f"{cgen.ctype(step.dtype)} w{value}[HELD]; "
                f"EACH {{ {self._taken(step.args)} {statement} w{value}[e] = v{value}; }}"
            )
        self.lines.append(statement)

    def _reduce(self, values: list[int]) -> None:
        self._defined.update(values)
        for value in values:
            self.define(*self.program.step(value).args)
            self.lines += [self.start(value), self.add(value)]
        self.join(*values)
        self.lines += [result(self.program, value, "width") for value in values]

    def store(self, outputs: Iterable[int]) -> None:
        for i in outputs:
            value, k = self.program.outputs[i], len(self.program.inputs) + i
            dtype, walk = self.program.dtypes[value], self.walks[k]
            value = self._unrounded(value)
            self.define(value)
            if walk == "still":
                self.lines.append(f"PUT_ONCE({k}, {cgen.store(dtype, self._element(value, '0'))})")
            elif walk == "short":
                element = cgen.store(dtype, self._element(value))
                self.lines.append(f"PUT_SHORT({k}, {cgen.storage(dtype)}, {element})")
            else:
                element, unit = cgen.store(dtype, self._element(value)), int(walk == "unit")
                self.lines.append(f"PUT({k}, {cgen.storage(dtype)}, {unit}, {element})")

    def total_type(self, value: int) -> str:
        return total(self.program, value).ctype

    def start(self, value: int) -> str:
        return f"{self.total_type(value)} t{value} = {total(self.program, value).identity};"

    def add(self, value: int) -> str:
        """What adds the elements held to a total: first to one another, which rounds less."""
        (arg,), fold = self.program.step(value).args, total(self.program, value)
        ctype = fold.ctype
        element = fold.term(cgen.cast(self.program.dtypes[arg], fold.dtype, self._element(arg)))
        return (
            f"{{ {ctype} some = {fold.identity};"
            f" EACH {{ const {ctype} x = {element};"
            f" if (INSIDE(e)) some = {self._combined(value, 'some', 'x')}; }}"
            f" t{value} = {self._combined(value, f't{value}', 'some')}; }}"
        )

    def join(self, *values: int) -> None:
        """Join the threads' totals of reductions that have one type."""
        held = ", ".join([f"t{value}" for value in values])
        both = [
            f"a.at[{i}] = {self._combined(value, f'a.at[{i}]', f'b.at[{i}]')};"
            for i, value in enumerate(values)
        ]
        taken = " ".join([f"t{value} = all.at[{i}];" for i, value in enumerate(values)])
        self.lines.append(
            f"{{ typedef Totals<{self.total_type(values[0])}, {len(values)}> All; "
            f"const auto join = [](All a, All b) {{ {' '.join(both)} return a; }}; "
            f"All all = {{{{{held}}}}}; JOIN({next(self._turns)}, all, join) {taken} }}"
        )

    def collect(self, value: int, slot: int) -> None:
        """Define a reduction from the totals that an earlier launch left."""
        ctype = self.total_type(value)
        self.lines += [
            self.start(value),
            f"PARTS {{ const {ctype} x = TOTAL({ctype}, {slot}, part); "
            f"t{value} = {self._combined(value, f't{value}', 'x')}; }}",
        ]
        self.join(value)
        self.lines.append(result(self.program, value, "width"))
        self._defined.add(value)

    def _leader(self) -> int:
        """The operand whose packs are aligned: an output if one has any, as loads can shift."""
        first = len(self.program.inputs)
        order = [*range(first, len(self.walks)), *range(first)]
        return next((k for k in order if self.walks[k] == "unit"), first)

    def _unrounded(self, value: int) -> int:
        """What to store for a value. Storing rounds, so a last cast to 16 bits is left out."""
        if value >= len(self.program.inputs) and (step := self.program.step(value)).op == "astype":
            (given,) = step.args
            if self.program.dtypes[given] == dtypes.widened(step.dtype):
                return given
        return value

    def _combined(self, value: int, a: str, b: str) -> str:
        return total(self.program, value).join(a, b)

    def _load(self, k: int) -> None:
        dtype, walk = self.program.inputs[k], self.walks[k]
        ctype, stored = cgen.ctype(dtype), cgen.storage(dtype)
        if k in self.uniform:
            value = f"a{k}" if walk == "scalar" else cgen.load(dtype, f"*ROW_OF({k})")
            self.lines.append(f"const {ctype} v{k} = {value};")
        else:
            self.lines.append(
                f"FETCH({k}, {stored}, {int(walk == 'unit')}, s{k}) "
                f"{ctype} w{k}[HELD]; EACH w{k}[e] = {cgen.load(dtype, f's{k}[e]')};"
            )

    def _element(self, value: int, e: str = "e") -> str:
        return f"v{value}" if value in self.uniform else f"w{value}[{e}]"

    def _taken(self, args: tuple[int, ...]) -> str:
        held = sorted({*args} - self.uniform)
        return " ".join(f"const auto v{arg} = w{arg}[e];" for arg in held)
