"""Refines a device's thresholds, one at a time, on cases of the cliff search."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from crosswire.bench.cases import Case
from crosswire.bench.peers import Crosswire
from crosswire.bench.race import race
from crosswire.bench.timing import OURS, geometric_mean
from crosswire.plugin import Device
from crosswire.plugin.tuning import Threshold, Trial
from crosswire.runtime.dispatch import Dispatcher

LEAST_GAIN = 1.05
"""A value replaces the default only if it wins by this, twice: less is within the noise."""
MOST_LOSS = 1.25
"""Nor may it slow any one case by this."""

Progress = Callable[[float, str], None]


class Choice(NamedTuple):
    threshold: Threshold
    value: int
    gain: float
    """Over the default, as the geometric mean of the cases that the threshold bears on."""


def tune(device: Device, cases: Sequence[Case], progress: Progress) -> list[Choice]:
    """The best value of each threshold that these cases consult."""
    bearing: dict[Threshold, list[Case]] = {}
    for done, case in enumerate(cases):
        progress(done / len(cases) / 4, "finding thresholds")
        _seconds(device, case, trial := Trial({}))
        for threshold in trial.consulted:
            bearing.setdefault(threshold, []).append(case)

    choices: list[Choice] = []
    for done, threshold in enumerate(sorted(bearing, key=lambda t: t.name)):
        settled = {choice.threshold.name: choice.value for choice in choices}
        best = Choice(threshold, threshold.default, 1.0)
        for tried, value in enumerate(threshold.others):
            share = (done + tried / len(threshold.others)) / len(bearing)
            progress((1 + 3 * share) / 4, f"{threshold.name} = {value}")
            contest = (device, bearing[threshold], settled, settled | {threshold.name: value})
            needed = max(LEAST_GAIN, best.gain)
            if (first := _gain(*contest)) >= needed and (second := _gain(*contest)) >= needed:
                best = Choice(threshold, value, min(first, second))
        choices.append(best)
    return choices


def _gain(device: Device, cases: list[Case], old: dict[str, int], new: dict[str, int]) -> float:
    gains = []
    for case in cases:
        gains.append(_seconds(device, case, Trial(old)) / _seconds(device, case, Trial(new)))
        if not 1 / MOST_LOSS < gains[-1] < math.inf:
            return 0.0
    return geometric_mean(gains) or 0.0


def _seconds(device: Device, case: Case, trial: Trial) -> float:
    """Infinite for a wrong result. A dispatcher of its own asks the hooks anew."""
    with trial.running(), Dispatcher().installed():
        return race(case, [Crosswire(device)]).seconds.get(OURS, math.inf)
