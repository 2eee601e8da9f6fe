"""Running sums and products along one axis. Each is a loop program."""

from crosswire.gpu.common.loop_programs import loop_call, plain
from crosswire.gpu.scan.pieces import kernel as of_loops
from crosswire.plugin import Call, Kernel


def kernel(call: Call) -> Kernel:
    (x,), (out,) = call.inputs, call.outputs
    program = plain(call.op.name.removeprefix("cumulative_"), x.dtype, out.dtype)
    return of_loops(loop_call(call, program, x.shape, (call.params["axis"],)))
