"""Sums of rows by segment."""

from crosswire.plugin import Answer, Call, Handle, Kernel, Spec, dtypes
from crosswire.plugin.journal import reporting
from crosswire.plugin.layout import Loops, ceil_div
from crosswire_sycl.common import cgen, teams
from crosswire_sycl.common.sources import function, source
from crosswire_sycl.device.launch import is_brief, launcher
from crosswire_sycl.device.opencl import LANES

GROUP = 256
ROWS_PER_ENTRY = 8
"""Of a part, for each row of its table, so that the tables stay smaller than the input."""


def kernel(call: Call) -> Answer:
    (x, ids), (out,), device = call.inputs, call.outputs, call.device
    (length, width), count = x.shape, out.shape[0]
    wide = out.dtype if out.dtype.kind in "biu" else dtypes.promote(out.dtype, dtypes.float64)
    columns = Loops((width,), ((x.strides[1],), (0,)))
    rows = Loops((length,), ((x.strides[0],), ids.strides))
    lanes = 1 if width < LANES // 4 or x.strides[1] != 1 else LANES
    parts = max(1, length // (count * ROWS_PER_ENTRY))
    demands = teams.Demands(steps=length, parts=parts, strip=ceil_div(width, lanes))
    plan = teams.plan(device, columns, rows, demands, teams.Way(True, lanes))
    defines = plan.defines | {
        "Element": cgen.storage(x.dtype),
        "Index": cgen.ctype(ids.dtype),
        "Result": cgen.storage(out.dtype),
        "Value": cgen.ctype(wide),
        "VALUE(x)": cgen.cast(x.dtype, wide, cgen.load(x.dtype, "x")),
        "RESULT": cgen.store(out.dtype, cgen.cast(wide, out.dtype, "value")),
        "COMBINE": cgen.combine("sum", wide, "a", "b"),
        "ZERO": cgen.identity("sum", wide),
    }
    first, second = (
        function(device, source("index/segments.cl"), name, contract=True, **defines)
        for name in ("add_rows", "add_tables")
    )
    brief, group = is_brief(call), min(GROUP, device.info.work_group_size)
    add_rows = reporting(launcher(first, plan.teams, lanes, 4, count, plan.constant, brief=brief))
    add_tables = launcher(
        second, ceil_div(out.size, group), group, 2, out.size, plan.parts, brief=brief
    )

    def run(x: Handle, ids: Handle, out: Handle, tables: Handle) -> None:
        add_rows(x, ids, tables)
        add_tables(tables, out)

    tables = Spec(device, wide, (plan.parts * out.size,))
    return Kernel(run, "segment sum", capturable=True, scratch=(tables,))
