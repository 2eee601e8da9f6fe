"""Hands several kernels to their backend as one unit, kept by the addresses of their arrays."""

from collections.abc import Callable, Sequence

from crosswire.plugin import Device
from crosswire.plugin.abilities import Launch, Replayable
from crosswire.schedule.graph import Node, uncollected
from crosswire.schedule.running.blame import blame
from crosswire.schedule.running.operands import Env, Step

MOST_RECORDINGS = 64
"""The six results of a solver's turn go round between 16 and 64 sets of addresses."""
MOST_SIGHTINGS = 256
LONGEST_RECORDING = 1024
"""Kernels. Recording one takes about twenty times as long as replaying it."""
RECORDING_CALLS = 4
"""A plan of more units than this spreads their recordings over so many calls."""


def recorded(
    device: Device,
    places: Sequence[int],
    launches: Callable[[Env], list[Launch]],
    otherwise: Sequence[Step],
    suspects: Sequence[Node],
    delay: int,
) -> Step:
    """The step that replays ``launches``, which use the arrays at these places of a call.

    Pools give a loop the same few addresses again and again. Until some have come up twice and
    ``delay`` more times, the steps ``otherwise`` do the work, so a caller who keeps every result
    pays for no recording. An error of a recording names the ``suspects``.
    """
    backend: Replayable = device.runtime  # type: ignore[assignment]
    address = backend.address
    recordings: dict[tuple[int, ...], Callable[[], None]] = {}
    sightings: dict[tuple[int, ...], int] = {}
    patience = 2 + delay

    def step(env: Env) -> None:
        addresses = []
        for place in places:
            addresses.append(address(env[place]._handle))
        key = tuple(addresses)
        try:
            if (replay := recordings.get(key) or learn(key, env)) is not None:
                return replay()
        except Exception as error:
            blame(error, suspects)
            raise
        for part in otherwise:
            part(env)
        return None

    def learn(key: tuple[int, ...], env: Env) -> Callable[[], None] | None:
        nonlocal patience
        if len(sightings) >= MOST_SIGHTINGS:
            sightings.clear()
        sightings[key] = sightings.get(key, 0) + 1
        if sightings[key] < patience:
            return None
        if len(recordings) >= MOST_RECORDINGS:
            # More addresses take turns than are kept: record ever more rarely.
            del recordings[next(iter(recordings))]
            patience *= 2
        del sightings[key]
        with uncollected():
            recordings[key] = backend.record(device, launches(env))
        return recordings[key]

    return step
