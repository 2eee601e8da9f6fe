"""How plans, profiles and the command's tables are printed."""

from collections.abc import Iterable, Sequence


def table(heads: Sequence[str], rows: Iterable[Sequence[object]], align: str = "") -> str:
    """Columns. ``align`` has a ``<`` or ``>`` for each of the first; the others are flush left."""
    lines = [[str(cell) for cell in row] for row in (heads, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    forms = [f"{side}{w}" for side, w in zip(align.ljust(len(heads), "<"), widths, strict=True)]
    return "\n".join("  ".join(map(format, line, forms)).rstrip() for line in lines)


def link(origin: object, target: object) -> str:
    """The name of the lane between two devices."""
    return f"{origin} -> {target}"


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.1f} {unit}"


def size(nbytes: int) -> str:
    power = min(max(nbytes.bit_length() - 1, 0) // 10, 3)
    return f"{nbytes / 1024**power:.1f} {' KMG'[power]}iB" if power else f"{nbytes} B"
