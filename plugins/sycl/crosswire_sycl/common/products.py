"""The macros that ``products.cl`` needs, for dense and sparse products alike."""

from crosswire.plugin import Device, DType, dtypes
from crosswire.plugin.gemm import accumulator
from crosswire_sycl.common import cgen
from crosswire_sycl.common.sources import Defines

_NAMES = {
    dtypes.uint32: "uint",
    dtypes.uint64: "ulong",
    dtypes.float32: "float",
    dtypes.float64: "double",
}


def vector_bytes(device: Device) -> int:
    """The size of a processor's registers. Its sub-group is as many floats as one holds."""
    return 4 * min(max(device.info.sub_group_size, 4), 16)


def defines(a: DType, b: DType, out: DType, lanes: int) -> Defines:
    """For a kernel that multiplies ``a`` by ``b`` and gives ``out``, in vectors of real numbers."""
    total, stored, result = accumulator(out), dtypes.real_of(b), dtypes.real_of(out)
    name, loaded = _NAMES[accumulator(stored)], f"vload{lanes}(0, p)"
    pick = "ulong" if stored.itemsize == 8 else "uint"
    widened = {
        dtypes.float16: f"vload_half{lanes}(0, (const half *)(p))",
        dtypes.bfloat16: f"as_float{lanes}(convert_uint{lanes}({loaded}) << 16)",
    }
    return {
        "IS_COMPLEX": out.kind == "c",
        "REAL": cgen.ctype(dtypes.real_of(total)),
        "A": cgen.storage(a),
        "B": cgen.storage(b),
        "OUT": cgen.storage(out),
        "FROM_A(x)": _widened(a, total),
        "FROM_B(x)": _widened(b, total),
        "TO_OUT(x)": "(x)" if out.kind == "c" else cgen.store(out, f"({cgen.ctype(out)})(x)"),
        "V": f"{name}{lanes}",
        "PICK": pick,
        "PICKS": f"{pick}{lanes}",
        "LANES": lanes,
        "VLOAD": f"vload{lanes}",
        "VSTORE": f"vstore{lanes}",
        "STORED": cgen.storage(stored),
        "RESULT": cgen.storage(result),
        "WIDENED(p)": widened.get(stored, f"convert_{name}{lanes}({loaded})"),
        "NARROWED(x)": cgen.store(result, "(x)"),
    }


def _widened(dtype: DType, total: DType) -> str:
    if dtype.kind == "c":
        return "number((x).re, (x).im)"
    value = f"(REAL)({cgen.load(dtype, 'x')})"
    return f"number({value}, 0)" if total.kind == "c" else value
