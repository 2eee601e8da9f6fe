"""What a jitted call would run, where and why."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from crosswire.schedule.graph import Compute, Node
from crosswire.schedule.placing.clocks import Clocks
from crosswire.schedule.running.replay import Replay
from crosswire.schedule.tables import duration, size, table


class Entry(NamedTuple):
    """One kernel or copy."""

    lane: str
    """A device, or a link such as ``cuda:0 -> sycl:0``."""
    name: str
    kernel: str
    result: str
    seconds: float
    why: str
    source: str


class Cut(NamedTuple):
    """A place where the ops recorded so far are run."""

    position: int
    """How many entries come before it."""
    why: str
    source: str
    times: int
    """How often the entries since the cut before ran, as in a loop."""


@dataclass(frozen=True)
class Plan:
    """Print it, or read its ``entries``. Times are predictions from each device's stored rates."""

    entries: list[Entry]
    seconds: float
    overlaps: bool
    """Each lane has a thread."""
    cuts: list[Cut]
    skips_python: bool
    why: str
    """Why a call skips the function's Python, or runs it."""

    @classmethod
    def of(cls, pieces: Sequence[tuple[Replay, str, str]], skips_python: bool, why: str) -> Self:
        """From each replay of a call, with the reason and the line of the cut that ends it."""
        entries: list[Entry] = []
        cuts, seconds = [], 0.0
        for (replay, reason, source), times in Counter(pieces).items():
            clocks = Clocks()
            entries += [_entry(node, clocks.add(node)) for run in replay.runs for node in run.nodes]
            seconds += times * clocks.end
            if reason:
                cuts.append(Cut(len(entries), reason, source, times))
        overlaps = any(replay.threaded for replay, _, _ in pieces)
        return cls(entries, seconds, overlaps, cuts, skips_python, why)

    def __repr__(self) -> str:
        rows = [
            (*e[:4], duration(e.seconds), e.why, os.path.basename(e.source)) for e in self.entries
        ]
        heads = "where", "op", "kernel", "result", "time", "why", "line"
        lines = table(heads, rows, "<<<<>").splitlines()
        for position, why, source, times in reversed(self.cuts):
            often = f", {times} times" * (times > 1)
            lines.insert(1 + position, f"-- cut at {os.path.basename(source)}{often}: {why}")
        copies = sum(entry.name == "copy" for entry in self.entries)
        python = "is skipped" if self.skips_python else "runs at each call"
        return "\n".join(
            [
                *lines,
                f"kernels: {len(rows) - copies}, copies: {copies}, predicted time: "
                f"{duration(self.seconds)}{', with lanes that overlap' * self.overlaps}",
                f"Python {python}, as {self.why}",
            ]
        )


def _entry(node: Node, seconds: float) -> Entry:
    result = ", ".join(f"{out.spec.dtype}{list(out.spec.shape)}" for out in node.outputs)
    if isinstance(node, Compute):
        kernel, why = node.kernel.name, node.why or "its data is there"
    else:
        kernel, why = size(node.outputs[0].spec.nbytes), node.why or "it is used there"
    return Entry(node.lane, node.name, kernel, result, seconds, why, node.source)
