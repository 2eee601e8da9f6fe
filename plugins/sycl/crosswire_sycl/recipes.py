"""Builds and launches the core's recipes for products."""

from crosswire.plugin import Device, Kernel
from crosswire.plugin.products.recipe import Recipe
from crosswire_sycl import compile, launch


def kernel(device: Device, recipe: Recipe) -> Kernel:
    """The recipe as a kernel. Packs are read as OpenCL's vectors are, from any element."""
    return Kernel(
        recipe.runner(
            lambda stage: launch.launcher(
                compile.function(
                    device,
                    "#define RESTRICT restrict\n" + stage.code,
                    stage.name,
                    PACKS_ALIGNED=False,
                ),
                stage.groups,
                stage.group,
                len(stage.operands),
                *stage.constants,
            )
        ),
        recipe.name,
        capturable=True,
        scratch=recipe.scratch,
    )
