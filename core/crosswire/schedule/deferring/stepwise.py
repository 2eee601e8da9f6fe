"""Runs a record op by op, as eager code would have. That needs no plan, and serves any sizes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from crosswire.runtime.dispatch import EAGER, converted, install, uninstall
from crosswire.schedule.recording.record import Entry, Record, fill_root

MOST_HELD = 32 << 20
"""Bytes plus operations. A record of more frees each temporary after its last use."""


def run(record: Record, stored: Sequence[int], work: int) -> None:
    """Compute every entry, and fill the values ``stored``. An error leaves the later ones."""
    inputs, numbers = record.inputs, iter(record.numbers)
    dying = _last_uses(record.entries, stored) if work > MOST_HELD else {}
    made: list[Any] = [None]
    token = install(EAGER)
    try:
        for position, entry in enumerate(record.entries):
            signature, operands, place = entry[0], [], 0
            for spec in signature.operands:
                if spec.scalar:
                    operands.append(next(numbers))
                elif type(code := entry[place := place + 1]) is int:
                    operands.append(made[code] if code > 0 else inputs[~code])
                else:
                    operands.append(made[code[0]]._seen_as(spec, code[1]))
            results = signature.run(EAGER, operands)
            outputs = signature.outputs
            for spec, x in zip(outputs, results if outputs[1:] else (results,), strict=False):
                # A definition may give another layout than its op's rule.
                x = x if x._spec is spec else converted(x, spec)
                made.append(x if spec.contiguous else x._seen_as(spec.dense()))
            for code in dying.get(position, ()):
                made[code] = None
    finally:
        uninstall(token)
        for code in stored:
            if code < len(made):
                fill_root(record.values[code], made[code])


def _last_uses(entries: Sequence[Entry], stored: Sequence[int]) -> dict[int, list[int]]:
    """For the position of each entry, the values that nothing after it needs."""
    last, place = {}, 1
    for position, (signature, *codes) in enumerate(entries):
        codes += range(place, place := place + len(signature.outputs))
        for code in codes:
            last[code if type(code) is int else code[0]] = position
    dying = defaultdict(list)
    for code in last.keys() - set(stored):
        if code > 0:
            dying[last[code]].append(code)
    return dying
