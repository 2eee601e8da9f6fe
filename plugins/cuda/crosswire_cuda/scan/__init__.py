"""Running sums and products along one axis."""

from crosswire.kernels import cgen, folds
from crosswire.kernels.launches import Run, in_turn
from crosswire.plugin import Answer, Call, Kernel, Spec, dtypes
from crosswire.plugin.layout import ceil_div, fold, next_power_of_two
from crosswire_cuda.common.loops import WARP, index_dtype, packed, resident_threads
from crosswire_cuda.device.compile import function, source
from crosswire_cuda.device.launch import launcher

BLOCK = 256
PACK = 4
BYTES_IN_FLIGHT = 64
"""For each thread."""
FEWEST_PARTS = 4
"""Fewer do not make up for reading the input twice."""


def kernel(call: Call) -> Answer:
    (x,), (out,), axis, device = call.inputs, call.outputs, call.params["axis"], call.device
    strides = x.strides, out.strides
    across = fold(x.shape, strides, [a for a in range(x.ndim) if a != axis])
    along = fold(x.shape, strides, [axis])
    rows, length, index = across.size, along.size, index_dtype(call)
    threads = resident_threads(device) // 2

    step = 1 if out.strides[axis] == 1 else min(next_power_of_two(across.shape[-1]), WARP)
    pack = PACK if out.dtype.itemsize < 8 else PACK // 2
    packs = next_power_of_two(ceil_div(length, pack))
    # A warp scans without barriers, so a row gets more only where that fills the card.
    fewest = WARP // step
    group = min(packs, BLOCK // step, max(fewest, next_power_of_two(ceil_div(threads, rows))))
    step = BLOCK // group if step > 1 else 1
    batch = max(1, min(packs // group, BYTES_IN_FLIGHT // (pack * max(x.dtype.itemsize, 4))))
    tiles, piece = ceil_div(rows, BLOCK // group), group * batch * pack
    parts = min(threads // BLOCK // tiles, ceil_div(length, piece))
    part_length = ceil_div(length, piece * (parts if parts >= FEWEST_PARTS else 1)) * piece
    parts = ceil_div(length, part_length)

    wide = out.dtype if out.dtype.kind in "biu" else dtypes.promote(out.dtype, dtypes.float64)
    total = folds.fold(call.op.name.removeprefix("cumulative_"), wide)
    defines: dict[str, str | int] = {
        "T": cgen.storage(x.dtype),
        "R": cgen.storage(out.dtype),
        "INDEX": cgen.ctype(index),
        "Value": total.ctype,
        "VALUE(x)": total.term(cgen.cast(x.dtype, wide, cgen.load(x.dtype, "x"))),
        "RESULT": cgen.store(out.dtype, cgen.cast(wide, out.dtype, total.value("value"))),
        "COMBINE": total.combine("a", "b"),
        "NORMAL(a)": total.normal("(a)"),
        # Adding a negative zero changes nothing, not even another.
        "IDENTITY": total.identity if total.name == "prod" else cgen.literal(wide, -0j),
        "DEPTH": len(across.shape),
        "UNIT_IN": along.strides[0] == (1,),
        "UNIT_OUT": along.strides[1] == (1,),
        "BLOCK": BLOCK,
        "GROUP": group,
        "STEP": step,
        "PACK": pack,
        "BATCH": batch,
        "CUT": parts > 1,
    }
    constants = *map(index.type, (rows, part_length)), packed(across, index), packed(along, index)

    def stage(totals: bool) -> Run:
        code = function(
            device,
            total.definitions + source("scan/scan.cu"),
            "scan",
            contract=True,
            follows=True,
            TOTALS=totals,
            **defines,
        )
        return launcher(code, (tiles, parts), BLOCK, 2 + (parts > 1), *constants)

    if parts == 1:
        return Kernel(stage(False), "scan", capturable=True)
    run = in_turn([stage(True), stage(False)])
    totals = Spec(device, dtypes.uint8, (rows * parts * total.nbytes,))
    return Kernel(run, "scan in parts", capturable=True, scratch=(totals,))
