"""Which memory of a device depends on an index that was out of range, followed kernel by kernel.

Until the error has been raised, it spreads to all that is computed from any part of such memory.
Afterwards it stays only with arrays that are spoiled throughout, so that a program which has
handled it can go on with a table or a cache of which one part was affected.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from crosswire.plugin.call import Call
from crosswire.plugin.spec import Spec

Span: TypeAlias = tuple[int, int]
"""The address of a first byte, and the address after the last."""


@dataclass(eq=False)
class Fault:
    """An index that a kernel found to be out of range."""

    index: int
    length: int
    raised: bool = False
    age: int = 0
    """How many launches and allocations have been followed since it was raised."""


class Stretch(NamedTuple):
    """Memory that depends on a fault: every byte if it is ``whole``, and otherwise some."""

    low: int
    high: int
    fault: Fault
    whole: bool


def span(address: int, spec: Spec) -> Span:
    """The bytes from an array's lowest element to its highest."""
    low, high = spec.extent if spec.size else (0, -1)
    return address + low * spec.itemsize, address + (high + 1) * spec.itemsize


def cause(spoiled: Sequence[Stretch], reads: Iterable[Span]) -> Fault | None:
    """The fault that reading this memory passes on. One that is yet to be raised comes first."""
    found = None
    for low, high in reads:
        for stretch in spoiled:
            if max(low, stretch.low) >= min(high, stretch.high):
                continue
            if not stretch.fault.raised:
                return stretch.fault
            if stretch.whole and stretch.low <= low and high <= stretch.high:
                found = stretch.fault
    return found


def overwritten(spoiled: Sequence[Stretch], written: Span, whole: bool = True) -> list[Stretch]:
    """What is left after a write. One that skips bytes does not hide a fault yet to be raised."""
    (low, high), left = written, []
    for stretch in spoiled:
        if max(low, stretch.low) >= min(high, stretch.high) or not (whole or stretch.fault.raised):
            left.append(stretch)
        else:
            ends = stretch._replace(high=low), stretch._replace(low=high)
            left += [end for end in ends if end.low < end.high]
    return left


def after_kernel(
    spoiled: Sequence[Stretch], call: Call, addresses: Sequence[int], found: Fault | None
) -> list[Stretch]:
    """What is spoiled after a kernel. ``addresses`` are those of its input and output arrays."""
    places = [k for k, spec in enumerate(call.inputs) if not spec.scalar]
    specs = [call.inputs[k] for k in places] + [*call.outputs]
    arrays = list(zip(addresses, specs, strict=True))
    inputs = dict(zip(places, arrays, strict=False))
    # What an update finds in its target stays where it is.
    fault = found or cause(spoiled, [span(*inputs[k]) for k in places[call.op.updates :]])
    left, updated = list(spoiled), [inputs[k] for k in call.op.writes]
    for number, (address, spec) in enumerate(updated + arrays[len(places) :]):
        written, whole = span(address, spec), spec.contiguous and number >= len(updated)
        left = overwritten(left, written, whole)
        if fault and (whole or not fault.raised):
            left.append(Stretch(*written, fault, whole))
    return list(dict.fromkeys(left))
