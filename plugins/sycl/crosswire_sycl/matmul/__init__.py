"""Matrix products: blocks in vector registers on a CPU; on a GPU, oneMKL or the shared kernels."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

from crosswire.gpu import families
from crosswire.kernels import blocks
from crosswire.kernels.launches import Run
from crosswire.plugin import Answer, Call, Device, DType, Handle, Kernel, Spec, library_kernel
from crosswire.plugin.gemm import Gemm, adding, blas_layouts, folded
from crosswire_sycl.common import products, sources
from crosswire_sycl.device import launch
from crosswire_sycl.device.compile import Function

_SMALL_COMPLEX_OPERATIONS = 1 << 20
"""On a processor, the shared kernel does this many in the time that dpnp takes to start."""
_BRIEF_COMPLEX_OPERATIONS = 1 << 15
"""And this many in less time than it takes to hand them to other threads."""
# For GPUs. These three were chosen by reasoning, and have not been timed on an Intel GPU.
_THINNEST_FOR_BLAS = 5
"""Rows and columns. A thinner product is bound by memory, and the shared kernel streams it."""
_SMALLEST_FOR_BLAS = 1 << 15
"""Multiplications for each matrix, as a BLAS pays for a whole tile however small a matrix is."""
_LEAST_WORK_FOR_BLAS = 1 << 24
"""Operations of the whole call, as dpnp is slow to start."""


def kernel(call: Call) -> Answer:
    gemm, info, is_complex = folded(call), call.device.info, call.inputs[0].dtype.kind == "c"
    if info.drawback or suits_blas(call, gemm):
        return blas_layouts(call, gemm) or _library(call, gemm)
    if info.kind == "cpu" and not is_complex:
        return _blocked(call, gemm)
    shared = families.kernel(call)
    is_tiny = info.kind == "cpu" and call.operations <= _BRIEF_COMPLEX_OPERATIONS
    return launch.briefly(call.device, shared) if is_tiny and isinstance(shared, Kernel) else shared


def suits_blas(call: Call, gemm: Gemm) -> bool:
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


def _blocked(call: Call, gemm: Gemm) -> Kernel:
    (out,), dtype = call.outputs, call.inputs[0].dtype
    machine = call.device, products.vector_bytes(call.device)
    plan = blocks.plan(gemm, dtype, *machine)
    reaches = [x.extent[1] + 1 for x in call.inputs]
    if not (partials := plan.partials(out)):
        return Kernel(_launcher(call, plan, dtype, out.dtype, reaches), plan.name, capturable=True)
    multiply = _launcher(call, plan, dtype, partials.dtype, reaches)
    summing = blocks.plan(adding(plan.parts, out.size), partials.dtype, *machine)
    add = _launcher(call, summing, partials.dtype, out.dtype, [1, partials.size], sums_only=True)

    def run(a: Handle, b: Handle, out: Handle, parts: Handle) -> None:
        multiply(a, b, parts)
        add(parts, parts, out)

    return Kernel(run, plan.name, capturable=True, scratch=(partials,))


def _launcher(
    call: Call,
    plan: blocks.Plan,
    dtype: DType,
    out: DType,
    reaches: list[int],
    sums_only: bool = False,
) -> Run:
    built = _function(call.device, plan.form, dtype, out, sums_only)
    sizes = plan.table(*reaches[:: -1 if plan.form.swapped else 1])
    run = launch.launcher(built, plan.items, 1, 3, sizes, brief=launch.is_brief(call))
    return (lambda a, b, c: run(b, a, c)) if plan.form.swapped else run


@lru_cache(maxsize=1024)
def _function(
    device: Device, form: blocks.Form, dtype: DType, out: DType, sums_only: bool
) -> Function:
    return sources.function(
        device,
        sources.source("matmul/matmul.cl"),
        "matmul",
        contract=True,
        **products.defines(dtype, dtype, out, max(form.lanes, 2)),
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
