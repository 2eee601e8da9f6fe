"""NVIDIA's instructions as inline assembly, which CUDA C++ and NVIDIA's OpenCL C both take."""

from crosswire.lang.dialects.dialect import Dialect

_TYPES = {"f": "float", "d": "double", "r": "unsigned", "h": "unsigned short", "l": "size_t"}
"""By the letter of a register's constraint."""
_FAST_FLOAT64 = (60, 70, 80, 90, 100)
"""The compute capabilities of P100, V100, A100, H100 and B200."""


def assembly(name: str, text: str, registers: str) -> dict[str, str]:
    """The ``preamble`` of a function of one instruction. The first register is its result."""
    result, (parameters, inputs) = registers[0], _inputs(registers[1:])
    keyword = "asm volatile" if ".sync" in text or ".global" in text else "asm"
    body = f'{_TYPES[result]} r; {keyword}("{text}" : "={result}"(r) : {inputs}); return r;'
    return {name: f"FUNCTION {_TYPES[result]} {name}({parameters}) {{ {body} }}"}


def _inputs(registers: str) -> tuple[str, str]:
    """The parameters of a function, and the same as the inputs of its assembly."""
    parameters = [f"{_TYPES[letter]} x{k}" for k, letter in enumerate(registers)]
    inputs = [f'"{letter}"(x{k})' for k, letter in enumerate(registers)]
    return ", ".join(parameters), ", ".join(inputs)


def _product(depth: int, kind: str, operands: str, added: str) -> str:
    name = f"mma.sync.aligned.m16n8k{depth}.row.col.f32.{kind}.{kind}.f32"
    return f"{name} {_FOUR}, {operands}, {added};"


_FOUR, _ADDED = "{%0, %1, %2, %3}", "{%10, %11, %12, %13}"
_TURING_PRODUCT = _product(8, "f16", "{%4, %5}, {%8}", _ADDED)
_TURING_PRODUCT += _product(8, "f16", "{%6, %7}, {%9}", _FOUR)
_OF_BYTES = (
    f"mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {_FOUR}, "
    "{%4, %5, %6, %7}, {%8, %9}, {0, 0, 0, 0};"
)
_COPIES = {
    "start_copy": 'asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" '
    ':: "r"(SHARED_ADDRESS({0})), "l"({1}), "r"({2}) : "memory")',
    "await_copies": 'asm volatile("cp.async.wait_all;" ::: "memory")',
}
_PREFETCH_RUN = 'asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"({0}), "r"({1}))'
_RECIPROCALS = {
    **assembly("ptx_reciprocal", "rcp.approx.ftz.f32 %0, %1;", "ff"),
    **assembly("ptx_rsqrt", "rsqrt.approx.ftz.f32 %0, %1;", "ff"),
    # This one gives 20 bits, and a step of third order gives the rest.
    **assembly("ptx_rough_reciprocal", "rcp.approx.ftz.f64 %0, %1;", "dd"),
    "refined_reciprocal": "FUNCTION double refined_reciprocal(double x) "
    "{ const double y = ptx_rough_reciprocal(x), e = fma(-x, y, 1.0); "
    "return fma(y, fma(e, e, e), y); }",
}
# Given as C, the test is computed twice and the complement becomes a choice of two masks.
_AGREEING = (
    "{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, 0xffffffff; "
    "@!p not.b32 %0, %0; }"
)


def with_newer_instructions(dialect: Dialect, generation: int) -> Dialect:
    """Adds what a compute capability, such as 90, has for arithmetic."""
    reciprocals = {
        "approximate_reciprocal.float32": "ptx_reciprocal({0})",
        "approximate_reciprocal.float64": "refined_reciprocal({0})",
        "approximate_rsqrt.float32": "ptx_rsqrt({0})",
    }
    fast = dialect.float64 and generation in _FAST_FLOAT64
    dialect = dialect.extended(reciprocals, preamble=_RECIPROCALS, fast_float64=fast)
    power = assembly("ptx_exp2", "ex2.approx.ftz.f32 %0, %1;", "ff")
    dialect = dialect.extended({"approximate_exp2.float32": "ptx_exp2({0})"}, preamble=power)
    agreeing = assembly("ptx_agreeing", _AGREEING, "rr")
    dialect = dialect.extended({"agreeing": "ptx_agreeing({0})"}, preamble=agreeing)
    permute = assembly("ptx_permute", "prmt.b32 %0, %1, %2, %3;", "rrrr")
    dialect = dialect.extended({"permute_bytes": "ptx_permute({0}, {1}, {2})"}, preamble=permute)
    # Given as C, a constant mask and constant bits take an instruction each.
    choice = assembly("ptx_select_bits", "lop3.b32 %0, %1, %2, %3, 0xca;", "rrrr")
    dialect = dialect.extended({"select_bits": "ptx_select_bits({0}, {1}, {2})"}, preamble=choice)
    dialect = _with_streams(dialect)
    if generation >= 61:
        dot = assembly("ptx_dot4", "dp4a.s32.s32 %0, %1, %2, %3;", "rrrr")
        dialect = dialect.extended({"dot4": "(int)ptx_dot4({0}, {1}, {2})"}, preamble=dot)
        dot = assembly("ptx_mixed_dot4", "dp4a.u32.s32 %0, %1, %2, %3;", "rrrr")
        operations = {"mixed_dot4": "(int)ptx_mixed_dot4({0}, {1}, {2})"}
        dialect = dialect.extended(operations, preamble=dot)
    if generation >= 80:
        operations = {
            "maximum.float32": "ptx_max({0}, {1})",
            "minimum.float32": "ptx_min({0}, {1})",
            "to_bfloat16": "({type})ptx_bfloat16({0})",
        }
        preamble = {
            **assembly("ptx_max", "max.NaN.f32 %0, %1, %2;", "fff"),
            **assembly("ptx_min", "min.NaN.f32 %0, %1, %2;", "fff"),
            # The instruction for a pair has four times the rate of that for one.
            **assembly("ptx_bfloat16", "cvt.rn.bf16x2.f32 %0, %1, %1;", "rf"),
        }
        dialect = dialect.extended(operations | _COPIES, preamble=preamble)
    if generation >= 90:
        dialect = dialect.extended({"prefetch_run": _PREFETCH_RUN})
    return _with_fragments(dialect, generation) if generation >= 75 else dialect


def _with_vector(dialect: Dialect, op: str, text: str, registers: str, arguments: str) -> Dialect:
    """Adds an instruction whose ``registers`` are those of its results, a space, and the others."""
    (results, given), name = registers.split(), f"ptx_{op.replace('.', '_')}"
    kind, dtype = {"f": ("float", "float32"), "r": ("uint", "uint32")}[results[0]]
    vector = dialect.vector.format(type=kind, dtype=dtype, count=len(results))
    names = "abcd"[: len(results)]
    (parameters, inputs), items = _inputs(given), ", ".join(names)
    outputs = ", ".join(f'"={results[0]}"({each})' for each in names)
    function = (
        f"FUNCTION {vector} {name}({parameters}) {{ {_TYPES[results[0]]} {items}; "
        f'asm volatile("{text}" : {outputs} : {inputs} : "memory"); '
        f"return {dialect.new_vector.format(vector=vector, items=items)}; }}"
    )
    return dialect.extended({op: f"{name}({arguments})"}, preamble={name: function})


def _with_streams(dialect: Dialect) -> Dialect:
    """Loads whose lines are the first to leave the caches, and prefetches."""
    for dtype, letter in ("uint8", "r"), ("uint16", "h"), ("uint32", "r"):
        name = f"ptx_stream_{dtype}"
        load = assembly(name, f"ld.global.cs.u{dtype[4:]} %0, [%1];", f"{letter}l")
        dialect = dialect.extended({f"stream1.{dtype}": f"{name}((size_t){{0}})"}, preamble=load)
    for count, results in (2, "{%0, %1}"), (4, _FOUR):
        text, registers = f"ld.global.cs.v{count}.u32 {results}, [%{count}];", f"{'r' * count} l"
        dialect = _with_vector(dialect, f"stream{count}.uint32", text, registers, "(size_t){0}")
    return dialect.extended({"prefetch": 'asm volatile("prefetch.global.L2 [%0];" :: "l"({0}))'})


def _with_fragments(dialect: Dialect, generation: int) -> Dialect:
    for op, how in ("load_fragment", ""), ("load_transposed_fragment", ".trans"):
        text = f"ldmatrix.sync.aligned.m8n8.x4{how}.shared.b16 {_FOUR}, [%4];"
        dialect = _with_vector(dialect, op, text, "rrrr r", "SHARED_ADDRESS({0})")
    fma = assembly("ptx_fma_pairs", "fma.rn.f16x2 %0, %1, %2, %3;", "rrrr")
    dialect = dialect.extended({"fma_pairs": "ptx_fma_pairs({0}, {1}, {2})"}, preamble=fma)
    products = {"float16": _TURING_PRODUCT}
    for name, short in [("float16", "f16"), ("bfloat16", "bf16")] * (generation >= 80):
        products[name] = _product(16, short, "{%4, %5, %6, %7}, {%8, %9}", _ADDED)
        pair = assembly(f"ptx_pair_{name}", f"cvt.rn.{short}x2.f32 %0, %2, %1;", "rff")
        dialect = dialect.extended(
            {f"pair_{name}": f"ptx_pair_{name}({{0}}, {{1}})"}, preamble=pair
        )
    if generation >= 80:
        arguments = ", ".join(f"{{{k}}}" for k in range(6))
        dialect = _with_vector(
            dialect, "multiply_int8_fragments", _OF_BYTES, "rrrr rrrrrr", arguments
        )
    arguments = ", ".join(f"{{{k}}}" for k in range(10))
    for name, text in products.items():
        op = f"multiply_{name}_fragments"
        dialect = _with_vector(dialect, op, text, "ffff rrrrrrffff", arguments)
    return dialect
