"""``numpy.random.RandomState``, whose one global instance is behind the module's functions."""

from typing import Any

from crosswire.numpy.arguments import Function
from crosswire.numpy.random.distributions import Distributions
from crosswire.numpy.random.generator import Generator, default_rng
from crosswire.runtime.array import Array

_STREAM = "SplitMix64"


class RandomState:
    """NumPy's older interface to a `Generator`."""

    __module__ = "crosswire.numpy.random"

    def __init__(self, seed: Any = None) -> None:
        self._generator = default_rng(seed)

    def seed(self, seed: Any = None) -> None:
        self._generator._state = default_rng(seed)._state

    def get_state(self) -> tuple[str, int]:
        return _STREAM, self._generator._state

    def set_state(self, state: tuple[str, int]) -> None:
        if state[0] != _STREAM:
            raise ValueError(f"this stream is {_STREAM}, and cannot take a state of {state[0]}")
        self._generator._state = int(state[1])

    def random_sample(self, size: Any = None) -> Array:
        return self._generator.random(size)

    random = ranf = sample = random_sample

    def rand(self, *shape: int) -> Array:
        return self._generator.random(shape)

    def randn(self, *shape: int) -> Array:
        return self._generator.standard_normal(shape)

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Array:
        return self._generator.integers(low, high, size, dtype)

    def random_integers(self, low: Any, high: Any = None, size: Any = None) -> Array:
        low, high = (1, low) if high is None else (low, high)
        return self._generator.integers(low, high, size, endpoint=True)


def _passed_on(name: str) -> Function:
    def method(self: RandomState, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(self._generator, name)(*args, **kwargs)

    method.__name__, method.__qualname__ = name, f"RandomState.{name}"
    method.__wrapped__ = getattr(Generator, name)  # type: ignore[attr-defined]
    return method


for _name in (
    *[name for name in vars(Distributions) if not name.startswith("_")],
    *("standard_normal", "standard_exponential", "standard_gamma"),
    *("choice", "permutation", "shuffle"),
):
    setattr(RandomState, _name, _passed_on(_name))
