"""The IR as text, which is the same for equal kernels in any process."""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from typing import Any

from crosswire.lang import ir

_INCIDENTAL = ("name", "visible")


def described(parameters: Sequence[ir.Parameter], body: ir.Body) -> str:
    """Each node and statement is written out where it first comes up, and numbered from then on."""
    numbers: dict[int, int] = {}

    def text(item: Any) -> str:
        if isinstance(item, list | tuple):
            return f"[{' '.join(map(text, item))}]"
        if not is_dataclass(item):
            return str(item)
        if id(item) in numbers:
            return f"%{numbers[id(item)]}"
        numbers[id(item)] = len(numbers)
        parts = [text(getattr(item, f.name)) for f in fields(item) if f.name not in _INCIDENTAL]
        return f"{type(item).__name__}({' '.join(parts)})"

    return text([parameters, body])
