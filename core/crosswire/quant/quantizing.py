"""Chooses the scales and codes for float weights, and writes rows of `crosswire.plugin.quant`.

A *run* is the 16 or 32 weights that share a step and a floor. Each run tries several steps, rounds
its weights for each, fits the step and floor to those codes by least squares, and keeps the best.
The fits are then rounded as the format stores them, and the codes are chosen for what is stored.

Kernels take the format's name, so that its numbers are constants.
"""

from typing import Any

import numpy as np

from crosswire.functions.creation import empty, zeros
from crosswire.functions.kernels import kernel, parallel
from crosswire.functions.views import reshape
from crosswire.plugin import dtypes
from crosswire.plugin.quant import BLOCK, Coding, Layout
from crosswire.plugin.quant_formats import FORMATS
from crosswire.runtime.array import Array

TRIALS = 15
SPACING = 1 / 8
"""Between two trials, in codes that the run's range is stretched over."""
STRETCHES, SHIFTS = 5, 3
"""With a floor, the trials are a grid: by half a code in range, and a third of one in position.
A grid of 273 lowers the error by only 0.5 % more."""
REFINEMENTS = 2
"""Further trials after that grid, each of which rounds the weights for the best fit so far."""


def rows_of_words(x: Array, format: str) -> tuple[Array, Array]:
    """The untiled words of a contiguous matrix, and whether any of their scales is not finite."""
    coding, (rows, cols), device = FORMATS[format].coding, x.shape, x.device
    layout, parts = Layout(coding, rows, cols), 1 + coding.offsets
    runs = reshape(x, (-1, BLOCK // coding.runs))
    fits = empty((parts, runs.shape[0]), dtype=dtypes.float32, device=device)
    _fit(runs, fits, format)

    spans = rows * cols // coding.span
    factors = empty((spans, runs.shape[0] // spans, parts), dtype=dtypes.uint8, device=device)
    scales = empty((spans, parts), dtype=dtypes.uint16, device=device)
    failed = _round_fits(reshape(fits, (parts, *factors.shape[:2])), factors, scales, format)

    words = zeros((rows, layout.words), dtype=dtypes.uint32, device=device)
    sections = words[:, : layout.high], words[:, layout.high : layout.factors]
    _encode(runs, fits, *sections, format)
    if coding.factor_bytes:
        bits = 8 * coding.factor_bytes // (coding.runs * parts)
        _pack(reshape(factors, (rows, -1)), words[:, layout.factors : layout.scales], bits)
    _pack(reshape(scales, (rows, -1)), words[:, layout.scales :], 16)
    return words, failed


def _nearest(value: Any, coding: Coding) -> Any:
    """The nearest ``code - zero``, as a float."""
    return min(max(np.rint(value), -coding.zero), 2**coding.bits - 1 - coding.zero)


def _reciprocal(value: Any) -> Any:
    return 1 / value if value != 0 else 0


@kernel
def _fit(runs: Any, fits: Any, format: str) -> None:
    coding = FORMATS[format].coding
    length = BLOCK // coding.runs
    for run in parallel(len(runs)):
        x: list[Any] = [np.float32(runs[run, i]) for i in range(length)]
        # In units of the extreme weight, no sum overflows. A NaN or an infinity spoils `squares`.
        extreme = x[0]
        for i in range(length):
            extreme = x[i] if abs(x[i]) > abs(extreme) else extreme
        unit = abs(extreme) if coding.offsets else extreme
        squares, divisor = 0.0, unit if unit != 0 else 1
        for i in range(length):
            x[i] /= divisor
            squares += x[i] * x[i]
        unit = unit if np.isfinite(squares) else np.nan
        # The errors of large weights count for more, as those matter more to a model.
        typical = np.sqrt(squares / length)
        importance = [typical + abs(x[i]) for i in range(length)]
        if coding.offsets:
            step, floor = _step_and_floor(x, importance, coding)
            fits[0, run], fits[1, run] = step * unit, floor * unit
        else:
            fits[0, run] = _step(x, importance, coding) * unit


def _step(x: Any, importance: Any, coding: Coding) -> Any:
    """The extreme weight is 1, and gets about the lowest code, which is furthest from the zero."""
    best, most = 0.0, 0.0
    for trial in range(TRIALS):
        stretch = -coding.zero + np.float32(trial - TRIALS // 2) * SPACING
        products, squares = 0.0, 0.0
        for i in range(len(x)):
            code = _nearest(x[i] * stretch, coding)
            weighted = importance[i] * code
            products += weighted * x[i]
            squares += weighted * code
        step = products * _reciprocal(squares)
        if step * products > most:
            best, most = step, step * products
    return best


def _step_and_floor(x: Any, importance: Any, coding: Coding) -> tuple[Any, Any]:
    """A floor with a factor is never negative."""
    low, high = min(min(x), 0) if coding.factor_bytes else min(x), max(x)
    weight, total = 0.0, 0.0
    for i in range(len(x)):
        weight += importance[i]
        total += importance[i] * x[i]
    # The sums are taken about the mean, where they do not cancel.
    mean, inverse = total * _reciprocal(weight), _reciprocal(high - low)
    best, floor, most = (high - low) / (2**coding.bits - 1), -low, -np.inf
    for trial in range(STRETCHES * SHIFTS + REFINEMENTS):
        more, shift = np.float32(trial // SHIFTS - STRETCHES // 2) / 2, trial % SHIFTS - SHIFTS // 2
        stretch = (2**coding.bits - 1 + more) * inverse
        start = np.float32(shift) / SHIFTS - more / 2 - low * stretch
        if trial >= STRETCHES * SHIFTS:
            stretch, start = _reciprocal(best), floor * _reciprocal(best)
        codes, products, squares = 0.0, 0.0, 0.0
        for i in range(len(x)):
            code = _nearest(x[i] * stretch + start, coding)
            weighted = importance[i] * code
            codes += weighted
            products += weighted * (x[i] - mean)
            squares += weighted * code
        spread = squares - codes * codes / weight
        step = products / spread
        lowest, gain = mean - step * codes / weight, step * products
        if coding.factor_bytes and lowest > 0:
            step, lowest = (products + mean * codes) / squares, 0
            gain = step * step * squares - mean * total
        if spread > 1e-3 * weight and gain > most:
            best, floor, most = step, -lowest, gain
    return best, floor


@kernel
def _round_fits(fits: Any, factors: Any, scales: Any, format: str) -> Any:
    """Each fit becomes a float16 scale times a whole factor, and is replaced by that product."""
    coding, furthest = FORMATS[format].coding, FORMATS[format].furthest_factor
    runs, failed = coding.span // BLOCK * coding.runs, False
    least, most = (furthest, -furthest - 1) if furthest < 0 else (0, furthest)
    for part, span in parallel(*fits.shape[:2]):
        own, extreme = fits[part, span], 0.0
        for run in range(runs):
            extreme = own[run] if abs(own[run]) > abs(extreme) or np.isnan(own[run]) else extreme
        half = np.float16(extreme / furthest)
        scales[span, part], scale = half.view(np.uint16), np.float32(half)
        failed = failed or not np.isfinite(scale)
        for run in range(runs):
            factor = min(max(np.rint(own[run] * _reciprocal(scale)), least), most)
            factor = factor if coding.factor_bytes else 1
            factors[span, run, part], own[run] = np.int32(factor) & 255, scale * factor
    return failed


@kernel
def _encode(runs: Any, fits: Any, low: Any, high: Any, format: str) -> None:
    coding = FORMATS[format].coding
    length, blocks = BLOCK // coding.runs, low.shape[1] // coding.low_bits
    for row, block in parallel(len(low), blocks):
        quads = [np.uint32(0)] * (BLOCK // 4)
        for half in range(coding.runs):
            run = (row * blocks + block) * coding.runs + half
            inverse, floor = _reciprocal(fits[0, run]), fits[1, run] if coding.offsets else 0
            for i in range(length):
                code = _nearest((np.float32(runs[run, i]) + floor) * inverse, coding) + coding.zero
                quads[(half * length + i) // 4] |= np.uint32(code) << np.uint32(8 * (i % 4))
        _fold(quads, 0, coding.low_bits, low[row, block * coding.low_bits :])
        if coding.high_bits:
            _fold(quads, coding.low_bits, coding.high_bits, high[row, block * coding.high_bits :])


def _fold(quads: Any, skipped: int, bits: int, section: Any) -> None:
    for place in range(bits):
        word = np.uint32(0)
        for turn in range(8 // bits):
            field = quads[place + bits * turn] >> skipped & 0x01010101 * (2**bits - 1)
            word |= field << bits * turn
        section[place] = word


@kernel
def _pack(fields: Any, words: Any, bits: int) -> None:
    """The fields of each row fill its words, from the lowest bits up."""
    each = 32 // bits
    for row, place in parallel(*words.shape):
        word = np.uint32(0)
        for i in range(min(each, fields.shape[1] - place * each)):
            word |= np.uint32(fields[row, place * each + i]) << bits * i
        words[row, place] = word
