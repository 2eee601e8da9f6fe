"""The product of two vectors. Its launch has so few arguments that a new length is cheap.

Work-items take vectors of elements in turn, and a work-group adds up its work-items' sums. If there
are several groups, a second launch adds up theirs.
"""

import operator
from typing import Any

from crosswire import gpu, lang
from crosswire.gpu.launching import prepare
from crosswire.gpu.matmul import thin
from crosswire.kernels.launches import in_turn
from crosswire.lang import Pointer, Value
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import Kernel, Spec, dtypes
from crosswire.plugin.gemm import accumulator
from crosswire.plugin.layout import NARROW_REACH


def dot(a: Pointer, b: Pointer, out: Pointer, k: Value, a_stride: Value, b_stride: Value) -> None:
    dtype, total, width = a.dtype, accumulator(a.dtype), _width(a.dtype.itemsize)
    begin = (lang.group_id() * lang.group_size() + lang.local_id()) * width
    step, own = lang.group_count() * (lang.group_size() * width), lang.cast(0, total)

    def advanced(own: Any, left: Any, right: Any) -> Any:
        for x, y in zip(left, right, strict=True):
            own = lang.fma(x.astype(total), y.astype(total), own)
        return own

    def gathered(x: Pointer, stride: Value, at: Any) -> Any:
        zero = lang.cast(0, dtype)
        return [x[(at + i) * stride] if i == 0 or at + i < k else zero for i in range(width)]

    if a_stride == 1 and b_stride == 1 and a.is_aligned(width) and b.is_aligned(width):
        for at in lang.loop(begin, k - (width - 1), step, unroll=thin.MOST_AHEAD):
            own, begin = advanced(own, (a + at).load(width), (b + at).load(width)), at + step
    for at in lang.loop(begin, k, step, unroll=2):
        own = advanced(own, gathered(a, a_stride, at), gathered(b, b_stride, at))
    own = lang.Team(lang.group_size()).reduce(own, operator.add, to_all=False)
    if lang.local_id() == 0:
        out[lang.group_id()] = own


def kernel(inputs: tuple[Spec, ...], out: Spec) -> Kernel:
    (a, b), device = inputs, out.device
    (k,), limits = a.shape, gpu.limits(device)
    group, parts = min(thin.GROUP, limits.group), 1
    step = group * _width(a.itemsize)
    if k // step > thin.LONGEST_WALK:
        filling = thin.ITEMS_PER_UNIT.on(device) * limits.units // group
        parts = min(filling, k // step // (2 * thin.SHORTEST_WALK))
    result, partials = gpu.Operand(2, out.dtype), gpu.Operand(3, accumulator(out.dtype))
    scratch, adding = thin.adding(out, parts, lambda _: (result, partials))
    first = partials if scratch else result
    args = gpu.Operand(0, a.dtype), gpu.Operand(1, b.dtype), first, k, *a.strides, *b.strides
    index = dtypes.int32 if _is_narrow(a, b) else dtypes.int64
    bound, numbers = prepare(device, dot, group, args, index, False, {})

    def resize(inputs: tuple[Spec, ...], out: Spec) -> Kernel:
        a, b = inputs
        if scratch or a.size > step * thin.LONGEST_WALK or not _is_narrow(a, b):
            return kernel(inputs, out)
        return Kernel(bound.launcher(1, (a.size, *a.strides, *b.strides)), "dot", 0, True)

    run, name = (
        in_turn([bound.launcher(parts, numbers), *adding]),
        "dot in parts" if scratch else "dot",
    )
    return Kernel(run, name, capturable=True, scratch=scratch, resize=resize)


def _is_narrow(a: Spec, b: Spec) -> bool:
    return a.size * max(abs(a.strides[0]), abs(b.strides[0]), 1) < NARROW_REACH


def _width(itemsize: int) -> int:
    return min(VECTOR_BYTES // itemsize, 2 * thin.TILE)
