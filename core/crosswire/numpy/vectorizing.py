"""``numpy.vectorize``, which compiles a function of numbers as a kernel."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.numpy.arguments import Lacking, arrays, cast, held, in_double
from crosswire.numpy.exposing import Routine, device_of
from crosswire.numpy.fusing import kernel
from crosswire.runtime.array import Array


@kernel
def _each(function: Any, out: Any, *inputs: Any) -> None:
    for i in cw.parallel(len(out)):
        out[i] = function(*[x[i] for x in inputs])


def _as_python(x: Array) -> Array:
    """NumPy gives the function Python's numbers, which have no narrow dtypes."""
    if x.dtype.kind in "iu" and x.itemsize < 8:
        return cast(x, cw.int64)
    return x if x.dtype.kind in "biu" else in_double(x)


def _setting(name: str) -> property:
    """An attribute that NumPy's object lets its user change."""
    return property(
        lambda self: getattr(self._theirs, name),
        lambda self, value: setattr(self._theirs, name, value),
    )


class vectorize:
    """As ``numpy.vectorize``. The function follows the rules of `crosswire.kernel`.

    One that cannot be compiled, or that has several results, is a fallback.

    >>> import crosswire.numpy as np
    >>> print(np.vectorize(max)([1, 2, 3], 2))
    [2 2 3]
    """

    otypes, excluded = _setting("otypes"), _setting("excluded")

    def __new__(cls, pyfunc: Any = None, *args: Any, **options: Any) -> Any:
        return super().__new__(cls) if pyfunc else lambda f: cls(f, *args, **options)

    def __init__(self, pyfunc: Callable[..., Any], *args: Any, **options: Any) -> None:
        self.pyfunc, self._theirs = pyfunc, np.vectorize(pyfunc, *args, **options)
        functools.update_wrapper(self, pyfunc)
        self.__doc__ = self._theirs.__doc__
        self._routine = Routine("numpy.vectorize", self._compiled, self._theirs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._routine.run(device_of(args, kwargs), args, kwargs)

    def _compiled(self, *args: Any, **kwargs: Any) -> Array:
        theirs: Any = self._theirs
        if (
            kwargs
            or not args
            or theirs.excluded
            or theirs.signature
            or len(theirs.otypes or "") > 1
        ):
            raise Lacking("keywords, excluded, signature or several results in vectorize")
        given = arrays(*args)
        inputs = cw.broadcast_arrays(*map(_as_python, given))
        flat = [cw.reshape(x, -1) for x in inputs]
        if theirs.otypes:
            dtype = theirs.otypes[0]
        elif not flat[0].size:
            raise ValueError("vectorize needs otypes for an empty array")
        else:
            # NumPy finds the dtype by a call on the first elements, in their own dtypes.
            firsts = [cw.to_numpy(x[(0,) * x.ndim])[()] for x in given]
            if np.ndim(first := self.pyfunc(*firsts)):
                raise Lacking("several results in vectorize")
            dtype = np.asarray(first).dtype
        out = cw.empty(flat[0].size, dtype=held(dtype))
        try:
            _each(self.pyfunc, out, *flat)
        except cw.KernelError as error:
            raise Lacking(f"a kernel for this function: {str(error).splitlines()[0]}") from None
        return cw.reshape(out, inputs[0].shape)
