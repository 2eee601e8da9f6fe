"""`kernel`, and the functions that are called inside one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import FunctionType
from typing import TYPE_CHECKING, Any, NoReturn

from crosswire.errors import KernelError
from crosswire.runtime.array import Array

if TYPE_CHECKING:
    from crosswire.functions.kernel_function import KernelFunction


def kernel(function: Callable[..., Any]) -> KernelFunction:
    """Compile a Python function of loops over array elements, for the device of its arguments.

    >>> @cw.kernel
    ... def scale(x, out, factor):
    ...     total = 0
    ...     for i in cw.parallel(len(x)):
    ...         out[i] = factor * x[i]
    ...         total += out[i]
    ...     return total
    >>> x, out = cw.arange(4.0), cw.empty(4)
    >>> print(scale(x, out, 2), out)
    12.0 [0. 2. 4. 6.]
    """
    # The compiler is imported only by programs that use it.
    from crosswire.functions.kernel_function import KernelFunction

    if isinstance(function, KernelFunction):
        return function
    if not isinstance(function, FunctionType):
        raise TypeError(f"kernel takes a Python function, not {type(function).__name__}")
    return KernelFunction(function)


def _outside(name: str) -> NoReturn:
    raise KernelError(
        f"{name} works only inside a function that has the decorator @crosswire.kernel"
    )


def parallel(*ranges: int | range) -> Iterator[Any]:
    """In a kernel, a loop whose iterations may run in any order, and at the same time.

    Each argument is a length or a range. With several, the loop gives a tuple of indices.

    >>> @cw.kernel
    ... def table(out):
    ...     for i, j in cw.parallel(2, range(1, 3)):
    ...         out[i, j] = 10 * i + j
    >>> table(out := cw.zeros((2, 3), dtype=cw.int32))
    >>> print(out)
    [[ 0  1  2]
     [ 0 11 12]]
    """
    _outside("parallel")


def atomic_add(array: Array, index: Any, value: Any) -> Any:
    """In a kernel, ``array[index] += value`` as one step. It gives the element's old value.

    A sum of floats depends on the order of the updates, so its last bits may differ between calls.

    >>> @cw.kernel
    ... def count(x, counts):
    ...     for i in cw.parallel(len(x)):
    ...         cw.atomic_add(counts, x[i], 1)
    >>> count(cw.asarray([2, 0, 2]), counts := cw.zeros(3, dtype=cw.int32))
    >>> print(counts)
    [1 0 2]
    """
    _outside("atomic_add")


def atomic_min(array: Array, index: Any, value: Any) -> Any:
    """In a kernel, keep the `minimum` of an element and a value, as one step. See `atomic_add`.

    >>> @cw.kernel
    ... def first_places(x, places):
    ...     for i in cw.parallel(len(x)):
    ...         cw.atomic_min(places, x[i], i)
    >>> first_places(cw.asarray([1, 0, 1]), places := cw.full(2, 9))
    >>> print(places)
    [1 0]
    """
    _outside("atomic_min")


def atomic_max(array: Array, index: Any, value: Any) -> Any:
    """In a kernel, keep the `maximum` of an element and a value, as one step. See `atomic_add`.

    >>> @cw.kernel
    ... def last_places(x, places):
    ...     for i in cw.parallel(len(x)):
    ...         cw.atomic_max(places, x[i], i)
    >>> last_places(cw.asarray([1, 0, 1]), places := cw.full(2, -1))
    >>> print(places)
    [1 2]
    """
    _outside("atomic_max")
