"""The dtypes that elementwise ops take and give, for arrays and inside kernels alike."""

from typing import Literal

from crosswire.plugin import dtypes
from crosswire.plugin.dtypes import DType

Result = Literal["same", "floating", "bool", "real"]

# Kinds accepted, result, names. "floating" takes integers too, as the default float.
_TABLE: tuple[tuple[str, Result, str], ...] = (
    ("biufc", "same", "add multiply conj"),
    ("iufc", "same", "subtract negative positive square pow sign round"),
    ("biuf", "same", "maximum minimum clip ceil floor trunc"),
    ("iuf", "same", "floor_divide remainder"),
    ("biu", "same", "bitwise_and bitwise_or bitwise_xor bitwise_invert"),
    ("iu", "same", "bitwise_left_shift bitwise_right_shift"),
    ("biufc", "floating", "divide reciprocal sqrt exp expm1 log log1p log2 log10"),
    ("biufc", "floating", "sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"),
    ("biuf", "floating", "atan2 hypot copysign logaddexp nextafter"),
    ("biufc", "bool", "equal not_equal isnan isinf isfinite"),
    ("biufc", "bool", "logical_and logical_or logical_xor logical_not"),
    ("biuf", "bool", "less less_equal greater greater_equal signbit"),
    ("biufc", "real", "abs"),
)
RULES: dict[str, tuple[str, Result]] = {
    name: (kinds, result) for kinds, result, names in _TABLE for name in names.split()
}
"""By op: the kinds of dtype that it accepts, and how its result's dtype follows."""

_RANK = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


def with_number(dtype: DType, number: DType) -> DType:
    """The dtype of an array combined with a number, whose own default dtype is ``number``."""
    if _RANK[dtypes.kind(number)] <= _RANK[dtypes.kind(dtype)]:
        return dtype
    return dtypes.promote(dtype, dtypes.complex64) if dtypes.kind(dtype) == "f" else number


def signature(name: str, common: DType, default_float: DType) -> tuple[DType, DType]:
    """The dtype that an op casts its operands to, given their common dtype, and its result's."""
    result = RULES[name][1]
    if name.startswith("logical"):
        common = dtypes.bool_
    elif (result == "floating" or name == "signbit") and dtypes.kind(common) not in "fc":
        common = default_float
    return common, {"bool": dtypes.bool_, "real": dtypes.real_of(common)}.get(result, common)
