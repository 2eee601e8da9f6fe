"""One call to try, and what counts as its right result."""

import ast
import itertools
import textwrap
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from crosswire.testing.samples import Sample

PRELUDE = """\
import numpy as np
from numpy import inf, nan
import crosswire as cw
from crosswire.testing import Sample, apply_op, fused, fused_product
"""


@dataclass(frozen=True)
class Case:
    """Python source that is run on the device and on ``reference:0``, so a failure can print it.

    ``code`` uses the names of `PRELUDE` and of ``inputs``, and ends in an expression that gives
    an array or a tuple of them. Inputs that it does not assign to must stay unchanged.

    A result may differ from the right one by one rounding of its dtype, and by ``slack * eps *
    (abs(right) + scale)``, where ``eps`` is that of float32 for the 16-bit floats. With no
    ``slack`` it must be equal. ``expect`` and ``scale`` may be functions of the inputs, which
    they get in order, as NumPy arrays with floats widened to 64 bits.
    """

    op: str
    code: str
    inputs: Mapping[str, Sample] = field(default_factory=dict)
    slack: float = 0
    scale: Any = 0
    expect: Any = None
    """The right result in closed form, which then stands in place of the reference's."""
    raises: type[Exception] | tuple[()] = ()
    """What must be raised, at the call or by the next wait."""
    invariants: Callable[..., tuple[Any, ...]] | None = None
    """Maps results that are not unique (eigenvectors) to values that are. These are compared with
    the ``eps`` of the results' own dtype."""
    signed_zeros: bool = False
    memory: int = 0
    """The bytes that a huge case needs. It runs once, without guards, where there is room."""

    def __post_init__(self) -> None:
        seeded = {name: replace(s, seed=i) for i, (name, s) in enumerate(self.inputs.items())}
        object.__setattr__(self, "inputs", seeded)

    def __str__(self) -> str:
        described = ", ".join(f"{name}: {sample}" for name, sample in self.inputs.items())
        return f"{self.code}  # {described}" if described else self.code

    @property
    def written(self) -> set[str]:
        """The names that the code assigns to, or into."""
        nodes = ast.walk(ast.parse(self.code))
        targets = (n for n in nodes if isinstance(getattr(n, "ctx", None), ast.Store))
        return {ast.unparse(target).partition("[")[0] for target in targets}

    def evaluate(self, arrays: Mapping[str, Any]) -> tuple[Any, ...]:
        """Run the code on these inputs."""
        return self.conclude(self.prepare(arrays))

    def prepare(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """Run the statements before the last expression, and give the names that it may use."""
        names = dict(arrays)
        exec("\n".join([PRELUDE, *self._lines()[:-1]]), names)
        return names

    def conclude(self, names: dict[str, Any]) -> tuple[Any, ...]:
        """The results of the last expression."""
        result = eval(self._lines()[-1], names)
        return tuple(result) if isinstance(result, tuple | list) else (result,)

    def script(self, device: object) -> str:
        """A program that makes this call again."""
        *statements, last = self._lines()
        made = [f"{name} = {sample!r}.array()" for name, sample in self.inputs.items()]
        body = textwrap.indent("\n".join([*made, *statements, f"print({last})"]), "    ")
        return f"{PRELUDE}with cw.use('{device}'):\n{body}\n"

    def _lines(self) -> list[str]:
        return [ast.unparse(statement) for statement in ast.parse(self.code).body]


def combinations(full: bool, key: str, *choices: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    """With ``full``, the cross product. Else, as each may compile, one for each first choice.

    The other choices then take turns, from a start that ``key`` (an op's name) picks, so that
    the ops of a family cover them between them.
    """
    if full:
        return itertools.product(*choices)
    first, *others = choices
    starts = [zlib.crc32(f"{key} {i}".encode()) for i in range(len(others))]
    return (
        (
            leader,
            *(each[(start + i) % len(each)] for each, start in zip(others, starts, strict=True)),
        )
        for i, leader in enumerate(first)
    )
