"""NumPy's ufuncs on an array's device. NumPy itself says which dtypes each call computes in."""

import sys
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from crosswire import nn
from crosswire.functions import contractions, elementwise, products, views
from crosswire.interop.numpy_functions import FUNCTIONS
from crosswire.interop.numpy_functions.arguments import (
    Function,
    Lacking,
    array,
    cast,
    is_number,
    mask_of,
    require_cast,
    require_fit,
    stored,
)
from crosswire.ops import checks
from crosswire.ops.elementwise import ELEMENTWISE
from crosswire.ops.fused import FUSED
from crosswire.plugin import Device, DType, Program, Spec, dtypes
from crosswire.plugin.program import Builder
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import SIGNATURES_KEPT, apply, filled

_RENAMED = {
    "absolute": "abs",
    "conjugate": "conj",
    "invert": "bitwise_invert",
    "left_shift": "bitwise_left_shift",
    "right_shift": "bitwise_right_shift",
    "power": "pow",
    "rint": "round",
    **{f"arc{name[1:]}": name for name in "acos acosh asin asinh atan atan2 atanh".split()},  # noqa: SIM905
}
_OPS: dict[np.ufunc, str] = {
    ufunc: _RENAMED.get(name, name)
    for name in (*ELEMENTWISE, *_RENAMED)
    if isinstance(ufunc := getattr(np, name, None), np.ufunc)
}


def _floor_divide(a: Any, b: Any) -> Array:
    """At an infinity NumPy follows Python, where the standard gives the quotient."""
    quotient = elementwise.floor_divide(a, b)
    if dtypes.kind(quotient.dtype) != "f" or hasattr(quotient, "parts"):
        return quotient
    a, b = (cast(x, quotient.dtype) if isinstance(x, Array) else x for x in (a, b))
    return apply(FUSED, a, b, quotient, program=_as_python(quotient.dtype), shape=quotient.shape)


@cache
def _as_python(dtype: DType) -> Program:
    """Mends input 2, which is the standard's input 0 // input 1."""
    f = Builder([dtype] * 3)
    test, zero = partial(f, dtype=dtypes.bool_), f.constant(0, dtype)
    negative = test("less", f("multiply", 0, 1), zero)
    mended = f("where", f("logical_and", test("isinf", 1), negative), f.constant(-1, dtype), 2)
    undefined = f("logical_and", test("isinf", 0), test("not_equal", 1, zero))
    return f.finish(f("where", undefined, f.constant(np.nan, dtype), mended))


UFUNCS: dict[np.ufunc, Function] = {
    **{ufunc: getattr(elementwise, name) for ufunc, name in _OPS.items()},
    np.floor_divide: _floor_divide,
    np.divmod: lambda a, b: (_floor_divide(a, b), elementwise.remainder(a, b)),
    np.matmul: products.matmul,
    np.vecdot: contractions.vecdot,
}
FOLDS: dict[tuple[np.ufunc, str], str] = {
    (np.add, "reduce"): "sum",
    (np.multiply, "reduce"): "prod",
    (np.minimum, "reduce"): "min",
    (np.maximum, "reduce"): "max",
    (np.logical_and, "reduce"): "all",
    (np.logical_or, "reduce"): "any",
    (np.add, "accumulate"): "cumulative_sum",
    (np.multiply, "accumulate"): "cumulative_prod",
}
_SPECIAL: dict[str, Function] = {"erf": elementwise.erf, "expit": nn.sigmoid}
"""SciPy's ufuncs, by name, as the core does not import it."""


def counterpart(ufunc: np.ufunc) -> Function | None:
    """Our function for a ufunc, if there is one."""
    if ufunc in UFUNCS:
        return UFUNCS[ufunc]
    theirs = getattr(sys.modules.get("scipy.special"), ufunc.__name__, None)
    return _SPECIAL.get(ufunc.__name__) if theirs is ufunc else None


def fold(name: str, a: Any, axis: Any = 0, out: Any = (None,), **options: Any) -> Any:
    """A ufunc's ``reduce`` or ``accumulate``, as the function of this name."""
    a = array(a)
    if not a.ndim:
        raise Lacking("a fold of no axes")
    if options.get("dtype") is None:
        options.pop("dtype", None)
    return FUNCTIONS["numpy"][name](a, axis=axis, out=out[0], **options)


def call(
    ufunc: np.ufunc,
    ours: Function,
    device: Device,
    *inputs: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
    subok: bool = True,
    order: Any = "K",
    **options: Any,
) -> Any:
    """A ufunc's call, on a device."""
    if order != "K" or options.keys() - {"axis"}:
        raise Lacking("these keywords")
    if out is not None and not all(isinstance(target, Array | None) for target in out):
        raise Lacking("a way to write into NumPy's arrays")
    values = [v if is_number(v) else array(v, device) for v in inputs]
    forms = tuple([v.dtype if isinstance(v, Array) else v.__class__.__name__ for v in values])
    dtype = None if dtype is None else dtypes.as_dtype(dtype)
    loop = _loop(ufunc, device, forms, dtype, casting)
    if loop is not None:
        values = [_in_dtype(v, d, device) for v, d in zip(values, loop, strict=False)]
    result = ours(*values, **options)
    results = result if ufunc.nout > 1 else (result,)
    if loop is not None and results[0].dtype != loop[-1]:
        raise Lacking(f"a result in {loop[-1]}")
    require_fit(results[0], *values)
    targets = out or (None,) * ufunc.nout
    if len({np.shape(target) for target in targets if target is not None}) > 1:
        raise ValueError("the arrays of out need one shape")
    if ufunc.nout == 1:
        return _finished(ufunc, result, targets[0], where, casting)
    return tuple(
        [_finished(ufunc, *pair, where, casting) for pair in zip(results, targets, strict=True)]
    )


def _in_dtype(value: Any, dtype: DType, device: Device) -> Array:
    if isinstance(value, Array):
        return cast(value, dtype)
    return filled(value, Spec(device, dtype, ()))


_PYTHONS: dict[str, Any] = {"bool": dtypes.bool_, "int": int, "float": float, "complex": complex}


@lru_cache(maxsize=SIGNATURES_KEPT)
def _loop(
    ufunc: np.ufunc, device: Device, forms: tuple[Any, ...], dtype: DType | None, casting: Any
) -> tuple[DType, ...] | None:
    """The dtypes of NumPy's inputs and results, or None where our function picks the same.

    A form is an array's dtype, or the name of a number's type.
    """
    given = [_PYTHONS[form] if isinstance(form, str) else form for form in forms]
    # NumPy does not know that bfloat16 is a kind of float, so Crosswire's promotion holds for it.
    if any(form is dtypes.bfloat16 for form in (*forms, dtype)):
        return None if dtype is None or dtype == dtypes.bool_ else (dtype,) * ufunc.nargs
    signature = (None,) * ufunc.nin + (dtype,) * ufunc.nout
    options: dict[str, Any] = {} if dtype is None else {"signature": signature}
    found = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout), casting=casting, **options)
    loop = tuple([checks.held(device, dtypes.as_dtype(d)) for d in found])
    if not all(map(device.holds, loop)):
        raise Lacking(f"{loop[-1]} here")
    # A comparison of integers is exact as it is, and a cast would not keep it so.
    if loop[-1] == dtypes.bool_ and dtypes.bool_ not in loop[:-1]:
        return None
    return None if dtype is None and _gives(ufunc, device, forms) == loop[-1] else loop


def _gives(ufunc: np.ufunc, device: Device, forms: tuple[Any, ...]) -> DType | None:
    """The dtype of our function's result, or None if it refuses these operands."""
    if ufunc not in UFUNCS:
        return None
    op = ELEMENTWISE[_OPS.get(ufunc, "subtract")]
    specs = [
        Spec(device, checks.held(device, np.dtype(form)), (), None, isinstance(form, str))
        for form in forms
    ]
    try:
        return op.rule(op, device, *specs).outputs[0].dtype
    except TypeError:
        return None


def _finished(ufunc: np.ufunc, result: Array, out: Any, where: Any, casting: str) -> Any:
    if not isinstance(out, Array):
        if where is not True:
            raise Lacking("where without an array to write into")
        return stored(result, out)
    if ufunc.signature is None:
        result = views.broadcast_to(result, out.shape)
    if where is not True:
        require_cast(result.dtype, out.dtype, casting)
        result = elementwise.where(mask_of(where, out), cast(result, out.dtype), out)
    return stored(result, out, casting)
