"""Products with sparse matrices on the CPU device, with a tile for each work-item."""

import math

from crosswire.gpu import families
from crosswire.kernels.blocks import bands
from crosswire.plugin import Answer, Call, Handle, Kernel, Spec, csr, dtypes
from crosswire_sycl.common import cgen, products
from crosswire_sycl.common.sources import Defines, function, source
from crosswire_sycl.device.launch import launcher

_BRIEF_STEPS = 110_000
"""Up to so many entries' worth of work a launch, a CPU is quickest in the calling thread."""
_STEPS_PER_OUTPUT = 4
_SHORT_ROW = 4
_BYTES_FOR_SHORT_ROWS = 32
"""A wider load of a row's terms always straddles two cache lines."""
_INTEGERS = {dtypes.uint16: "ushort", dtypes.int32: "int", dtypes.int64: "long"}


def kernel(call: Call) -> Answer:
    name = call.op.name
    if name == "csr_columns":
        return _columns(call)
    if name != "csr_matmul":  # The shared kernel for a diagonal is as fast here.
        return families.kernel(call)
    if conversion := csr.conversion(call):
        return conversion
    steps = call.operations // 2 + _STEPS_PER_OUTPUT * call.outputs[0].size
    brief = steps <= _BRIEF_STEPS * (1 + call.params["layout"].split)
    return _by_rows(call, brief)


def _columns(call: Call) -> Kernel:
    counted, bounds = call.outputs
    index, column = _INTEGERS[bounds.dtype], _INTEGERS[counted.dtype]
    defines = {
        "I": index,
        "INDICES": f"{index}16",
        "COLUMN": column,
        "TO_COLUMNS": f"convert_{column}16",
    }
    code = source("sparse/columns.cl")
    built = function(call.device, code, "csr_columns", contract=True, **defines)
    return Kernel(launcher(built, bounds.shape[0], 1, 4), "csr_columns", capturable=True)


def _by_rows(call: Call, brief: bool) -> Kernel:
    """In a ``brief`` call, one work-item does all the tiles, which saves the carries' launch."""
    layout: csr.Layout = call.params["layout"]
    (data, columns, structure, _), (out,), device = call.inputs, call.outputs, call.device
    width, alone = math.prod(out.shape[1:]), brief and layout.split
    vector_bytes = products.vector_bytes(device)
    if width == 1 and data.size <= _SHORT_ROW * layout.rows:
        vector_bytes = min(vector_bytes, _BYTES_FOR_SHORT_ROWS)
    parts, lanes, vectors = bands(out, vector_bytes)
    defines: Defines = {
        **products.defines(data.dtype, out.dtype, out.dtype, lanes),
        **{key: getattr(csr, key) for key in ("TILE", "RECORD", "ROW", "ENTRY", "BASE", "CARRIES")},
        "COLUMN": cgen.ctype(columns.dtype),
        "I": cgen.ctype(structure.dtype),
        "SPLIT": layout.split,
        "PARTS": parts,
        "VECTORS": vectors,
        "COMPLEX_DATA": data.dtype.kind == "c",
        "ALONE": alone,
    }
    built = function(device, source("sparse/sparse.cl"), "csr_rows", contract=True, **defines)
    items, carried = 1 if alone else layout.tiles, layout.split and not alone
    sizes = layout.indptr_start, width, layout.cols
    multiply = launcher(built, items, 1, 5 + carried, *sizes, brief=brief)
    if not carried:
        return Kernel(multiply, "csr_rows", capturable=True)
    built = function(device, source("sparse/carries.cl"), "csr_carries", contract=True, **defines)
    finish = launcher(built, layout.tiles * width, 1, 3, width)

    def run(*handles: Handle) -> None:
        multiply(*handles)
        finish(handles[2], *handles[-2:])

    carries = Spec(device, out.dtype, (layout.tiles, width))
    return Kernel(run, "csr_rows", capturable=True, scratch=(carries,))
