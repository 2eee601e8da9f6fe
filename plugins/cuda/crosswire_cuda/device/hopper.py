"""The host's side of Hopper's pipelines: their text, and the copy engine's maps of arrays."""

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

from crosswire.kernels.windows import Axis
from crosswire.plugin import DType, Shape, Spec, dtypes
from crosswire.plugin.layout import broadcast_strides
from crosswire_cuda.device.contexts import check, driver

WARP_GROUP = 128
LINE_BYTES = 128
MAP_BYTES = 128
MAPS_KEPT = 256
"""For each operand of a kernel. The layers of a model pass theirs through one kernel in turn."""

# The driver's limits for a window over two axes.
_FARTHEST_CORNER, _LONGEST_STRIDE = 128, 8
FROM_REGISTERS = "{{{0}, {1}, {2}, {3}}}, {4}, add, 1, 1, 0"
"""The ``rest`` of a `product` whose left operand is in four registers."""

# The driver's enumerations.
_UNSIGNED = {1: 0, 2: 1, 4: 2}
_NO_INTERLEAVE, _SWIZZLE_128_BYTES, _FETCH_128_BYTES, _ZERO_FILL = 0, 3, 2, 0


def text(package: str, name: str, macros: Mapping[str, object]) -> str:
    """A package's file of CUDA C++, after these macros and ``hopper.cuh``."""
    defined = [f"#define {macro} {value}\n" for macro, value in macros.items()]
    return "".join([*defined, _read(__package__, "hopper.cuh"), _read(package, name)])


@cache
def _read(package: str, name: str) -> str:
    return files(package).joinpath(name).read_text(encoding="utf-8")


def product(columns: int, dtype: DType, sums: str, rest: str) -> tuple[str, str]:
    """The text of a ``wgmma``, which names each register of the array ``sums``, and those operands.

    ``rest`` has the instruction's other operands. There the predicate ``add`` is the first input
    of the ``asm`` statement, and ``{0}`` is the second.
    """
    count, kind = columns // 2, {dtypes.float16: "f16", dtypes.bfloat16: "bf16"}[dtype]
    places = [f"%{i}" for i in range(count + 6)]
    choice = f".reg .pred add; setp.ne.u32 add, {places[count]}, 0"
    name = f"wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{kind}.{kind}"
    operands = f"{{{', '.join(places[:count])}}}, {rest.format(*places[count + 1 :])}"
    return (
        f'"{{ {choice}; {name} {operands}; }}"',
        ", ".join(f'"+f"({sums}[{i}])' for i in range(count)),
    )


def mapper(spec: Spec, order: Shape, box: Shape) -> Callable[[int], bytes]:
    """Gives an array's map from its address, for copies into swizzled lines of `LINE_BYTES`.

    The map has the axes in this ``order``, of which the first is contiguous. A copy takes ``box``
    along the others. Their strides and the address are multiples of 16 bytes. Elements outside the
    array are copied as zeros.
    """
    rank, size, strides = len(order), spec.itemsize, broadcast_strides(spec, spec.shape)
    layout = (
        (ctypes.c_uint64 * rank)(*[spec.shape[axis] for axis in order]),
        (ctypes.c_uint64 * rank)(*[size * strides[axis] for axis in order[1:]]),
        (ctypes.c_uint32 * rank)(LINE_BYTES // size, *box),
        (ctypes.c_uint32 * rank)(*[1] * rank),
    )
    return _encoder("cuTensorMapEncodeTiled", spec, layout)


def can_slide(axis: Axis) -> bool:
    """Whether `window_mapper` can describe a window's moves along an axis."""
    is_near = all(-_FARTHEST_CORNER <= corner < _FARTHEST_CORNER for corner in _corners(axis))
    reach = (axis.taps - 1) * axis.dilation
    return is_near and reach < 2 * _FARTHEST_CORNER and axis.stride <= _LONGEST_STRIDE


def window_mapper(images: Spec, axes: Sequence[Axis], rows: int) -> Callable[[int], bytes]:
    """`mapper`, for (batch, height, width, channels). A copy takes one tap of so many windows."""
    size, (down, across) = images.itemsize, axes
    layout = (
        (ctypes.c_uint64 * 4)(*images.shape[::-1]),
        (ctypes.c_uint64 * 3)(*[size * math.prod(images.shape[k:]) for k in (3, 2, 1)]),
        *[(ctypes.c_int * 2)(*pair) for pair in zip(_corners(across), _corners(down), strict=True)],
        *(LINE_BYTES // size, rows, (ctypes.c_uint32 * 4)(1, across.stride, down.stride, 1)),
    )
    return _encoder("cuTensorMapEncodeIm2col", images, layout)


def _corners(axis: Axis) -> tuple[int, int]:
    """Where the first and the last window start, from the first and the last element."""
    return -axis.before, (axis.outputs - 1) * axis.stride - axis.before - (axis.length - 1)


def _encoder(name: str, spec: Spec, layout: tuple[Any, ...]) -> Callable[[int], bytes]:
    how = _NO_INTERLEAVE, _SWIZZLE_128_BYTES, _FETCH_128_BYTES, _ZERO_FILL
    kind, rank = _UNSIGNED[spec.itemsize], len(layout[0])

    @lru_cache(maxsize=MAPS_KEPT)
    def mapped(address: int) -> bytes:
        room = ctypes.create_string_buffer(2 * MAP_BYTES)
        skip = -ctypes.addressof(room) % MAP_BYTES
        given = ctypes.byref(room, skip), kind, rank, ctypes.c_void_p(address)
        check(getattr(driver(), name)(*given, *layout, *how))
        return room.raw[skip : skip + MAP_BYTES]

    return mapped
