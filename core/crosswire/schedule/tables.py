"""How plans and profiles are printed."""

from collections.abc import Iterable, Sequence


def table(heads: Sequence[str], rows: Iterable[Sequence[object]], numbers: range) -> str:
    """Aligned columns, with those of ``numbers`` to the right."""
    cells = [[str(cell) for cell in row] for row in (heads, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(widths[i]) if i in numbers else cell.ljust(widths[i])
            for i, cell in enumerate(row)
        ).rstrip()
        for row in cells
    )


def link(origin: object, target: object) -> str:
    """The name of the lane between two devices."""
    return f"{origin} -> {target}"


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.1f} {unit}"


def size(nbytes: int) -> str:
    power = min(max(nbytes.bit_length() - 1, 0) // 10, 3)
    return f"{nbytes / 1024**power:.1f} {' KMG'[power]}iB" if power else f"{nbytes} B"
