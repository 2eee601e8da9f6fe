"""Matrix products: blocks in vector registers on a CPU; on a GPU, oneMKL or the shared kernels."""

from dataclasses import replace
from functools import cache
from typing import Any

from crosswire.gpu import families
from crosswire.kernels.products import blocks, dense, sums
from crosswire.kernels.recipe import Recipe, Stage
from crosswire.plugin import Answer, Call, DType, Kernel, Spec, library_kernel
from crosswire.plugin.gemm import Gemm, adding, blas_layouts, folded
from crosswire_sycl.common import recipes, sources
from crosswire_sycl.device import launch

_SMALL_COMPLEX_OPERATIONS = 1 << 20
"""On a processor, the core's kernel in C does this many in the time that dpnp takes to start."""
# For GPUs. These three were chosen by reasoning, and have not been timed on an Intel GPU.
_THINNEST_FOR_BLAS = 5
"""Rows and columns. A thinner product is bound by memory, and the shared kernel streams it."""
_SMALLEST_FOR_BLAS = 1 << 15
"""Multiplications for each matrix, as a BLAS pays for a whole tile however small a matrix is."""
_LEAST_WORK_FOR_BLAS = 1 << 24
"""Operations of the whole call, as dpnp is slow to start."""


def kernel(call: Call) -> Answer:
    gemm, info, is_complex = folded(call), call.device.info, call.inputs[0].dtype.kind == "c"
    if info.drawback or _suits_blas(call, gemm):
        return blas_layouts(call, gemm) or _library(call, gemm)
    if info.kind != "cpu":
        return families.kernel(call)
    plan = (dense.recipe if is_complex else _blocked)(call, gemm)
    return recipes.kernel(call.device, plan, launch.is_brief(call))


def _suits_blas(call: Call, gemm: Gemm) -> bool:
    kind, m, n = call.inputs[0].dtype.kind, gemm.a.lines, gemm.b.lines
    if call.device.info.kind == "cpu":
        return kind == "c" and call.operations > _SMALL_COMPLEX_OPERATIONS
    is_large = m * n * gemm.k >= _SMALLEST_FOR_BLAS and call.operations >= _LEAST_WORK_FOR_BLAS
    return kind not in "iu" and is_large and min(m, n) >= _THINNEST_FOR_BLAS


def _library(call: Call, gemm: Gemm) -> Kernel:
    """dpnp's product of the folded matrices, as it copies what a stride of 0 repeats."""
    backend, (out,), dtype = call.device.runtime, call.outputs, call.inputs[0].dtype
    (m, a_row, a_inner), (n, b_col, b_inner), k, (lengths, steps) = gemm
    xp, working = backend.namespace, backend.working_dtype(dtype)

    def matrices(batch: tuple[int, ...], shape: tuple[int, int], *strides: int) -> Spec:
        distinct = [length if step else 1 for length, step in zip(lengths, batch, strict=True)]
        return Spec(call.device, dtype, (*distinct, *shape), (*batch, *strides))

    def product(a: Any, b: Any) -> Any:
        a, b = a.astype(working, copy=False), b.astype(working, copy=False)
        return xp.matmul(a[0], b[0])[None] if lengths == (1,) else xp.matmul(a, b)

    inputs = matrices(steps[0], (m, k), a_row, a_inner), matrices(steps[1], (k, n), b_inner, b_col)
    outputs = (Spec(call.device, out.dtype, (*lengths, m, n)),)
    return library_kernel(replace(call, inputs=inputs, outputs=outputs), product, "dpnp.matmul")


def _blocked(call: Call, gemm: Gemm) -> Recipe:
    (out,), dtype = call.outputs, call.inputs[0].dtype
    machine = call.device, recipes.vector_bytes(call.device)
    plan = blocks.plan(gemm, dtype, *machine)
    reaches = [x.extent[1] + 1 for x in call.inputs]
    if not (partials := plan.partials(out)):
        return Recipe(plan.name, (_stage(plan, dtype, out.dtype, (0, 1, 2), reaches),))
    first = _stage(plan, dtype, partials.dtype, (0, 1, 3), reaches)
    summing = blocks.plan(adding(plan.parts, out.size), partials.dtype, *machine)
    second = _stage(summing, partials.dtype, out.dtype, (3, 3, 2), [1, partials.size], True)
    return Recipe(plan.name, (first, second), (partials,))


def _stage(
    plan: blocks.Plan,
    dtype: DType,
    out: DType,
    operands: tuple[int, int, int],
    reaches: list[int],
    sums_only: bool = False,
) -> Stage:
    order = -1 if plan.form.swapped else 1
    text, sizes = _source(plan.form, dtype, out, sums_only), plan.table(*reaches[::order])
    return Stage("matmul", text, plan.items, 1, (*operands[:2][::order], operands[2]), (sizes,))


@cache
def _source(form: blocks.Form, dtype: DType, out: DType, sums_only: bool) -> str:
    return sums.code(
        sources.source("matmul/matmul.cl"),
        dtype,
        dtype,
        out,
        **recipes.vector_macros(dtype, out, max(form.lanes, 2)),
        ROWS=form.rows,
        VECTORS=form.vectors,
        DOTS=form.dots,
        LOOPS=form.loops,
        COPIES_A=form.a != "in place",
        COPIES_B=form.b != "in place",
        SWAPPED=form.swapped,
        SINGLE=form.single,
        SUMS_ONLY=sums_only,
        DEPTH=blocks.DEPTH,
        PANELS_BYTES=blocks.PANELS_BYTES,
    )
