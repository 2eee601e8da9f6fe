"""Products with sparse matrices on the CPU device, with a tile for each work-item."""

import math

from crosswire.gpu import families
from crosswire.kernels.products import sparse
from crosswire.kernels.recipe import Recipe, Stage
from crosswire.kernels.text import as_macros
from crosswire.plugin import Answer, Call, csr, dtypes
from crosswire_sycl.common import recipes, sources

_BRIEF_STEPS = 110_000
"""Up to so many entries' worth of work a launch, a CPU is quickest in the calling thread."""
_STEPS_PER_OUTPUT = 4
_SHORT_ROW = 4
_BYTES_FOR_SHORT_ROWS = 32
"""A wider load of a row's terms always straddles two cache lines."""
_INTEGERS = {dtypes.uint16: "ushort", dtypes.int32: "int", dtypes.int64: "long"}


def kernel(call: Call) -> Answer:
    device, name = call.device, call.op.name
    if name == "csr_columns":
        return recipes.kernel(device, _columns(call))
    if name != "csr_matmul":  # The shared kernel for a diagonal is as fast here.
        return families.kernel(call)
    if conversion := csr.conversion(call):
        return conversion
    steps = call.operations // 2 + _STEPS_PER_OUTPUT * call.outputs[0].size
    brief = steps <= _BRIEF_STEPS * (1 + call.params["layout"].split)
    return recipes.kernel(device, _by_rows(call, brief), brief)


def _columns(call: Call) -> Recipe:
    counted, bounds = call.outputs
    index, column = _INTEGERS[bounds.dtype], _INTEGERS[counted.dtype]
    macros = {
        "I": index,
        "INDICES": f"{index}16",
        "COLUMN": column,
        "TO_COLUMNS": f"convert_{column}16",
    }
    text = as_macros(macros.items()) + sources.source("sparse/columns.cl")
    stage = Stage("csr_columns", text, bounds.shape[0], 1, (0, 1, 2, 3), ())
    return Recipe(stage.name, (stage,))


def _by_rows(call: Call, alone: bool) -> Recipe:
    """With ``alone``, one work-item does all the tiles, which saves the launch for the carries."""
    layout: csr.Layout = call.params["layout"]
    (out,) = call.outputs
    real, width = dtypes.real_of(out.dtype), math.prod(out.shape[1:])
    vector_bytes = recipes.vector_bytes(call.device)
    if width == 1 and call.inputs[0].size <= _SHORT_ROW * layout.rows:
        vector_bytes = min(vector_bytes, _BYTES_FOR_SHORT_ROWS)
    parts, lanes, vectors = sparse.bands(out, vector_bytes)
    text = sparse.source(
        call,
        sources.source("sparse/sparse.cl"),
        **recipes.vector_macros(real, real, lanes),
        PARTS=parts,
        VECTORS=vectors,
        COMPLEX_DATA=call.inputs[0].dtype.kind == "c",
        ALONE=alone and layout.split,
    )
    constants = layout.indptr_start, width, layout.cols
    if alone and layout.split:
        stage = Stage("csr_rows", text, 1, 1, (0, 1, 2, 3, 4), constants)
        return Recipe(stage.name, (stage,))
    operands = tuple(range(5 + layout.split))
    return sparse.finished(call, Stage("csr_rows", text, layout.tiles, 1, operands, constants))
