"""Compiles and launches the core's recipes."""

from collections.abc import Callable
from functools import cache, partial

from crosswire.kernels.recipe import PACK_BYTES, Recipe, Stage
from crosswire.plugin import Device, Handle, Kernel
from crosswire_cuda.device import compile, launch


def kernel(device: Device, recipe: Recipe) -> Kernel:
    """The recipe as a kernel. Views that are not aligned get a variant, compiled at first need."""

    def launcher(aligned: bool, stage: Stage) -> Callable[..., None]:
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

    usual = recipe.runner(partial(launcher, True))
    unaligned = cache(partial(recipe.runner, partial(launcher, False)))

    def run(*handles: Handle) -> None:
        bits = 0
        for handle in handles:
            bits |= handle.ptr
        (unaligned() if bits % PACK_BYTES else usual)(*handles)

    return Kernel(
        run if recipe.packed else usual, recipe.name, capturable=True, scratch=recipe.scratch
    )
