"""Records many kernels as one plan, which runs without returning to Python between them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from crosswire.plugin.abilities import Launch
from crosswire_cpu.device.launch import Argument, Operand, Stage, runner
from crosswire_cpu.device.memory import address


def record(launches: Sequence[Launch]) -> Callable[[], None]:
    stages = []
    for kernel, handles in launches:
        for stage in _stages_of(kernel):
            args = [_bound(a, handles[a.number]) if type(a) is Operand else a for a in stage.args]
            stages.append(replace(stage, args=args))
    return runner(stages, 0)


def _stages_of(kernel: Any) -> Sequence[Stage]:
    # A small call runs in NumPy, and has a native twin that is compiled only to be recorded.
    twin = getattr(kernel.run, "native", None)
    return (twin() if twin else kernel).run.__self__.stages


def _bound(operand: Operand, handle: Any) -> Argument:
    if isinstance(handle, np.ndarray):
        return address(handle) + operand.offset
    return np.frombuffer(handle.tobytes(), np.uint8)[operand.offset :]
