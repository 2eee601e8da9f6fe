"""A call as a list of launches, which a backend has only to compile and enqueue."""

from collections.abc import Callable
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from crosswire.plugin.backend import HostArray
from crosswire.plugin.call import Handle
from crosswire.plugin.device import Device
from crosswire.plugin.spec import Spec

PACK_BYTES = 16
"""The widest access of one work-item."""


class Stage(NamedTuple):
    """One launch of ``groups`` work-groups of ``group`` items.

    ``code`` follows the backend's dialect and `cgen.PRELUDE`. The backend defines ``PACKS_ALIGNED``
    as 1 if every operand starts on a multiple of `PACK_BYTES`, else as 0.
    """

    name: str
    code: str
    groups: int
    group: int
    operands: tuple[int, ...]
    """Positions among the call's inputs, outputs and scratch. They are passed as pointers."""
    constants: tuple[int | np.int32 | HostArray, ...]
    """Passed after the operands. An ``int`` arrives as ``i64``, and an array as a struct."""
    follows: bool = False
    """It starts with ``FOLLOW``, so it may be launched early if that waits for the work before."""
    local_bytes: int = 0
    """Local memory sized at the launch: dynamic shared memory, or a last parameter in OpenCL."""


class Recipe(NamedTuple):
    """The stages of one call, in order, and their workspace."""

    name: str
    stages: tuple[Stage, ...]
    scratch: tuple[Spec, ...] = ()
    packed: bool = True
    """``PACKS_ALIGNED`` makes a difference to its kernels."""

    def runner(self, launcher: Callable[[Stage], Callable[..., None]]) -> Callable[..., None]:
        """The ``run`` of a `Kernel`, given what makes the function that enqueues a stage."""
        if len(self.stages) == 1 and self.stages[0].operands[0] == 0:
            return launcher(self.stages[0])
        launches = [(launcher(stage), itemgetter(*stage.operands)) for stage in self.stages]

        def run(*handles: Handle) -> None:
            for enqueue, operands in launches:
                enqueue(*operands(handles))

        return run


def group_size(device: Device) -> int:
    """The work-items in each group: a power of two."""
    return min(256, 1 << device.info.work_group_size.bit_length() - 1)
