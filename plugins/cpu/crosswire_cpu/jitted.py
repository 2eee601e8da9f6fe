"""Turns a Python function into a kernel's LLVM module, through Numba."""

from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from numba import types

from crosswire.plugin import DType
from crosswire.plugin.dtypes import float64, int32, int64
from crosswire_cpu import vectors
from crosswire_cpu.code import Code
from crosswire_cpu.compile import new_module
from crosswire_cpu.launch import Workspace
from crosswire_cpu.pointers import Pointer


def module_of(
    function: Callable[..., Any], kinds: Sequence[tuple[type, DType | None]], name: str
) -> Any:
    """The module whose function ``name`` unpacks a kernel's words, and calls ``function``."""
    module = new_module()
    code = Code(module, name, 4)
    words, start, stop, workspace = Pointer.at(code.args[0], int64), *code.args[1:]
    signature: list[Any] = [types.int64, types.int64]
    args = [start.raw, stop.raw]
    for place, (kind, dtype) in enumerate(kinds):
        if issubclass(kind, int | np.integer):
            signature.append(types.int64)
            args.append(words[place].raw)
        elif dtype is None or issubclass(kind, np.floating):
            signature.append(types.float64)
            args.append(words[place].view(float64).raw)
        else:
            address = words[place] + workspace if kind is Workspace else words[place]
            signature.append(vectors.pointer_type(dtype))
            args.append(Pointer.at(address, dtype).raw)

    jitted = vectors.helper(function)
    jitted.compile(tuple(signature))
    (result,) = jitted.overloads.values()
    # Numba's functions take the places of their result and of an exception first.
    status, exception = code.stack(1), code.stack(1)
    status[0] = 0
    values = map(start.made, (status.raw, exception.raw, *args))
    outcome = code.call(result.fndesc.mangled_name, *values, returns=int32)
    with code.when(outcome > 0):
        code.leave(-1)
    code.leave(status[0] if isinstance(result.signature.return_type, types.Integer) else 0)
    whole = llvm.parse_assembly(jitted.inspect_llvm(tuple(signature)))
    unpacking = llvm.parse_assembly(str(module))
    unpacking.data_layout = whole.data_layout
    whole.link_in(unpacking)
    return whole
