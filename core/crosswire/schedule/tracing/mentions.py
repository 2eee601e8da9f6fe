"""The names in a function's code."""

import dis
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from types import CodeType

_TALLY = re.compile(
    r"LOAD_\w+ (LOAD_ATTR )*"
    r"(append |(CONSTANT COPY COPY BINARY_\w+ |COPY LOAD_ATTR )?CONSTANT \+= (SWAP )*STORE_\w+ )"
)
"""How a line starts that only counts or logs: ``n += 1``, ``a.b[0] += 1`` or ``a.append``."""
_UNSEEN = {"EXTENDED_ARG", "RESUME", "PUSH_NULL", "NOP"}
_READS = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME"}


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _quoted(code: CodeType) -> list[str]:
    """What `getattr` may be given."""
    return [text for text in code.co_consts if isinstance(text, str) and text.isidentifier()]


def mentioned(code: CodeType) -> list[str]:
    """Every global and attribute that the code may touch."""
    return [name for part in _nested(code) for name in (*part.co_names, *_quoted(part))]


@lru_cache(maxsize=1024)
def consulted(code: CodeType) -> frozenset[str]:
    """The variables and attributes that the code reads, other than to count or log in them."""
    names: set[str] = set()
    for part in _nested(code):
        names.update(_quoted(part))
        steps = [step for step in dis.get_instructions(part) if step.opname not in _UNSEEN]
        for _, group in groupby(steps, lambda step: step.positions and step.positions.lineno):
            line = list(group)
            tally = _TALLY.match("".join(f"{_word(step)} " for step in line))
            rest = line[tally[0].count(" ") if tally else 0 :]
            names.update(step.argval for step in rest if step.opname in _READS)
    return frozenset(names)


def _word(step: dis.Instruction) -> str:
    if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
        return "CONSTANT"
    if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval == "append":
        return "append"
    return "+=" if step.argrepr == "+=" else step.opname
