"""The arrays that ``bench --all`` gives to each function."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from crosswire.bench import cases
from crosswire.plugin import HostArray, dtypes

SMALL_SIDE = 4


class Inputs:
    """Host arrays of one size, named by their use. Most are square matrices."""

    def __init__(self, side: int) -> None:
        self.side, self.shape = side, (side, side)
        self.x, self.y = (cases.values(self.shape, dtypes.float32, start) for start in (0, 1))
        self.y[self.y == 0] = 1  # It is a divisor.
        self.flat, self.row = self.x.ravel(), self.x[0]

    @cached_property
    def unit(self) -> HostArray:
        """Between 0 and 1, where nearly every function is defined."""
        return np.abs(self.x) / 7 + np.float32(0.01)

    @cached_property
    def whole(self) -> HostArray:
        return cases.values(self.shape, dtypes.int32) % 16

    @cached_property
    def picks(self) -> HostArray:
        return np.random.default_rng(0).integers(self.side, size=self.shape)

    @cached_property
    def matrix(self) -> HostArray:
        """Positive definite with a determinant near 1, and smaller, as its work is cubic."""
        n = max(SMALL_SIDE, self.side // 8)
        part = self.x[:n, :n] / np.float32(4 * n)
        return part + part.T + np.eye(n, dtype=np.float32)

    @cached_property
    def waves(self) -> HostArray:
        return cases.values(self.shape, dtypes.complex64)


Recipe = Callable[[Inputs], tuple[Any, ...]]
"""The arguments of a call. A last dict holds those given by keyword."""
