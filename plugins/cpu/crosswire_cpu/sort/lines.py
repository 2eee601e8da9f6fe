"""Sorts and partitions of large arrays, along their last axis, by NumPy's vectorised methods.

Those are not stable, so the sorts are made so. Each function fills ``out``, which has the shape of
``x`` and any strides.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from crosswire.plugin import HostArray, Shape
from crosswire_cpu.device import library_threads

BLOCK = 1 << 16
"""Elements that a thread takes at once. Their copies stay in its cache between NumPy's passes."""
SPLIT_FROM = 1 << 17
"""The length from which a line is worth splitting between two threads."""


def in_blocks(function: Callable[..., None], x: HostArray, out: HostArray) -> None:
    """Share the lines among the threads."""
    keys = _blocks(x.shape[:-1], max(1, BLOCK // x.shape[-1]))
    library_threads.run_all(partial(function, x[key], out[key]) for key in keys)


def _blocks(batch: Shape, most: int) -> Iterator[tuple[int | slice, ...]]:
    """Indices that cover a shape, each with up to ``most`` of its elements."""
    whole = len(batch)
    while whole and batch[whole - 1] <= most:
        whole -= 1
        most //= batch[whole]
    if not whole:
        yield ()
        return
    for outer in np.ndindex(batch[: whole - 1]):
        for start in range(0, batch[whole - 1], most):
            yield *outer, slice(start, start + most)


def _sort_in_place(x: HostArray, threads: int) -> None:
    """With threads to spare, a long line is split at a rank, and both sides are sorted at once."""
    if threads < 2 or x.shape[-1] < SPLIT_FROM:
        return x.sort()
    first = threads // 2
    rank = x.shape[-1] * first // threads
    x.partition(rank)
    sides = (x[..., :rank], first), (x[..., rank:], threads - first)
    library_threads.run_all(partial(_sort_in_place, *side) for side in sides)


def _rearrange(x: HostArray, out: HostArray, in_place: Callable[[HostArray], None]) -> None:
    lines = out if out.flags.c_contiguous else np.empty(x.shape, x.dtype)
    lines[...] = x
    in_place(lines)
    if lines is not out:
        out[...] = lines


def sort(x: HostArray, out: HostArray, *, descending: bool, threads: int) -> None:
    """Equal elements differ only in the sign of a zero, so the zeros are put back in order."""
    _rearrange(x, out[..., ::-1] if descending else out, partial(_sort_in_place, threads=threads))
    if x.dtype.kind == "f" and (zeros := x == 0).any():
        out[out == 0] = x[zeros]


def argsort(x: HostArray, out: HostArray, *, descending: bool, threads: int) -> None:
    """Sorts words that hold a key's upper bits above its position, so that no two are equal."""
    keys = _signed_keys(x)
    keys = ~keys if descending else keys
    length = keys.shape[-1]
    place_bits = (length - 1).bit_length()
    key_bits = 1 + max(int(keys.max()), ~int(keys.min())).bit_length()
    dropped = max(key_bits + place_bits - 64, 0)
    words = out if out.flags.c_contiguous else np.empty(x.shape, np.int64)
    np.right_shift(keys, dropped, out=words, dtype=np.int64)
    words <<= place_bits
    words |= np.arange(length)
    _sort_in_place(words, threads)
    words &= (1 << place_bits) - 1
    if dropped:
        # The stable sort is a merge sort, which is quick on what is nearly in order.
        nearly = np.take_along_axis(keys, words, -1)
        if (nearly[..., 1:] < nearly[..., :-1]).any():
            words = np.take_along_axis(words, nearly.argsort(stable=True), -1)
    if words is not out:
        out[...] = words


def _signed_keys(x: HostArray) -> HostArray:
    """Integers in the order of the elements."""
    bits = x.view(f"i{x.itemsize}")
    greatest = bits.dtype.type(np.iinfo(bits.dtype).max)
    if x.dtype.kind != "f":
        return bits if x.dtype.kind == "i" else bits ^ ~greatest
    keys = bits & greatest
    keys *= np.sign(bits)
    keys[np.isnan(x)] = greatest
    return keys


def partition(x: HostArray, out: HostArray, *, kth: int) -> None:
    _rearrange(x, out, lambda lines: lines.partition(kth))


def store(function: Callable[[HostArray], HostArray], x: HostArray, out: HostArray) -> None:
    """For a function that gives a new array."""
    out[...] = function(x)
