"""Every public function, beside each library with NumPy's names on the same hardware."""

from collections.abc import Iterator, Sequence

from crosswire.bench import functions, peers
from crosswire.bench.timing import OURS, Row
from crosswire.plugin import Device


def rows(device: Device, names: Sequence[str]) -> Iterator[Row]:
    """Two rows for each function. Crosswire is checked against each library, and timed with it."""
    ours, *others = peers.contestants(device, peers.own_library(device))
    races = [
        functions.rows(device, [ours, library], names)
        for library in others
        if library.runs("functions")
    ]
    for row, *again in zip(*races, strict=True):
        for other in again:
            # Crosswire keeps its first time, so that it gets no more tries than a peer.
            row.seconds |= {name: s for name, s in other.seconds.items() if name != OURS}
            row.failures |= other.failures
        yield row
