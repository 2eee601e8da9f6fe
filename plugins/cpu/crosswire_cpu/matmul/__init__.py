"""Matrix products. Large real ones run on the pool, as a BLAS's threads would spin beside it."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from crosswire.kernels import blocks
from crosswire.plugin import Answer, Call, Convert, HostArray, Kernel, Spec, Unsupported, dtypes
from crosswire.plugin.gemm import Gemm, adding, folded
from crosswire.plugin.numpy_backend import quiet

# Up to these sizes NumPy takes a few microseconds, on one thread, and there is nothing to compile.
_SMALL_OPERATIONS = 1 << 17
_SMALL_OPERATIONS_WITHOUT_BLAS = 1 << 11
_SMALL_ELEMENTS = 1 << 13
_SMALL_BATCH = 16


def kernel(call: Call) -> Answer:
    dtype = call.inputs[0].dtype
    if dtype.kind == "c":
        return None
    gemm = folded(call)
    floats = dtype.kind == "f"
    blas = floats and gemm.a.storage(gemm.k) and gemm.b.storage(gemm.k)
    if (
        dtype in dtypes.HALVES
        or call.operations > (_SMALL_OPERATIONS if blas else _SMALL_OPERATIONS_WITHOUT_BLAS)
        or call.nbytes > _SMALL_ELEMENTS * dtype.itemsize
        or math.prod(call.outputs[0].shape[:-2]) > _SMALL_BATCH
    ):
        return native(call, gemm)

    def product(a: HostArray, b: HostArray, c: HostArray) -> None:
        quiet().run(np.matmul, a, b, c)

    def dot(a: HostArray, b: HostArray, c: HostArray) -> None:
        c[()] = quiet().run(a.dot, b)  # Half the time of `matmul`.

    run = product if call.outputs[0].ndim else dot
    run.native = partial(native, call, gemm)  # type: ignore[attr-defined]

    def resize(inputs: tuple[Spec, ...], out: Spec) -> Kernel | None:
        """For vectors and matrices. Where their layout would decide, the hook is asked."""
        a, b = inputs
        plain = floats and ((a.contiguous and b.contiguous) or all(map(_suits_blas, inputs)))
        most = _SMALL_OPERATIONS if plain else _SMALL_OPERATIONS_WITHOUT_BLAS
        few = 2 * out.size * a.shape[-1] <= most and a.size + b.size + out.size <= _SMALL_ELEMENTS
        return small if few else None

    small = Kernel(run, "numpy.matmul", capturable=True, library=True, resize=resize)
    return small


def _suits_blas(x: Spec) -> bool:
    """Whether `Operand.storage` is sure to accept a vector or a matrix."""
    if x.contiguous:
        return True
    if x.ndim == 1:
        return x.strides[0] > 0
    (rows, columns), (row_step, column_step) = x.shape, x.strides
    return (column_step == 1 and row_step >= columns) or (row_step == 1 and column_step >= rows)


def stores_rows(call: Call, gemm: Gemm) -> bool:
    """Whether a large real product is one stage, whose threads store blocks of whole results."""
    from crosswire_cpu.device import target

    plan = blocks.plan(gemm, call.inputs[0].dtype, call.device, target.VECTOR_BYTES)
    return not (plan.form.dots or plan.form.swapped or plan.partials(call.outputs[0]))


def of_bytes(call: Call) -> Answer:
    """A product of bytes is one of words, each of which has four bytes of the inner axis."""
    from crosswire_cpu.matmul import quads

    a, b = call.inputs
    if not quads.AVAILABLE or a.shape[-1] % 4:
        return Unsupported("it needs VNNI, and an inner length that is a multiple of four")
    inner = a.ndim - 1, max(b.ndim - 2, 0)
    wanted = tuple(map(_along, call.inputs, inner))
    if wanted != call.inputs:
        return Convert(*wanted)
    words = replace(call, inputs=tuple(map(_as_words, call.inputs, inner)))
    return native(words, folded(words), in_quads=True)


def _along(x: Spec, axis: int) -> Spec:
    """The operand if its lines along an axis are whole words, and else a copy where they are."""
    others = [step for i, step in enumerate(x.strides) if i != axis and x.shape[i] > 1]
    if x.strides[axis] == 1 and not any(step % 4 for step in others):
        return x
    if axis == x.ndim - 1:
        return x.dense()
    return Spec(x.device, x.dtype, x.shape, (*x.dense().strides[:-2], 1, x.shape[axis]))


def _as_words(x: Spec, axis: int) -> Spec:
    shape = tuple(n // 4 if i == axis else n for i, n in enumerate(x.shape))
    strides = tuple(1 if i == axis else step // 4 for i, step in enumerate(x.strides))
    return Spec(x.device, dtypes.int32, shape, strides)


def native(call: Call, gemm: Gemm, in_quads: bool = False) -> Kernel:
    from crosswire_cpu.common import epilogues, written
    from crosswire_cpu.device import launch, target
    from crosswire_cpu.matmul import kernels

    device, (out,) = call.device, call.outputs

    def planned(gemm: Gemm, dtype: dtypes.DType) -> blocks.Plan:
        return blocks.plan(gemm, dtype, device, target.VECTOR_BYTES)

    def stage(
        plan: blocks.Plan,
        a: launch.Argument,
        b: launch.Argument,
        c: launch.Operand,
        then: launch.Stage | None = None,
    ) -> launch.Stage:
        form, cut = plan.form, plan.blocks
        args = (*((b, a) if form.swapped else (a, b)), c, plan.table())
        cost = plan.nanoseconds / plan.items
        if form.dots:
            return written.stage(kernels.dots, form, args, plan.items, cost)
        strip = launch.Workspace(form.total, form.rows * blocks.DEPTH * (form.a != "in place"))
        packed = launch.Workspace(form.total, cut.cols * cut.depth * (form.b != "in place"))
        return written.stage(kernels.panels, form, (*args, strip, packed), plan.items, cost, then)

    plan = planned(gemm, call.inputs[0].dtype)
    plan = plan._replace(form=plan.form._replace(quads=in_quads))
    if not (summed := plan.partials(out)):
        (a, b, c), epilogue = epilogues.operands(call)
        return epilogues.kernel(plan.name, call, stage(plan, a, b, c, epilogue))
    scratch = (summed,)
    a, b, c, partials = launch.operands(call, scratch)
    ones = np.ones(1, partials.dtype)
    second = stage(planned(adding(plan.parts, out.size), partials.dtype), ones, partials, c)
    return launch.native_kernel(
        plan.name, call, stage(plan, a, b, partials), second, scratch=scratch
    )
