"""The operands of a product that may have an epilogue, and the stage that applies that."""

from crosswire.plugin import Call, Kernel
from crosswire.plugin.neighbours import neighbours_of
from crosswire_cpu.device import launch
from crosswire_cpu.device.launch import Operand, Stage
from crosswire_cpu.fused import elementwise


def operands(call: Call) -> tuple[list[Operand], Stage | None]:
    """The product's inputs and its output, and the epilogue's stage, which works in place."""
    around, count = neighbours_of(call), len(call.inputs)
    specs = (*call.inputs, *around.inputs, around.out)
    *inputs, out = [Operand(number, spec.dtype) for number, spec in enumerate(specs)]
    if around.epilogue is None:
        return [*inputs, out], None
    loops = around.loops
    loops = loops._replace(strides=(loops.strides[-1], *loops.strides))
    stage = elementwise.in_order(around.epilogue, [out, *inputs[count:], out], loops)
    return [*inputs[:count], out], stage


def kernel(name: str, call: Call, stage: Stage) -> Kernel:
    count = len(call.inputs) + len(neighbours_of(call).inputs) + 1
    return Kernel(launch.runner([stage], count), name, capturable=True)
