"""NumPy's packing of booleans into bytes."""

import operator
from typing import Any

import crosswire as cw
from crosswire.numpy.arguments import along, at_least, cast, flattened, named
from crosswire.numpy.fusing import fused, is_on_a_gpu
from crosswire.ops import checks
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array


def _shifts(bitorder: str) -> tuple[int, ...]:
    if bitorder not in ("big", "little"):
        raise ValueError(f"bitorder is 'big' or 'little', not {bitorder!r}")
    return tuple(range(8))[:: -1 if bitorder == "big" else 1]


@fused
def _packed(a: Array, axis: int, shifts: tuple[int, ...]) -> Array:
    bits = [cast(a[along(axis, slice(i, None, 8))] != 0, dtypes.uint8) for i in range(8)]
    shifted = [bit << shift for bit, shift in zip(bits, shifts, strict=True)]
    return sum(shifted[1:], shifted[0])


@fused
def _packed_in_rows(a: Array, shifts: tuple[int, ...]) -> Array:
    """Along the last axis, as sums, for which a GPU loads neighbours together."""
    bits = cast(cw.reshape(a, (*a.shape[:-1], a.shape[-1] // 8, 8)) != 0, dtypes.int32)
    places = abs(cw.arange(8, dtype=dtypes.int32, device=a.device) - shifts[0])
    return cast(cw.sum(bits << places, axis=-1, dtype=dtypes.int32), dtypes.uint8)


def packbits(a: Array, /, axis: Any = None, bitorder: str = "big") -> Array:
    checks.require_kind("packbits", a.dtype, "biu")
    a, axis = flattened(at_least(1, a), axis)
    if spare := -a.shape[axis := checks.one_axis(axis, a.ndim)] % 8:
        a = cw.pad(a, [(0, spare * (i == axis)) for i in range(a.ndim)])
    if axis == a.ndim - 1 and is_on_a_gpu(a):
        return _packed_in_rows(a, _shifts(bitorder))
    return _packed(a, axis, _shifts(bitorder))


@fused
def _unpacked(a: Array, axis: int, shifts: tuple[int, ...]) -> Array:
    bits = cw.stack([(a >> shift) & 1 for shift in shifts], axis=axis + 1)
    return cw.reshape(bits, (*a.shape[:axis], 8 * a.shape[axis], *a.shape[axis + 1 :]))


def unpackbits(a: Array, /, axis: Any = None, count: Any = None, bitorder: str = "big") -> Array:
    if a.dtype != dtypes.uint8:
        raise TypeError(f"unpackbits takes uint8, not {a.dtype}")
    a, axis = flattened(at_least(1, a), axis)
    bits = _unpacked(a, axis := checks.one_axis(axis, a.ndim), _shifts(bitorder))
    if count is None:
        return bits
    if (spare := operator.index(count) - bits.shape[axis]) > 0:
        return cw.pad(bits, [(0, spare * (i == axis)) for i in range(a.ndim)])
    if -count > bits.shape[axis]:
        raise ValueError(f"there are not {-count} bits to leave out")
    return bits[along(axis, slice(count))].copy()


FUNCTIONS = named(packbits, unpackbits)
