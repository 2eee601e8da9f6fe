"""The outside of a kernel: its arguments, its work items, and a loop in vectors."""

from collections.abc import Callable, Sequence
from itertools import count

from crosswire.plugin import DType
from crosswire.plugin.dtypes import int16, int32, int64
from crosswire_cpu.common.code import Code
from crosswire_cpu.common.loops import Nest
from crosswire_cpu.common.pointers import Pointer
from crosswire_cpu.common.values import Value, minimum
from crosswire_cpu.device import target
from crosswire_cpu.device.compile import new_module


class Frame:
    """A kernel that is being written. Its words start with the addresses of its operands."""

    def __init__(self, name: str, operands: Sequence[DType]) -> None:
        self.module = new_module()
        self.code = Code(self.module, name, 4)
        words, self.start, self.stop, self._workspace = self.code.args
        self.words = Pointer.at(words, int64)
        self._words = map(self.words.__getitem__, count())
        self.pointers = [self.pointer(dtype) for dtype in operands]

    def word(self) -> Value:
        """The next argument."""
        return next(self._words)

    def pointer(self, dtype: DType) -> Pointer:
        return Pointer.at(self.word(), dtype)

    def workspace(self, dtype: DType) -> Pointer:
        return Pointer.at(self._workspace + self.word(), dtype)

    def nest(self, depth: int, operands: int) -> Nest:
        shape, *strides = [[self.word() for _ in range(depth)] for _ in range(operands + 1)]
        return Nest(self.code, shape, strides)

    def sweep(
        self,
        first: Value,
        last: Value,
        lanes: int,
        unroll: int,
        body: Callable[[Value, int, Value | None], object],
    ) -> None:
        """Write ``body(index, lanes, count)`` for long vectors, then for those at the end.

        A ``count`` that is not None says how many lanes are in range, or more.
        """
        widths = [lanes * unroll]
        if unroll > 1 and not target.has("avx512bw"):
            widths.append(lanes)  # Masks are slow there, so they are kept for the very end.
        for width in widths:
            end = last - ((last - first) & (width - 1))
            with self.code.loop(first, end, width) as index:
                body(index, width, None)
            first = end
        if lanes > 1:
            with self.code.loop(first, last, lanes) as index:
                body(index, lanes, last - index)

    def mask(self, count: Value | None, lanes: int) -> Value | None:
        """The first ``count`` lanes."""
        if count is None:
            return None
        counting = self.code.counting(lanes, int32 if lanes <= 16 else int16)
        return counting < minimum(count, lanes)
