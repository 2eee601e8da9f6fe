"""Finds the line of the user's code that calls an op."""

import sys
from bisect import bisect_right
from types import CodeType, FrameType
from typing import NamedTuple

CODES_KEPT = 256


class _Lines(NamedTuple):
    code: CodeType
    """Kept alive, so that no other takes its `id`."""
    ends: list[int]
    """The offset after each stretch of instructions from one line."""
    names: list[str]


_LINES: dict[int, _Lines] = {}


def user_frame() -> FrameType:
    """The innermost frame that is not Crosswire's own."""
    frame = sys._getframe(1)
    while frame.f_globals.get("__name__", "").startswith("crosswire.") and (caller := frame.f_back):
        frame = caller
    return frame


def source() -> str:
    """Its file and line. ``f_lineno`` would search the whole function for each op."""
    frame = user_frame()
    _, ends, names = _LINES.get(id(frame.f_code)) or _lines_of(frame.f_code)
    return names[bisect_right(ends, frame.f_lasti)]


def _lines_of(code: CodeType) -> _Lines:
    lines = _Lines(code, [], [])
    last: object = ()
    for _, end, line in code.co_lines():
        if line == last:
            lines.ends[-1] = end
        else:
            lines.ends.append(end)
            lines.names.append(f"{code.co_filename}:{line}")
            last = line
    lines.names.append(f"{code.co_filename}:{code.co_firstlineno}")  # For code without a table.
    if len(_LINES) >= CODES_KEPT:
        _LINES.clear()
    _LINES[id(code)] = lines
    return lines
