"""Writes the total of a ``sum``, ``mean``, ``prod``, ``min`` or ``max`` as C.

Most totals are plain values. A product of floats carries its own exponent, as ``scaled.cl`` says.
"""

from dataclasses import dataclass

from crosswire.plugin import dtypes
from crosswire.plugin.dtypes import DType
from crosswire_sycl.common import cgen
from crosswire_sycl.common.sources import source


@dataclass(frozen=True)
class Fold:
    """A total that is a plain value. Its methods take and give C expressions."""

    name: str
    dtype: DType

    @property
    def definitions(self) -> str:
        """What must come before its expressions, once."""
        return ""

    @property
    def ctype(self) -> str:
        return cgen.ctype(self.dtype)

    @property
    def nbytes(self) -> int:
        return self.dtype.itemsize

    @property
    def identity(self) -> str:
        return cgen.identity(self.name, self.dtype)

    def term(self, value: str) -> str:
        """The total of one value."""
        return value

    def combine(self, a: str, b: str) -> str:
        """Two totals joined, but not yet `normal`."""
        return cgen.combine(self.name, self.dtype, a, b)

    def normal(self, total: str) -> str:
        """The same total, in a form that can be combined many more times."""
        return total

    def join(self, a: str, b: str) -> str:
        return self.normal(self.combine(a, b))

    def value(self, total: str, count: str = "") -> str:
        """The result, over ``count`` elements."""
        return cgen.finish(self.name, self.dtype, total, count)


class Product(Fold):
    """A product of real or complex floats."""

    @property
    def definitions(self) -> str:
        own, real = cgen.ctype(self.dtype), cgen.ctype(dtypes.real_of(self.dtype))
        instance = f"SCALED_REAL({own})" if own == real else f"SCALED_COMPLEX({own}, {real})"
        return f"{source('common/scaled.cl')}\n{instance}\n"

    @property
    def ctype(self) -> str:
        return f"scaled_{super().ctype}"

    @property
    def nbytes(self) -> int:
        return 2 * max(self.dtype.itemsize, dtypes.int64.itemsize)

    @property
    def identity(self) -> str:
        return self._call("make_scaled", super().identity, "0")

    def term(self, value: str) -> str:
        return self._call("split", value)

    def combine(self, a: str, b: str) -> str:
        return self._call("times", a, b)

    def normal(self, total: str) -> str:
        return self._call("normal", total)

    def value(self, total: str, count: str = "") -> str:
        return self._call("unscaled", total)

    def _call(self, function: str, *args: str) -> str:
        return f"{function}_{cgen.ctype(self.dtype)}({', '.join(args)})"


def fold(name: str, dtype: DType) -> Fold:
    """The total of a reduction whose result has this dtype."""
    wide = dtypes.widened(dtype)
    return (Product if name == "prod" and wide.kind in "fc" else Fold)(name, wide)
