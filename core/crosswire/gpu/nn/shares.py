"""Deals work-groups out to sequences in proportion to their lengths, which only the device knows.

A launch has some ``places`` for long sequences to share, and then one for each sequence. A sequence
that is due at least two of the first takes those, and leaves its own idle. So the launch does not
grow with the longest sequence, and that sequence does not keep the others waiting. Each sub-group
works this out for itself from the lengths.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from crosswire import lang
from crosswire.gpu.common.joins import each_sum
from crosswire.lang import Team, Value


class Share(NamedTuple):
    """A group is the ``number``-th of ``count`` that have the same rows of a sequence."""

    sequence: Any
    number: Any
    count: Any
    """It is no more than ``number`` for a group that has nothing to do."""


@lang.function
def dealt(
    place: Value, places: Value, sequences: Value, steps_of: Callable[[Any], Any], alone: int
) -> Share:
    """A sequence with up to ``alone`` steps is never shared."""
    team, zero = Team(lang.target().sub_group), lang.cast(0, place.dtype)
    sequence, number, count = max(place - places, zero), zero, zero + 1
    own_steps = steps_of(sequence)
    if (place < places) | (own_steps > alone):
        total = zero
        for each in lang.loop(team.member, sequences, team.size, unroll=4):
            total += steps_of(each)
        quota = team.reduce(total, operator.add) // places + 1

        def due(steps: Any) -> Any:
            return lang.where((steps > alone) & (steps >= 2 * quota), steps // quota, 0)

        if place >= places:
            count = lang.where(due(own_steps) > 0, zero, count)
        else:
            taken, count = zero, zero
            for each in lang.loop(team.member, sequences, team.size, unroll=4):
                taken += due(steps_of(each))
            ahead = place - team.scan(taken, zero, operator.add)[0]
            if (ahead >= 0) & (ahead < taken):
                for each in lang.loop(team.member, sequences, team.size, unroll=1):
                    sequence, number, count = zero + each, ahead, due(steps_of(each))
                    ahead -= count
                    if ahead < 0:
                        break
            sequence, number, count = team.reduce([sequence, number, count], each_sum)
    return Share(sequence, number, count)
