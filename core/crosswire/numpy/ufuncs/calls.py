"""Calls of NumPy's ufuncs. NumPy itself says which dtypes each call computes in."""

from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from crosswire.functions import elementwise, views
from crosswire.functions.datatypes import result_type
from crosswire.numpy.arguments import (
    NOT_GIVEN,
    Function,
    Lacking,
    array,
    cast,
    chosen,
    flags_of,
    in_dtype,
    is_number,
    mask_of,
    require_cast,
    require_fit,
    stored,
)
from crosswire.numpy.fusing import fused
from crosswire.numpy.routines.creation import in_order
from crosswire.numpy.ufuncs import formulas
from crosswire.ops import checks
from crosswire.ops.elementwise import ELEMENTWISE
from crosswire.ops.fused import FUSED
from crosswire.plugin import Device, DType, Op, Program, Spec, dtypes
from crosswire.plugin.program import Builder
from crosswire.runtime import selection
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import SIGNATURES_KEPT, apply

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


_PROMOTING: dict[np.ufunc, Function] = {
    **{ufunc: getattr(elementwise, name) for ufunc, name in _OPS.items()},
    np.floor_divide: _floor_divide,
    np.divmod: lambda a, b: (_floor_divide(a, b), elementwise.remainder(a, b)),
    **formulas.PRODUCTS,
}
"""Those that take operands of different dtypes, and numbers."""
UFUNCS: dict[np.ufunc, Function] = {
    **_PROMOTING,
    **{getattr(np, name): f for name, f in formulas.BY_NAME.items() if hasattr(np, name)},
}


def op_in_place(ufunc: np.ufunc) -> Op | None:
    """The op that may write a ufunc's result straight into ``out``."""
    name = _OPS.get(ufunc)
    return None if name is None or name in ("pow", "floor_divide") else ELEMENTWISE[name]


def is_plain(ufunc: np.ufunc, device: Device, *forms: Any) -> bool:
    """Whether our function takes operands as they are. A form is a dtype or a number's type."""
    forms = forms[: ufunc.nin]
    if ufunc.signature or not all(isinstance(f, np.dtype) or f in _TYPES for f in forms):
        return False
    names = tuple([form if isinstance(form, np.dtype) else form.__name__ for form in forms])
    try:
        loop = _loop(ufunc, device, names, None, "same_kind")
    except (TypeError, Lacking):
        return False
    as_given = all(isinstance(form, np.dtype) for form in forms) and ufunc not in _PROMOTING
    return loop is None or (as_given and loop[: ufunc.nin] == forms and ufunc not in _KERNELS)


_TYPES = bool, int, float, complex
_KERNELS = np.gcd, np.lcm


@fused
def _power_in(dtype: DType, a: Array, b: Array) -> Array:
    return elementwise.pow(in_dtype(a, dtype), in_dtype(b, dtype))


def call(
    ufunc: np.ufunc,
    ours: Function,
    *inputs: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = NOT_GIVEN,
    casting: str = "same_kind",
    subok: bool = True,
    order: Any = "K",
    signature: Any = None,
    **options: Any,
) -> Any:
    """A ufunc's call, on the device in use."""
    if lacking := options.keys() - ({"axis"} if ufunc is np.vecdot else set()):
        raise Lacking(f"{min(lacking)}= in a ufunc")
    out = out if out is None or type(out) is tuple else (out,)
    if len(inputs) != ufunc.nin or (out is not None and len(out) != ufunc.nout):
        raise TypeError(f"{ufunc.__name__} takes {ufunc.nin} inputs and {ufunc.nout} outputs")
    if out is not None and not all(isinstance(target, Array | None) for target in out):
        raise Lacking("a way to write into NumPy's arrays")
    if dtype is not NOT_GIVEN and signature is not None:
        raise TypeError("dtype and signature cannot both be given")
    if dtype is not NOT_GIVEN and dtype is not None:
        signature = (None,) * ufunc.nin + (dtypes.as_dtype(chosen(dtype)),) * ufunc.nout
    device = selection.device()
    values = [v if is_number(v) else array(v, device) for v in inputs]
    if not any(isinstance(v, Array) for v in values):
        values = [array(v, device) for v in values]
    forms = tuple([v.dtype if isinstance(v, Array) else v.__class__.__name__ for v in values])
    loop = _loop(ufunc, device, forms, signature, casting)
    if loop is None:
        result = ours(*values, **options)
    elif ufunc is np.float_power and all(isinstance(v, Array) for v in values):
        result = _power_in(loop[0], *values)
    else:
        values = [in_dtype(v, d) for v, d in zip(values, loop, strict=False)]
        result = ours(*values, **options)
    results = result if ufunc.nout > 1 else (result,)
    if loop is not None and results[0].dtype != loop[ufunc.nin]:
        raise Lacking(f"a result in {loop[ufunc.nin]}")
    require_fit(results[0], *values)
    if order != "K":
        results = [in_order(x, order) for x in results]
    targets = out or (None,) * ufunc.nout
    if len({np.shape(target) for target in targets if target is not None}) > 1:
        raise ValueError("the arrays of out need one shape")
    if ufunc.nout == 1:
        return _finished(ufunc, results[0], targets[0], where, casting)
    return tuple(
        [_finished(ufunc, *pair, where, casting) for pair in zip(results, targets, strict=True)]
    )


_PYTHONS: dict[str, Any] = {"bool": dtypes.bool_, "int": int, "float": float, "complex": complex}


@lru_cache(maxsize=SIGNATURES_KEPT)
def _loop(
    ufunc: np.ufunc, device: Device, forms: tuple[Any, ...], signature: Any, casting: Any
) -> tuple[DType, ...] | None:
    """The dtypes of NumPy's inputs and results, or None where our function picks the same.

    A form is an array's dtype, or the name of a number's type.
    """
    given = [_PYTHONS[form] if isinstance(form, str) else form for form in forms]
    dtype = signature[-1] if type(signature) is tuple else None
    # NumPy does not know that bfloat16 is a kind of float, so Crosswire's promotion holds for it.
    if any(form is dtypes.bfloat16 for form in (*forms, dtype)):
        if dtype is not None and dtype != dtypes.bool_:
            return (dtype,) * ufunc.nargs
        if ufunc in _PROMOTING:
            return None
        if ufunc in (np.ldexp, np.float_power):
            raise Lacking("this for bfloat16")
        return (result_type(*[f if isinstance(f, np.dtype) else f() for f in given]),) * ufunc.nargs
    options: dict[str, Any] = {} if signature is None else {"signature": signature}
    found = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout), casting=casting, **options)
    loop = tuple([checks.held(device, dtypes.as_dtype(d)) for d in found])
    if not all(map(device.holds, loop)):
        raise Lacking(f"{loop[-1]} here")
    # A comparison of integers is exact as it is, and a cast would not keep it so.
    if loop[-1] == dtypes.bool_ and dtypes.bool_ not in loop[:-1]:
        return None
    return None if signature is None and _gives(ufunc, device, forms) is loop[-1] else loop


def _gives(ufunc: np.ufunc, device: Device, forms: tuple[Any, ...]) -> DType | None:
    """The dtype of our function's result, or None if it refuses these operands."""
    if ufunc not in _PROMOTING:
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
        if where is not True:  # NumPy leaves the other elements unset.
            result = elementwise.where(flags_of(where), result, result)
        return stored(result, out)
    if ufunc.signature is None:
        result = views.broadcast_to(result, out.shape)
    if where is not True:
        require_cast(result.dtype, out.dtype, casting)
        result = elementwise.where(mask_of(where, out), cast(result, out.dtype), out)
    return stored(result, out, casting)
