"""Running sums and products along one axis, on the CPU device."""

from crosswire.kernels.launches import in_turn
from crosswire.plugin import Answer, Call, Kernel, Spec, dtypes
from crosswire.plugin.layout import fold
from crosswire_sycl.common import cgen, folds, teams
from crosswire_sycl.common.sources import Defines, function, source
from crosswire_sycl.device.launch import is_brief, launcher


def kernel(call: Call) -> Answer:
    (x,), (out,), axis, device = call.inputs, call.outputs, call.params["axis"], call.device
    strides = x.strides, out.strides
    across = fold(x.shape, strides, [a for a in range(x.ndim) if a != axis])
    total = folds.fold(call.op.name.removeprefix("cumulative_"), out.dtype)
    plan = teams.plan(device, across, fold(x.shape, strides, [axis]), teams.Demands())
    plain = folds.Fold(total.name, total.dtype)
    defines: Defines = {
        "Element": "volatile " * (0 in plan.singly) + cgen.storage(x.dtype),
        "Result": "volatile " * (1 in plan.singly) + cgen.storage(out.dtype),
        "Plain": plain.ctype,
        "READ(x)": cgen.cast(x.dtype, total.dtype, cgen.load(x.dtype, "x")),
        "RESULT": cgen.store(out.dtype, "value"),
        "PLAIN_IDENTITY": plain.identity,
        "COMBINE_PLAIN": plain.combine("a", "b"),
        "Value": total.ctype,
        "IDENTITY": total.identity,
        "COMBINE": total.combine("a", "b"),
        "NORMAL(a)": total.normal("(a)"),
        "ADDS": total.name == "sum" and total.dtype.kind in "iuf",
    }
    if isinstance(total, folds.Product):
        real = cgen.ctype(dtypes.real_of(total.dtype))
        defines |= {"Real": real, "OF_REAL(f)": f"f##_{real}", "OF_PLAIN(f)": f"f##_{plain.ctype}"}
    code = total.definitions + source("scan/scan.cl")
    built = function(device, code, "scan", contract=False, **defines, **plan.defines)
    stages = [
        launcher(built, plan.teams, plan.lanes, 3, stores, plan.constant, brief=is_brief(call))
        for stores in ((0, 1) if plan.parts > 1 else (1,))
    ]
    count = across.size * plan.parts if plan.parts > 1 else 1
    totals = Spec(device, dtypes.uint8, (count * total.nbytes,))
    name = "scan in parts" if plan.parts > 1 else "scan"
    return Kernel(in_turn(stages), name, capturable=True, scratch=(totals,))
