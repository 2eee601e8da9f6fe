"""SPIR-V for one device, as the core's `gpu.Language`."""

from functools import cache

from crosswire.gpu import Source
from crosswire.kernels import libm
from crosswire.lang import ir
from crosswire.plugin import DType
from crosswire.plugin.cache import digest
from crosswire_vulkan.spirv import writer
from crosswire_vulkan.spirv.module import Abilities, Module

_ATOMICS = "add", "min", "max", "or", "exchange", "compare_exchange"
_DOTS = "shaderIntegerDotProduct integerDotProduct4x8BitPacked{}Accelerated"
# The optional ops, by the features that they need.
_OPTIONAL = {
    "": [
        "start_copy",
        "await_copies",
        "approximate_reciprocal",
        "maximum.float32",
        "minimum.float32",
    ]
    + [f"approximate_{name}.float32" for name in ("divide", "rsqrt", "exp2")]
    + [f"atomic_{name}.{sign}int32" for name in _ATOMICS for sign in ("", "u")],
    "shaderBufferInt64Atomics": [f"atomic_{n}.{sign}int64" for n in _ATOMICS for sign in ("", "u")],
    "shaderBufferFloat32AtomicAdd": ["atomic_add.float32"],
    "shaderBufferFloat64AtomicAdd": ["atomic_add.float64"],
    _DOTS.format("Signed"): ["dot4"],
    _DOTS.format("MixedSignedness"): ["mixed_dot4"],
}


class Spirv:
    offsets = False

    def __init__(self, abilities: Abilities) -> None:
        self.abilities, self._routine = abilities, cache(self._written)
        optional = [
            op for need, ops in _OPTIONAL.items() if abilities.has(*need.split()) for op in ops
        ]
        if abilities.fragments:
            optional += ["load_pitched_fragment", "pair_float16", "fma_pairs"]
            optional += [f"multiply_{name}_fragments" for name in abilities.fragments]
        self.target = ir.Target(
            abilities.sub_group,
            abilities.has("shaderFloat64"),
            frozenset(optional),
            abilities.fast_float64,
        )
        self.identity = f"{abilities} {_own_code()}"

    def write(self, function: ir.Function, contract: bool) -> Source:
        return writer.Kernel(function, contract, self.abilities, self._routine).source()

    def _written(self, op: str, dtype: DType) -> Module | None:
        native = self.abilities.native
        if "divide.float32" not in native:  # The driver's own division is then the rough one.
            native |= {"approximate_divide.float32", "approximate_reciprocal.float32"}
        if f"{op}.{dtype}" in native or not libm.has(op, dtype):
            return None
        function, result = libm.traced(op, dtype, self.target)
        return writer.routine(f"{op}_{dtype}", function, result, self.abilities, self._routine)


@cache
def _own_code() -> str:
    return digest(__name__.rpartition(".")[0])
