"""The fragments of `crosswire.lang.fragments`, as cooperative matrices of 16 by 16.

Vulkan does not say which elements of a matrix a work-item holds, nor in what order. The kernels
rely on NVIDIA's places, and NVIDIA's drivers differ in the order. So `probes` reads the order from
the device, which gets fragments only if products then come out right.
"""

from crosswire.lang.fragments import PLACES, SIDE
from crosswire.plugin import DType
from crosswire.plugin.dtypes import float16
from crosswire_vulkan.spirv.accesses import Accesses, Place
from crosswire_vulkan.spirv.module import SUB_GROUP, U32, Code

_LEFT, _RIGHT, _SUMS = range(3)
_WORDS = len(PLACES) // 2


class Matrices:
    def __init__(self, code: Code, accesses: Accesses) -> None:
        self._code, self._accesses = code, accesses
        self._loaded: dict[tuple[str, ...], str] = {}
        """By their type and their words. These need not be put together again."""

    def load(
        self, place: Place, dtype: DType, pitch: int, right: bool, transposed: bool
    ) -> list[str]:
        """The words of an operand."""
        code, element, use = self._code, _element(dtype), _RIGHT if right else _LEFT
        unit, kind = self._accesses.widest(place), self._type(element, use)
        # The lines of a right operand are its columns.
        how = code.constant(int(right != transposed)), code.constant(2 * pitch // unit)
        pointer = self._accesses.pointer(place, unit)
        matrix = code.emit("CooperativeMatrixLoadKHR", kind, pointer, *how, "NonPrivatePointer")
        halves, words = self._elements(matrix, element, use), []
        for pair in zip(halves[::2], halves[1::2], strict=True):
            both = code.emit("CompositeConstruct", f"{element}x2", *pair)
            words.append(code.emit("Bitcast", U32, both))
        self._loaded[kind, *words] = matrix
        return words

    def multiply(self, dtype: DType, *args: str) -> list[str]:
        """The sums, from the words of a left operand, those of a right one, and sums."""
        left = self._operand(_element(dtype), _LEFT, args[:_WORDS])
        right = self._operand(_element(dtype), _RIGHT, args[_WORDS : 2 * _WORDS])
        sums, kind = self._matrix("%f32", _SUMS, args[2 * _WORDS :]), self._type("%f32", _SUMS)
        product = self._code.emit("CooperativeMatrixMulAddKHR", kind, left, right, sums)
        return self._elements(product, "%f32", _SUMS)

    def _operand(self, element: str, use: int, words: tuple[str, ...]) -> str:
        if loaded := self._loaded.get((self._type(element, use), *words)):
            return loaded
        pairs = [self._code.emit("Bitcast", f"{element}x2", word) for word in words]
        halves = [half for pair in pairs for half in self._code.parts(element, pair, 2)]
        return self._matrix(element, use, tuple(halves))

    def _elements(self, matrix: str, element: str, use: int) -> list[str]:
        order = self._code.abilities.orders[use]
        return [self._code.emit("CompositeExtract", element, matrix, k) for k in order]

    def _matrix(self, element: str, use: int, values: tuple[str, ...]) -> str:
        code, kind = self._code, self._type(element, use)
        matrix = code.emit("CompositeConstruct", kind, values[0])
        for k, value in zip(code.abilities.orders[use], values, strict=True):
            matrix = code.emit("CompositeInsert", kind, value, matrix, k)
        return matrix

    def _type(self, element: str, use: int) -> str:
        module = self._code.module
        module.require("CooperativeMatrixKHR", "SPV_KHR_cooperative_matrix")
        if element == "%bf16":
            module.require("BFloat16CooperativeMatrixKHR", "SPV_KHR_bfloat16")
        shape = " ".join(map(module.constant, (SUB_GROUP, SIDE, SIDE, use)))
        name = f"{element}_{('left', 'right', 'sums')[use]}"
        return module.declare(name, f"OpTypeCooperativeMatrixKHR {element} {shape}")


def _element(dtype: DType) -> str:
    return "%f16" if dtype == float16 else "%bf16"
