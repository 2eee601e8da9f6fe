"""What a jitted call would run, where and why."""

import os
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


@dataclass(frozen=True)
class Plan:
    """Print it, or read its ``entries``. Times are predictions from each device's stored rates."""

    entries: list[Entry]
    seconds: float
    overlaps: bool
    """Each lane has a thread."""

    @classmethod
    def of(cls, replay: Replay) -> Self:
        clocks = Clocks()
        entries = [_entry(node, clocks.add(node)) for run in replay.runs for node in run.nodes]
        return cls(entries, clocks.end, replay.threaded)

    def __repr__(self) -> str:
        rows = [
            (*e[:4], duration(e.seconds), e.why, os.path.basename(e.source)) for e in self.entries
        ]
        copies = sum(entry.name == "copy" for entry in self.entries)
        return (
            table(("where", "op", "kernel", "result", "time", "why", "line"), rows, "<<<<>")
            + f"\nkernels: {len(rows) - copies}, copies: {copies}, predicted time: "
            + f"{duration(self.seconds)}{', with lanes that overlap' * self.overlaps}"
        )


def _entry(node: Node, seconds: float) -> Entry:
    result = ", ".join(f"{out.spec.dtype}{list(out.spec.shape)}" for out in node.outputs)
    if isinstance(node, Compute):
        kernel, why = node.kernel.name, node.why or "its data is there"
    else:
        kernel, why = size(node.outputs[0].spec.nbytes), node.why or "it is used there"
    return Entry(node.lane, node.name, kernel, result, seconds, why, node.source)
