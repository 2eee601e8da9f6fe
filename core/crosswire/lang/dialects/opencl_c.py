"""OpenCL C 1.2, and what extensions add to it."""

from typing import Any

from crosswire.lang.dialects.dialect import C_TYPES, WIDE_WORDS, WORDS, Dialect, for_each
from crosswire.lang.dialects.ptx import assembly, with_newer_instructions

_BASE_ATOMICS = {
    "atomic_add": "_add({0}, {1})",
    "atomic_exchange": "_xchg({0}, {1})",
    "atomic_compare_exchange": "_cmpxchg({0}, {1}, {2})",
}
_EXTENDED_ATOMICS = {f"atomic_{name}": f"_{name}({{0}}, {{1}})" for name in ("min", "max", "or")}
_FENCES = "CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE"


def _prefixed(prefix: str, templates: dict[str, str]) -> dict[str, str]:
    return {op: prefix + text for op, text in templates.items()}


def _enabling(*extensions: str) -> str:
    return "\n".join(f"#pragma OPENCL EXTENSION {name} : enable" for name in extensions)


_OPENCL = Dialect(
    name="OpenCL C",
    types=C_TYPES
    | {"int8": "char", "int64": "long", "uint8": "uchar", "uint16": "ushort"}
    | {"uint32": "uint", "uint64": "ulong"},
    operations={
        **for_each(WORDS, _prefixed("atomic", _BASE_ATOMICS | _EXTENDED_ATOMICS)),
        "local_id": "(int)get_local_id(0)",
        "group_id": "({type})get_group_id({0})",
        "group_count": "({type})get_num_groups({0})",
        "barrier": f"barrier({_FENCES})",
        "bitcast": "as_{type}({0})",
        "from_float16": "from_float16({0})",
        "to_float16": "to_float16({0})",
        "multiply_high": "mul_hi({0}, {1})",
        "count_ones": "(int)popcount({0})",
        "leading_zeros": "(int)clz({0})",
    },
    kernel="kernel __attribute__((reqd_work_group_size({size}, 1, 1))) void {name}",
    spaces={"global": "global ", "shared": "local ", "private": "private "},
    shared="local {type} {name}[{length}] __attribute__((aligned(16)));",
    vector="{type}{count}",
    new_vector="({vector})({items})",
    component="{0}.s{1:x}",
    long_suffix="l",
    preamble={
        "FUNCTION": "#define FUNCTION static inline __attribute__((always_inline))",
        "double": _enabling("cl_khr_fp64"),
        "from_float16": "FUNCTION float from_float16(ushort h) "
        "{ return vload_half(0, (private half*)&h); }",
        "to_float16": "FUNCTION ushort to_float16(float x) "
        "{ ushort h; vstore_half_rte(x, 0, (private half*)&h); return h; }",
    },
    contraction=("#pragma OPENCL FP_CONTRACT OFF", "#pragma OPENCL FP_CONTRACT ON"),
)


def opencl(extensions: str = "", sub_group: int = 1, ptx: int = 0, **changes: Any) -> Dialect:
    """For a device with this list of extensions. ``changes`` are fields of `Dialect`.

    ``sub_group`` is a size that every kernel is known to get, or that Intel's attribute can ask
    for. ``ptx`` is the compute capability under NVIDIA's driver, whose shuffles are assembly.
    """
    has = set(extensions.split()).__contains__
    dialect = _OPENCL.extended({}, float64=has("cl_khr_fp64"), **changes)
    wide = "cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"
    if has(wide[0]):
        atomics = _prefixed("atom", _BASE_ATOMICS | (_EXTENDED_ATOMICS if has(wide[1]) else {}))
        enabled = {"atom_": _enabling(*filter(has, wide))}
        dialect = dialect.extended(for_each(WIDE_WORDS, atomics), preamble=enabled)
    if has("cl_khr_fp16"):
        # Intel's CPU runtime vectorises these casts, but not vload_half: they are 7 times as fast.
        casts = {"from_float16": "(float)as_half({0})", "to_float16": "as_ushort((half){0})"}
        dialect = dialect.extended(casts, preamble={"half": _enabling("cl_khr_fp16")})
    if sub_group == 1:
        return dialect
    if ptx:
        return with_newer_instructions(_with_ptx_shuffles(dialect), ptx)
    if has("cl_intel_required_subgroup_size"):
        kernel = f"__attribute__((intel_reqd_sub_group_size({sub_group})))\n{dialect.kernel}"
        shuffles = _shuffles("intel_sub_group_shuffle", sub_group)
        return dialect.extended(shuffles, sub_group=sub_group, kernel=kernel)
    enabled = {"sub_group": _enabling("cl_khr_subgroups")}
    shuffles = _shuffles("sub_group_shuffle", sub_group)
    return dialect.extended(shuffles, sub_group=sub_group, preamble=enabled)


def _shuffles(function: str, size: int) -> dict[str, str]:
    lane = "get_sub_group_local_id()"
    return {
        "shuffle": f"{function}({{0}}, (uint){{1}})",
        "shuffle_xor": f"{function}_xor({{0}}, (uint){{1}})",
        "shuffle_up": f"{function}({{0}}, ({lane} - (uint){{1}}) & {size - 1}u)",
        "ballot": f"sub_group_reduce_add((uint){{0}} << {lane})",
        "sub_group_barrier": f"sub_group_barrier({_FENCES})",
    }


def _with_ptx_shuffles(dialect: Dialect) -> Dialect:
    operations = {
        "ballot": "ptx_ballot({0})",
        "sub_group_barrier": 'asm volatile("bar.warp.sync 0xffffffff;" ::: "memory")',
        "fence": 'asm volatile("membar.gl;" ::: "memory")',
        "atomic_load.int64": "*(volatile global {type}*){0}",
        "atomic_store.int64": "*(volatile global {type}*){0} = {1}",
    }
    vote = "{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, 0xffffffff; }"
    preamble = assembly("ptx_ballot", vote, "rr")
    preamble["SHARED_ADDRESS"] = "#define SHARED_ADDRESS(p) (uint)(size_t)(p)"
    modes = ("shuffle", "idx", 31), ("shuffle_xor", "bfly", 31), ("shuffle_up", "up", 0)
    for op, mode, clamp in modes:
        text = f"shfl.sync.{mode}.b32 %0, %1, %2, {clamp}, 0xffffffff;"
        preamble |= assembly(f"ptx_{mode}", text, "rrr")
        operations[op] = f"as_{{type}}(ptx_{mode}(as_uint({{0}}), {{1}}))"
    return dialect.extended(operations, sub_group=32, preamble=preamble)
