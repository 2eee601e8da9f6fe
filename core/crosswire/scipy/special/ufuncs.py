"""From a function of numbers, or a formula, to one of SciPy's elementwise functions."""

import math
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.numpy.arguments import (
    Function,
    Lacking,
    common_dtype,
    held,
    in_dtype,
    is_number,
    operands,
    stored,
    writable,
)
from crosswire.numpy.fusing import formula, is_on_a_gpu
from crosswire.plugin import DType, dtypes
from crosswire.runtime.array import Array

_NAMES = {
    ("formulas", 1): "erf expit expm1 log1p logit log_expit entr exprel",
    ("formulas", 2): "xlogy xlog1py rel_entr",
    ("error_functions", 1): "erfc erfcx erfinv erfcinv ndtr log_ndtr ndtri",
    ("gamma_functions", 1): "gamma rgamma gammaln loggamma gammasgn digamma",
    ("gamma_functions", 2): "beta betaln",
    ("incomplete", 2): "gammainc gammaincc gammaincinv gammainccinv",
    ("incomplete", 3): "betainc betaincc betaincinv betainccinv",
    ("bessel", 1): "j0 j1 y0 y1 i0 i1 i0e i1e k0 k1 k0e k1e",
}
"""By module and number of arguments. A module is imported at its first use."""
_IN_DOUBLE = "gamma_functions", "incomplete"
"""Their terms cancel or pile up, so float32 is computed in float64 where the device has it."""
_NATIVE = {"gamma": math.gamma, "gammaln": math.lgamma, "loggamma": math.lgamma}
"""A GPU's own are accurate for a positive float32, without its slower float64."""
_NARROWEST = {"entr", "rel_entr", "erfinv", "erfcinv", "ndtri", *_NAMES["incomplete", 3].split()}
"""In SciPy these give float32 whenever it holds the arguments, and the rest only for float32."""


def _result_dtype(name: str, values: list[Any]) -> DType:
    given = [x.dtype for x in values if isinstance(x, Array)]
    if any(d.kind == "c" for d in given) or complex in map(type, values):
        raise Lacking("this function for complex numbers")
    if name in _NARROWEST and given:
        is_single = dtypes.promote(common_dtype(*values), dtypes.float32) == dtypes.float32
    else:
        is_single = given == [dtypes.float32] * len(values)
    return dtypes.float32 if is_single else held(np.float64)


@cache
def _formula(name: str) -> Function:
    return formula(getattr(import_module("crosswire.scipy.special.formulas"), name))


@cache
def _kernel(module: str, name: str, working: DType, native: Any = None) -> Function:
    function, kind = getattr(import_module(f"crosswire.scipy.special.{module}"), name), working.type

    def special(out: Any, *inputs: Any) -> None:
        for i in cw.parallel(len(out)):
            if native is not None and 0 < inputs[0][i] < math.inf:
                out[i] = native(inputs[0][i])
            else:
                out[i] = function(*[kind(x[i]) for x in inputs])

    return cw.kernel(special)


def _by_kernel(module: str, name: str, inputs: list[Array]) -> Array:
    dtype = inputs[0].dtype
    inputs = list(cw.broadcast_arrays(*inputs)) if inputs[1:] else inputs
    out = cw.empty(inputs[0].shape, dtype=dtype)
    native = _NATIVE.get(name) if dtype == dtypes.float32 and is_on_a_gpu(out) else None
    kernel = _kernel(module, name, held(np.float64) if module in _IN_DOUBLE else dtype, native)
    kernel(*[cw.reshape(x, -1) for x in (out, *inputs)])
    return out


def _ufunc(module: str, name: str, count: int) -> Function:
    def function(*args: Any, out: Any = None, **options: Any) -> Array:
        if len(args) == count + 1 and out is None:
            *given, out = args
        elif len(given := list(args)) != count:
            raise TypeError(f"{name} takes {count} arguments and an output, not {len(args)}")
        if options:
            raise Lacking(f"{min(options)}= in a special function")
        values = operands(*given)
        dtype = _result_dtype(name, values)
        inputs = [in_dtype(float(x) if is_number(x) else x, dtype) for x in values]
        by_formula = module == "formulas"
        result = _formula(name)(*inputs) if by_formula else _by_kernel(module, name, inputs)
        if out is not None:
            out = writable(out[0] if type(out) is tuple and len(out) == 1 else out)
            result = cw.broadcast_to(result, out.shape)
        return stored(result, out)

    return function


FUNCTIONS = {
    name: _ufunc(module, name, count)
    for (module, count), names in _NAMES.items()
    for name in names.split()
}
FUNCTIONS["psi"] = FUNCTIONS["digamma"]
KERNELS = FUNCTIONS.keys() - {
    name for (module, _), names in _NAMES.items() if module == "formulas" for name in names.split()
}
