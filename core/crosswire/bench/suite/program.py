"""A program of the suite: plain array code, how its inputs are drawn, and its sizes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from crosswire.bench.timing import Function
from crosswire.plugin import HostArray

Size = tuple[int, ...]


class Draw:
    """Random inputs, which are the same in every run. Real numbers are float32."""

    def __init__(self, seed: int = 0) -> None:
        self._rng = np.random.default_rng(seed)

    def normal(self, *shape: int, scale: float = 1.0) -> HostArray:
        return self._rng.standard_normal(shape, np.float32) * scale

    def uniform(self, *shape: int, low: float = 0.0, high: float = 1.0) -> HostArray:
        return self._rng.random(shape, np.float32) * (high - low) + low

    def complex(self, *shape: int, scale: float = 1.0) -> HostArray:
        """Numbers whose two parts are at most ``scale`` in size."""
        return self.uniform(*shape, 2, low=-scale, high=scale).view(np.complex64)[..., 0]

    def whole(self, *shape: int, below: int) -> HostArray:
        """Small whole numbers as floats. Their sums are exact, so rounding decides no tie."""
        return self._rng.integers(0, below, shape, np.int16).astype(np.float32)

    def indices(self, *shape: int, below: int) -> HostArray:
        return self._rng.integers(0, below, shape)

    def weights(self, *shape: int) -> HostArray:
        """Matrices that keep the size of the vectors that they multiply."""
        return self.normal(*shape, scale=shape[-2] ** -0.5)


@dataclass(frozen=True)
class Program:
    """``body(xp, *draw(Draw(), *size))`` gives an array, or a tuple of them."""

    name: str
    body: Function
    draw: Callable[..., Iterable[HostArray]]
    gpu: Size
    """For most programs, a good compiler should take 20 to 1,000 µs on a large GPU."""
    cpu: Size
    """It should take 1 to 30 ms on two cores."""
    tiny: Size
    part: tuple[Any, ...] = ()
    """Keys that cut the leading inputs down to a part that is cheap to check.

    The first key also cuts that part from each output.
    """
    float16_on_gpu: bool = False
    least_scale: float = 0.0
    """An error is measured against an output's largest true value, or this if it is larger."""
    source: str = ""
    """The text of a generated program."""

    def inputs(self, size: Size) -> list[HostArray]:
        return list(self.draw(Draw(), *size))


def program(
    draw: Callable[..., Sequence[HostArray]], **facts: Any
) -> Callable[[Function], Program]:
    """Makes a `Program` of a function, under the function's name."""
    return lambda body: Program(body.__name__, body, draw, **facts)
