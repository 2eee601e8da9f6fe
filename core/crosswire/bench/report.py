"""Rows as text."""

from collections.abc import Iterable, Sequence

from crosswire.bench.timing import OURS, Row, geometric_mean

LABEL_WIDTH = 56


def microseconds(seconds: float) -> str:
    value = seconds * 1e6
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def left_out(row: Row) -> list[str]:
    """The peers that took part, and have no time."""
    reasons = {name: why for name, why in row.failures.items() if name != OURS}
    return [f"{name} {'wrong' if 'wrong by' in why else 'failed'}" for name, why in reasons.items()]


def line(row: Row) -> str:
    """One row: each time in microseconds, and Crosswire's speed over the best peer's."""
    if OURS in row.failures:
        return f"{row.label:<{LABEL_WIDTH}} FAILED: {row.failures[OURS]}"
    ours = microseconds(row.seconds[OURS]) if OURS in row.seconds else ""
    ratio = f"{row.speedup:.2f}×" if row.speedup else ""
    notes = [f"{name} {microseconds(s)}" for name, s in row.seconds.items() if name != OURS]
    notes += left_out(row)
    notes += [f"floor {microseconds(row.floor)}"] if row.floor and row.floor > 2e-6 else []
    notes += [f"exempt: {row.exemption}"] if row.exemption else []
    error = "" if row.error is None else f"{row.error:.0e}"
    return f"{row.label:<{LABEL_WIDTH}} {ours:>9} {ratio:>8} {error:>6}  {', '.join(notes)}"


def heading(title: str) -> str:
    return f"\n{title:<{LABEL_WIDTH}} {'µs':>9} {'speed-up':>8} {'error':>6}  peers, µs"


def means(rows: Sequence[Row]) -> str:
    """The geometric mean of the speed-ups, over the best peer and over each."""
    timed = [row for row in rows if OURS in row.seconds]
    ratios: dict[str, Iterable[float | None]] = {}
    peers = dict.fromkeys(name for row in timed for name in row.seconds if name != OURS)
    if len(peers) > 1:
        ratios["the best peer"] = [row.speedup for row in timed]
    for peer in peers:
        ratios[peer] = [r.seconds[peer] / r.seconds[OURS] for r in timed if peer in r.seconds]
    parts = (f"{mean:.2f}× {name}" for name, rs in ratios.items() if (mean := geometric_mean(rs)))
    failed = f" (and {len(rows) - len(timed)} failed)" if len(timed) < len(rows) else ""
    return f"geometric mean of {len(timed)}{failed}: {', '.join(parts) or 'no peer'}"
