"""Builds and launches the core's recipes."""

from collections.abc import Callable

from crosswire.kernels import cgen
from crosswire.kernels.products.sums import accumulator
from crosswire.kernels.recipe import Recipe, Stage
from crosswire.plugin import Device, DType, Kernel, dtypes
from crosswire_sycl.common import sources
from crosswire_sycl.device import launch

_NAMES = {
    dtypes.uint32: "uint",
    dtypes.uint64: "ulong",
    dtypes.float32: "float",
    dtypes.float64: "double",
}


def kernel(device: Device, recipe: Recipe, brief: bool = False) -> Kernel:
    """The recipe as a kernel. Packs may start at any element, as OpenCL's ``vload`` may."""

    def launcher(stage: Stage) -> Callable[..., None]:
        function = sources.function(device, stage.code, stage.name, FOLLOW="", PACKS_ALIGNED=False)
        return launch.launcher(
            function, stage.groups, stage.group, len(stage.operands), *stage.constants, brief=brief
        )

    return Kernel(recipe.runner(launcher), recipe.name, capturable=True, scratch=recipe.scratch)


def vector_bytes(device: Device) -> int:
    """The size of a processor's registers. Its sub-group is as many floats as one holds."""
    return 4 * min(max(device.info.sub_group_size, 4), 16)


def vector_macros(stored: DType, result: DType, lanes: int) -> dict[str, str | int]:
    """What ``recipes.cl`` needs, for real elements."""
    name, loaded = _NAMES[accumulator(stored)], f"vload{lanes}(0, p)"
    pick = "ulong" if stored.itemsize == 8 else "uint"
    widened = {
        dtypes.float16: f"vload_half{lanes}(0, (const half *)(p))",
        dtypes.bfloat16: f"as_float{lanes}(convert_uint{lanes}({loaded}) << 16)",
    }
    return {
        "V": f"{name}{lanes}",
        "PICK": pick,
        "PICKS": f"{pick}{lanes}",
        "LANES": lanes,
        "VLOAD": f"vload{lanes}",
        "VSTORE": f"vstore{lanes}",
        "STORED": cgen.storage(stored),
        "RESULT": cgen.storage(result),
        "WIDENED(p)": widened.get(stored, f"convert_{name}{lanes}({loaded})"),
        "NARROWED(x)": cgen.store(result, "(x)"),
    }
