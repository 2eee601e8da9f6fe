"""Reductions. Each is a map-reduce, and one kernel streams them all."""

from crosswire.gpu.common import map_reduce
from crosswire.gpu.common.map_reduce import MapReduceCall, map_reduce_call
from crosswire.gpu.common.vectors import SECTOR_BYTES
from crosswire.gpu.reduce import streaming
from crosswire.gpu.reduce.resizing import resizer
from crosswire.plugin import Call, Kernel, Spec
from crosswire.plugin.layout import fold

WORTH_TRANSPOSING = 1 << 19
"""The results from which a transposing copy takes less time on an H200 than a sector for each."""


def kernel(call: Call) -> Kernel:
    (x,), (out,), axes = call.inputs, call.outputs, call.params["axis"]
    program = map_reduce.plain(call.op.name, x.dtype, out.dtype)
    work = map_reduce_call(call, program, x.shape, axes)
    found = of_loops(work)
    found.resize = resizer(work) if len(axes) == x.ndim else None
    return found


def of_row_totals(call: Call) -> Kernel | None:
    """The kernel for a call's `Program`, if one pass gives all its outputs, once for each row."""
    program, axis = call.program, call.params["axis"]
    assert program is not None
    if len(program.passes) != 1 or any(out.shape[axis] != 1 for out in call.outputs):
        return None
    return of_loops(map_reduce_call(call, map_reduce.of_one_pass(program), call.shape, (axis,)))


def of_loops(work: MapReduceCall) -> Kernel:
    """The kernel for any map-reduce that reduces."""
    shape, strides = work.kept
    count, end = len(work.program.prologue.inputs), len(work.specs)
    if strides[count][-1] * work.specs[count].itemsize < SECTOR_BYTES:
        return streaming.kernel(work)
    if work.kept.size < WORTH_TRANSPOSING:
        return streaming.kernel(work)
    # Many results that lie across the input's memory are stored in its order, and then copied.
    from crosswire.gpu.fused.elementwise import copier  # That family imports this one.

    staged = tuple([Spec(work.device, out.dtype, shape) for out in work.specs[count:]])
    copies = [
        copier(spec, Spec(work.device, spec.dtype, shape, own)).run
        for spec, own in zip(staged, strides[count:end], strict=True)
    ]
    kept = fold(shape, [*strides[:count], *[spec.strides for spec in staged], *strides[end:]])
    inner = streaming.kernel(work._replace(kept=kept))

    def run(*handles: object) -> None:
        inner.run(*handles[:count], *handles[end:])
        for k, copy in enumerate(copies):
            copy(handles[end + k], handles[count + k])

    name = f"{inner.name}, transposed"
    return Kernel(run, name, capturable=True, scratch=(*staged, *inner.scratch))
