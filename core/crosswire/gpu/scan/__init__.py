"""Running sums and products along one axis. Each is a map-reduce."""

from crosswire.gpu.common.map_reduce import map_reduce_call, plain
from crosswire.gpu.scan.pieces import kernel as of_loops
from crosswire.plugin import Call, Kernel


def kernel(call: Call) -> Kernel:
    (x,), (out,) = call.inputs, call.outputs
    program = plain(call.op.name.removeprefix("cumulative_"), x.dtype, out.dtype)
    return of_loops(map_reduce_call(call, program, x.shape, (call.params["axis"],)))
