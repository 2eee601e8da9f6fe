"""Recursive filters, as a cascade of sections in the transposed direct form II.

A stable filter forgets. So a long signal is cut into chunks that run at the same time, and each
starts early enough, from rest, for its state to be right to rounding when its own samples begin.
"""

import math
from typing import Any

import numpy as np

import crosswire as cw
import crosswire.numpy as cnp
from crosswire.numpy.arguments import Lacking, along, array, cast, held, named
from crosswire.numpy.fusing import kernel
from crosswire.ops import checks
from crosswire.plugin import DType, HostArray, dtypes
from crosswire.runtime.array import Array
from crosswire.scipy.ndimage.arguments import on_host

SHORTEST_CHUNK, CHUNK_PER_LEAD = 4096, 8
MOST_STATES = 1024
"""The elements of a kernel's local array."""


@kernel
def _cascade(
    b: Any, a: Any, x: Any, initial: Any, length: Any, lead: Any, due: Any, y: Any, final: Any
) -> None:
    sections, order = initial.shape[1:]
    for line, chunk in cw.parallel(*final.shape[:2]):
        if due[line]:
            state, start = cw.zeros((sections, order), dtype=y.dtype), chunk * length
            for s in range(sections):
                for k in range(order):
                    state[s, k] = initial[line, s, k] if chunk == 0 else 0
            for i in range(max(start - lead, 0), min(start + length, x.shape[1])):
                value = cw.astype(x[line, i], y.dtype)
                for s in range(len(state)):
                    given, value = value, state[s, 0] + b[s, 0] * value
                    for k in range(1, state.shape[1]):
                        state[s, k - 1] = state[s, k] + b[s, k] * given - a[s, k] * value
                    state[s, -1] = b[s, -1] * given - a[s, -1] * value
                if i >= start:
                    y[line, i] = value
            for s in range(sections):
                for k in range(order):
                    final[line, chunk, s, k] = state[s, k]


def _memory(a: HostArray) -> float:
    """The samples after which a state has died away, even if all the poles coincide."""
    if not np.isfinite(a).all():
        return math.inf
    radius, order = max(abs(np.roots(row)).max(initial=1e-3) for row in a), a[:, 1:].size
    return order + (50 + 3 * order) / -math.log(radius) if radius < 1 else math.inf


def _filtered(b: HostArray, a: HostArray, x: Array, initial: Array) -> tuple[Array, Array]:
    """Along the last axis. ``initial`` has the other axes of ``x``, the sections and the order."""
    if a[:, 1:].size > MOST_STATES:
        raise Lacking(f"a recursive filter with more than {MOST_STATES} states")
    dtype, n, count = initial.dtype, x.shape[-1], math.prod(x.shape[:-1])
    lines, y = cw.reshape(x, (count, n)), cw.empty((count, n), dtype=dtype)
    states = cw.reshape(initial, (count, *initial.shape[-2:]))
    given = *[cw.asarray(each.astype(dtype)) for each in (b, a)], lines, states

    def run(length: int, lead: int, due: Array) -> Array:
        final = cw.empty((count, max(-(-n // length), 1), *states.shape[1:]), dtype=dtype)
        _cascade(*given, length, lead, due, y, final)
        return final

    every = cw.ones(count, dtype=dtypes.bool_)
    lead = _memory(a) if n >= 2 * SHORTEST_CHUNK else math.inf
    if 2 * CHUNK_PER_LEAD * lead > n:
        last = run(max(n, 1), 0, every)[:, 0]
    else:
        final = run(max(CHUNK_PER_LEAD * math.ceil(lead), SHORTEST_CHUNK), math.ceil(lead), every)
        # A NaN or an infinity is never forgotten, so a line that has one runs again in one piece.
        again = ~cw.all(cw.isfinite(final), axis=(1, 2, 3))
        last = cw.where(again[:, None, None], run(n, 0, again)[:, 0], final[:, -1])
    return cw.reshape(y, x.shape), cw.reshape(last, initial.shape)


def _dtype(*given: Any) -> DType:
    found = np.result_type(*[each.dtype for each in given if each is not None])
    return held(dtypes.widened(dtypes.as_dtype(found)) if found.kind not in "biu" else float)


def _normalised(b: Any, a: Any) -> tuple[HostArray, HostArray]:
    b, a = (np.atleast_1d(on_host(each)) for each in (b, a))
    if b.ndim != 1 or a.ndim != 1 or not (b.size and a.size) or a[0] == 0:
        raise ValueError("b and a must be vectors with elements, and a must not start with 0")
    return b / a[0], a / a[0]


def _of_one_length(b: HostArray, a: HostArray) -> list[HostArray]:
    return [np.pad(each, (0, max(len(b), len(a)) - len(each))) for each in (b, a)]


def lfilter(b: Any, a: Any, x: Array, axis: int = -1, zi: Any = None) -> Any:
    (b, a), axis, zi = (
        _normalised(b, a),
        checks.one_axis(axis, x.ndim),
        None if zi is None else array(zi),
    )
    dtype, order, x = _dtype(b, a, x, zi), max(len(b), len(a)) - 1, cw.moveaxis(x, axis, -1)
    n, initial = x.shape[-1], cw.zeros((*x.shape[:-1], order), dtype=dtype)
    if zi is not None:
        if zi.ndim != x.ndim or zi.shape[axis] != order:
            raise ValueError(f"zi must have {x.ndim} axes, and {order} elements along axis {axis}")
        initial[...] = cw.moveaxis(zi, axis, -1)
    if len(a) > 1:
        b, a = _of_one_length(b, a)
        y, final = _filtered(b[None], a[None], x, initial[..., None, :])
        final = final[..., 0, :]
    else:
        if not x.size:
            raise ValueError("a filter without feedback needs a signal with elements")
        taps, lines = (
            cw.asarray(b[None, None, ::-1].astype(dtype)),
            cw.reshape(cast(x, dtype), (-1, 1, n)),
        )
        whole = cw.nn.conv(lines, taps, padding=[(order, 0 if zi is None else order)])
        whole = cw.reshape(whole, (*x.shape[:-1], -1))
        whole[..., :order] += initial[..., : whole.shape[-1]]
        y, final = whole[..., :n], whole[..., n:]
    y = cw.moveaxis(y, -1, axis)
    return y if zi is None else (y, cw.moveaxis(final, -1, axis))


def _sections(sos: Any) -> HostArray:
    sos = np.atleast_2d(on_host(sos))
    if sos.ndim != 2 or sos.shape[1] != 6 or not len(sos) or not (sos[:, 3] == 1).all():
        raise ValueError("sos must have rows of six coefficients, of which the fourth is 1")
    return sos


def sosfilt(sos: Any, x: Array, axis: int = -1, zi: Any = None) -> Any:
    sos, axis, zi = _sections(sos), checks.one_axis(axis, x.ndim), None if zi is None else array(zi)
    shape = (len(sos), *x.shape[:axis], 2, *x.shape[axis + 1 :])
    if zi is not None and zi.shape != shape:
        raise ValueError(f"zi must have shape {shape}, not {zi.shape}")
    dtype, own = _dtype(sos, x, zi), (0, axis + 1)
    initial = cw.moveaxis(
        cw.zeros(shape, dtype=dtype) if zi is None else cast(zi, dtype), own, (-2, -1)
    )
    y, final = _filtered(sos[:, :3], sos[:, 3:], cw.moveaxis(x, axis, -1), initial)
    y = cw.moveaxis(y, -1, axis)
    return y if zi is None else (y, cw.moveaxis(final, (-2, -1), own))


def _steady_state(b: Any, a: Any) -> HostArray:
    """That of a constant input of 1, in which the output is the filter's gain."""
    b, a = _of_one_length(*_normalised(b, a))
    if a.sum() == 0:
        raise cw.LinAlgError("a filter with a pole at 1 has no steady state")
    return np.cumsum((b - a * (b.sum() / a.sum()))[:0:-1])[::-1]


def lfilter_zi(b: Any, a: Any) -> Array:
    return cw.asarray(state := _steady_state(b, a), dtype=_dtype(state), copy=True)


def sosfilt_zi(sos: Any) -> Array:
    sos = _sections(sos)
    states = np.array([_steady_state(row[:3], row[3:]) for row in sos])
    gains = np.cumprod([1, *sos[:-1, :3].sum(1) / sos[:-1, 3:].sum(1)])
    return cw.asarray(states * gains[:, None], dtype=_dtype(sos))


def _both_ways(run: Any, x: Array, axis: int, padtype: Any, edge: int) -> Array:
    """``run`` filters along the last axis, from the steady state of the first sample."""
    paddings = {"odd": ("reflect", "odd"), "even": ("reflect", "even"), "constant": ("edge",)}
    axis, edge = checks.one_axis(axis, x.ndim), 0 if padtype is None else edge
    if padtype not in (*paddings, None) or not 0 <= edge < x.shape[axis]:
        raise ValueError(f"{x.shape[axis]} samples cannot be extended by {edge}, as {padtype!r}")
    x = cw.moveaxis(cast(x, _dtype(x)), axis, -1)
    if edge:
        mode, *kind = paddings[padtype]
        x = cnp.pad(
            x,
            [(0, 0)] * (x.ndim - 1) + [(edge, edge)],
            mode,
            **dict(zip(["reflect_type"], kind, strict=False)),
        )
    y = cw.moveaxis(run(run(x)[..., ::-1])[..., ::-1], -1, axis)
    return y[along(axis, slice(edge, y.shape[axis] - edge))]


def filtfilt(
    b: Any,
    a: Any,
    x: Array,
    axis: int = -1,
    padtype: Any = "odd",
    padlen: int | None = None,
    method: str = "pad",
    irlen: Any = None,
) -> Array:
    if method != "pad":
        raise Lacking(f"method={method!r}")
    (b, a), state = _normalised(b, a), lfilter_zi(b, a)
    edge = 3 * max(len(b), len(a)) if padlen is None else padlen
    return _both_ways(lambda x: lfilter(b, a, x, zi=state * x[..., :1])[0], x, axis, padtype, edge)


def sosfiltfilt(
    sos: Any, x: Array, axis: int = -1, padtype: Any = "odd", padlen: int | None = None
) -> Array:
    sos = _sections(sos)
    taps = 2 * len(sos) + 1 - int((sos[:, [2, 5]] == 0).sum(axis=0).min())
    state = cw.reshape(sosfilt_zi(sos), (len(sos), *[1] * (x.ndim - 1), 2))
    edge = 3 * taps if padlen is None else padlen
    return _both_ways(lambda x: sosfilt(sos, x, zi=state * x[..., :1])[0], x, axis, padtype, edge)


FUNCTIONS = named(lfilter, sosfilt, lfilter_zi, sosfilt_zi, filtfilt, sosfiltfilt)
