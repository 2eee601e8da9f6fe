"""Connected components, by a concurrent union-find over the runs along the last axis.

A link always goes to an earlier run, so a component's root is its first run, and the labels have
SciPy's order however the threads were timed.
"""

import math
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.numpy.arguments import cast, named
from crosswire.numpy.fusing import fused, kernel
from crosswire.plugin import HostArray, dtypes
from crosswire.runtime.array import Array
from crosswire.scipy.ndimage.arguments import delivered, dtype_of, on_host


def neighbourhood(ndim: int, connectivity: int) -> HostArray:
    if ndim < 1:
        return np.array(True)
    return abs(np.indices([3] * ndim) - 1).sum(axis=0) <= max(connectivity, 1)


def is_neighbourhood(structure: HostArray) -> bool:
    is_symmetric = set(structure.shape) == {3} and np.array_equal(structure, np.flip(structure))
    return is_symmetric and bool(structure.flat[structure.size // 2])


def _root(parents: Any, run: Any) -> Any:
    """An atomic minimum with the run itself changes nothing, and so serves as a load."""
    root, parent = run, cw.atomic_min(parents, run, run)
    steps = 0
    while parent != root:
        root, parent, steps = parent, cw.atomic_min(parents, parent, parent), steps + 1
    if steps > 1:
        cw.atomic_min(parents, run, root)
    return root


@kernel
def _join(places: Any, runs: Any, step: Any, parents: Any) -> None:
    for k in cw.parallel(len(places)):
        a, b = runs[places[k] + step], runs[places[k]]
        while True:
            a, b = _root(parents, a), _root(parents, b)
            early, late = min(a, b), max(a, b)
            # If another thread has linked the later root meanwhile, its parent must be joined too.
            a, b = early, late if a == b else cw.atomic_min(parents, late, early)
            if b == late:
                break


@kernel
def _find_roots(parents: Any, roots: Any) -> None:
    for run in cw.parallel(len(parents)):
        root = parents[run]
        while parents[root] != root:
            root = parents[root]
        roots[run] = root


@fused
def _first_contacts(on: Array, starts: Array, step: int) -> Array:
    """Where two runs begin to touch. Beyond that they say nothing new."""
    return on[step:] & on[:-step] & (starts[step:] | starts[:-step])


@fused
def _labels_of(on: Array, runs: Array, numbers: Array) -> Array:
    return cw.where(on, numbers[runs], 0)


def components(mask: Array, structure: HostArray) -> tuple[Array, int]:
    """The label of each element of a boolean array, and how many there are. It waits."""
    # A border of zeros parts the lines, so that a neighbour is a fixed step away in memory.
    framed = cw.pad(mask, (1, 0))
    on, kind = cw.reshape(framed, -1), dtypes.int32 if framed.size < 2**31 else dtypes.int64
    strides = [math.prod(framed.shape[k + 1 :]) for k in range(mask.ndim)]
    steps = {int(step) for step in (np.argwhere(structure) - 1) @ strides if 0 < step < len(on)}
    starts = on & ~cw.roll(on, 1) if 1 in steps else on
    runs = cw.cumulative_sum(starts, dtype=kind)
    every = cw.arange(int(runs[-1]) + 1, dtype=kind)
    parents, roots = every.copy(), cw.empty_like(every)
    for step in sorted(steps - {1}):
        _join(cw.nonzero(_first_contacts(on, starts, step))[0], runs, step, parents)
    _find_roots(parents, roots)
    numbers = cw.cumulative_sum(roots == every, dtype=kind) - 1
    inside = (slice(1, None),) * mask.ndim
    return _labels_of(mask, cw.reshape(runs, framed.shape)[inside], numbers[roots]), int(
        numbers[-1]
    )


def label(input: Array, structure: Any = None, output: Any = None) -> Any:
    if input.dtype.kind == "c":
        raise TypeError("label takes real numbers, not complex ones")
    structure = neighbourhood(input.ndim, 1) if structure is None else on_host(structure, bool)
    if structure.shape != (3,) * input.ndim or not np.array_equal(structure, np.flip(structure)):
        raise ValueError(f"structure must be symmetric, and of shape {(3,) * input.ndim}")
    mask = cast(input, dtypes.bool_)
    if mask.size and mask.ndim:
        labels, count = components(mask, structure)
    else:
        labels, count = cw.astype(mask, dtypes.int32), int(cw.any(mask))
    dtype = dtype_of(output, labels.dtype, input.shape)
    if np.array(count).astype(dtype) != count:
        raise RuntimeError(f"{count} labels do not fit an output of {dtype}")
    result = delivered(labels, output)
    return count if result is output else (result, count)


@kernel
def _bound(labels: Any, bounds: Any) -> None:
    """Along the middle axis. Only the ends of a run can move a bound."""
    for i, j, k in cw.parallel(*labels.shape):
        own = int(labels[i, j, k])
        if 0 < own <= len(bounds):
            if j == 0 or labels[i, j - 1, k] != own:
                cw.atomic_max(bounds, (own - 1, 0), labels.shape[1] - j)
            if j == labels.shape[1] - 1 or labels[i, j + 1, k] != own:
                cw.atomic_max(bounds, (own - 1, 1), j + 1)


def find_objects(input: Array, max_label: int = 0) -> list[tuple[slice, ...] | None]:
    if input.dtype.kind not in "biu":
        raise TypeError(f"labels are integers, not {input.dtype}")
    count = max(max_label if max_label > 0 else int(cw.max(input)), 0)
    if not input.ndim:
        return [() if k + 1 == input else None for k in range(count)]
    bounds = cw.zeros((input.ndim, count, 2), dtype=dtypes.int64)
    for axis, n in enumerate(input.shape):
        lines = math.prod(input.shape[:axis]), n, math.prod(input.shape[axis + 1 :])
        _bound(cw.reshape(input, lines), bounds[axis])
    host = cw.to_numpy(bounds)
    axes = zip(input.shape, host, strict=True)
    slices = [map(slice, (n - each[:, 0]).tolist(), each[:, 1].tolist()) for n, each in axes]
    return [box if box[0].stop else None for box in zip(*slices, strict=True)]


FUNCTIONS = named(label, find_objects)
