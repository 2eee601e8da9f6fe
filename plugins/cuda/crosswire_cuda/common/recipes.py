"""Compiles and launches the core's recipes."""

from functools import partial

from crosswire.kernels.launches import Run
from crosswire.kernels.recipe import PACK_BYTES, Recipe, Stage
from crosswire.plugin import Device, Handle, Kernel
from crosswire_cuda.device import compile, launch


def kernel(device: Device, recipe: Recipe) -> Kernel:
    """The recipe as a kernel. Views that are not aligned get a variant, compiled at first need."""
    usual = recipe.runner(partial(_launcher, device, True))
    if not recipe.packed:
        return Kernel(usual, recipe.name, capturable=True, scratch=recipe.scratch)
    unaligned = None

    def run(*handles: Handle) -> None:
        nonlocal unaligned
        bits = 0
        for handle in handles:
            bits |= handle.ptr
        if bits % PACK_BYTES == 0:
            return usual(*handles)
        unaligned = unaligned or recipe.runner(partial(_launcher, device, False))
        return unaligned(*handles)

    return Kernel(run, recipe.name, capturable=True, scratch=recipe.scratch)


def _launcher(device: Device, aligned: bool, stage: Stage) -> Run:
    function = compile.function(
        device,
        stage.code,
        stage.name,
        follows=stage.follows,
        FOLLOW="follow()",
        PACKS_ALIGNED=aligned,
    )
    count = len(stage.operands)
    return launch.launcher(
        function, stage.groups, stage.group, count, *stage.constants, shared=stage.local_bytes
    )
