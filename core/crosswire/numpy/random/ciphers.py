"""A random order of many positions, of which each element is found without the others.

The order is a Feistel cipher with random keys, on the pairs of a rectangle that barely holds the
positions. A position that lands beyond the last is enciphered again. The rounds add where most
ciphers take an exclusive or, so both parities occur. It is for many positions, as the rounds mix
small halves badly.
"""

from typing import Any

import crosswire as cw
from crosswire.numpy.arguments import has_kernels
from crosswire.numpy.fusing import kernel
from crosswire.runtime.array import Array

KEYS = 12
"""Of 32 bits each, for the rounds. Four rounds already hide the structure from a few samples."""


def _hashed(x: Any) -> Any:
    """Each bit of the result's upper half depends on all bits of ``x``."""
    x = (x ^ x >> 16) * 0x7FEB352D
    return (x ^ x >> 15) * 0x846CA68B


def _below(word: Any, bound: Any) -> Any:
    return cw.astype(cw.astype(word, cw.uint64) * cw.astype(bound, cw.uint64) >> 32, cw.uint32)


def _enciphered(place: Any, keys: Any, height: Any, bits: Any) -> Any:
    """The rectangle is ``2 ** bits`` wide. It takes arrays, and in a kernel numbers."""
    mask, shift = cw.astype((1 << bits) - 1, cw.uint32), cw.astype(32 - bits, cw.uint32)
    row, column = cw.astype(place >> bits, cw.uint32), cw.astype(place, cw.uint32) & mask
    for first, second in tuple([(keys[k], keys[k + 1]) for k in range(0, KEYS, 2)]):
        column = column + (_hashed(row ^ first) >> shift) & mask
        row = row + _below(_hashed(column ^ second), height)
        row = cw.minimum(row, row - height)  # The difference wraps unless the sum is too great.
    return cw.astype(row, cw.int64) << bits | cw.astype(column, cw.int64)


@kernel
def _walk(keys: Any, length: Any, height: Any, bits: Any, out: Any) -> None:
    for i in cw.parallel(len(out)):
        place = _enciphered(i, keys, cw.astype(height, cw.uint32), bits)
        while place >= length:
            place = _enciphered(place, keys, cw.astype(height, cw.uint32), bits)
        out[i] = place


def first_of_order(count: int, length: int, keys: Array) -> Array:
    """The first ``count`` of ``length`` positions, in the order of these keys."""
    bits = (length.bit_length() + 1) // 2
    height, device = -(-length >> bits), keys.device
    if has_kernels(device):
        _walk(keys, length, height, bits, out := cw.empty(count, dtype=cw.int64, device=device))
        return out
    sides = cw.full((), height, dtype=cw.uint32, device=device), cw.full((), bits, device=device)
    out = _enciphered(cw.arange(count, device=device), keys, *sides)
    while cw.any(beyond := out >= length):
        out[beyond] = _enciphered(out[beyond], keys, *sides)
    return out
