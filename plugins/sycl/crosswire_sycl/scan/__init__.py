"""Running sums and products along one axis."""

from crosswire.kernels import cgen
from crosswire.kernels.launches import in_turn
from crosswire.plugin import Answer, Call, Kernel, Spec, dtypes
from crosswire.plugin.layout import fold
from crosswire_sycl.common import teams
from crosswire_sycl.device.compile import Defines, function, refusal, source
from crosswire_sycl.device.launch import is_brief, launcher


def kernel(call: Call) -> Answer:
    (x,), (out,), axis, device = call.inputs, call.outputs, call.params["axis"], call.device
    if refused := refusal(device):
        return refused
    strides = x.strides, out.strides
    across = fold(x.shape, strides, [a for a in range(x.ndim) if a != axis])
    plan = teams.plan(device, across, fold(x.shape, strides, [axis]), teams.Demands())
    fold_by, wide = call.op.name.removeprefix("cumulative_"), dtypes.widened(out.dtype)
    defines: Defines = {
        "Element": "volatile " * (0 in plan.singly) + cgen.storage(x.dtype),
        "Result": "volatile " * (1 in plan.singly) + cgen.storage(out.dtype),
        "Value": cgen.ctype(wide),
        "VALUE(x)": cgen.cast(x.dtype, wide, cgen.load(x.dtype, "x")),
        "RESULT": cgen.store(out.dtype, "value"),
        "COMBINE": cgen.combine(fold_by, wide, "a", "b"),
        "IDENTITY": cgen.identity(fold_by, wide),
        "ADDS": fold_by == "sum" and wide.kind in "iuf",
    }
    built = function(
        device, source("scan/scan.cl"), "scan", contract=False, **defines, **plan.defines
    )
    stages = [
        launcher(built, plan.teams, plan.lanes, 3, stores, plan.constant, brief=is_brief(call))
        for stores in ((0, 1) if plan.parts > 1 else (1,))
    ]
    totals = Spec(device, wide, (across.size * plan.parts if plan.parts > 1 else 1,))
    name = "scan in parts" if plan.parts > 1 else "scan"
    return Kernel(in_turn(stages), name, capturable=True, scratch=(totals,))
