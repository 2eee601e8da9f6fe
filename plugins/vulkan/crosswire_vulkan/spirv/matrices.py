"""The fragments of `crosswire.lang.fragments`, as cooperative matrices.

Vulkan does not say which elements of a matrix a work-item holds, and the kernels rely on NVIDIA's
places. So a device gets fragments only if `probes` finds that products come out right.
"""

from crosswire.lang.fragments import SIDE
from crosswire_vulkan.spirv.accesses import Accesses, Place
from crosswire_vulkan.spirv.module import SUB_GROUP, U32, Code

_LEFT, _RIGHT, _SUMS = range(3)
_HALF = SIDE // 2
"""A right operand is two matrices of so many columns."""


def load(
    code: Code, accesses: Accesses, place: Place, pitch: int, right: bool, transposed: bool
) -> list[str]:
    """The four words of an operand."""
    unit, use = accesses.widest(place), _RIGHT if right else _LEFT
    # The lines of a right operand are its columns.
    how = code.constant(int(right != transposed)), code.constant(2 * pitch // unit)
    parts = []
    for line in (0, _HALF) if right else (0,):
        own = place._replace(skip=place.skip + 2 * line * (1 if transposed else pitch))
        pointer = accesses.pointer(own, unit)
        matrix = code.emit(
            "CooperativeMatrixLoadKHR", _type(code, use), pointer, *how, "NonPrivatePointer"
        )
        halves = code.parts("%f16", matrix, 4 if right else 8)
        pairs = [
            code.emit("CompositeConstruct", "%f16x2", *halves[k : k + 2])
            for k in range(0, len(halves), 2)
        ]
        parts.append([code.emit("Bitcast", U32, pair) for pair in pairs])
    return [word for words in zip(*parts, strict=True) for word in words]


def multiply(code: Code, *args: str) -> list[str]:
    """Four sums, from the four words of a left operand, two of a right one, and four sums."""
    halves = [
        x for word in args[:6] for x in code.parts("%f16", code.emit("Bitcast", "%f16x2", word), 2)
    ]
    matrices = []
    for use, elements in (_LEFT, halves[:8]), (_RIGHT, halves[8:]), (_SUMS, args[6:]):
        kind = _type(code, use)
        matrix = code.module.declare(f"{kind}_zeros", f"OpConstantNull {kind}")
        for k, element in enumerate(elements):
            matrix = code.emit("CompositeInsert", kind, element, matrix, k)
        matrices.append(matrix)
    return code.parts("%f32", code.emit("CooperativeMatrixMulAddKHR", kind, *matrices), 4)


def _type(code: Code, use: int) -> str:
    code.module.require("CooperativeMatrixKHR", "SPV_KHR_cooperative_matrix")
    shape = map(code.constant, (SUB_GROUP, SIDE, SIDE if use == _LEFT else _HALF, use))
    definition = (
        f"OpTypeCooperativeMatrixKHR {'%f32' if use == _SUMS else '%f16'} {' '.join(shape)}"
    )
    return code.module.declare(f"%{('left', 'right', 'sums')[use]}_matrix", definition)
