"""NVIDIA's instructions as inline assembly, which CUDA C++ and NVIDIA's OpenCL C both take."""

from crosswire.lang.dialects.dialect import Dialect

_TYPES = {"f": "float", "d": "double", "r": "unsigned", "h": "unsigned short"}
"""By the letter of a register's constraint."""
_FAST_FLOAT64 = (60, 70, 80, 90, 100)
"""The compute capabilities of P100, V100, A100, H100 and B200."""


def assembly(name: str, text: str, registers: str) -> dict[str, str]:
    """The ``preamble`` of a function of one instruction. The first register is its result."""
    result, given = registers[0], registers[1:]
    parameters = ", ".join(f"{_TYPES[letter]} x{k}" for k, letter in enumerate(given))
    inputs = ", ".join(f'"{letter}"(x{k})' for k, letter in enumerate(given))
    keyword = "asm volatile" if ".sync" in text else "asm"
    body = f'{_TYPES[result]} r; {keyword}("{text}" : "={result}"(r) : {inputs}); return r;'
    return {name: f"FUNCTION {_TYPES[result]} {name}({parameters}) {{ {body} }}"}


_RECIPROCALS = {
    **assembly("ptx_reciprocal", "rcp.approx.ftz.f32 %0, %1;", "ff"),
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
    }
    fast = dialect.float64 and generation in _FAST_FLOAT64
    dialect = dialect.extended(reciprocals, preamble=_RECIPROCALS, fast_float64=fast)
    power = assembly("ptx_exp2", "ex2.approx.ftz.f32 %0, %1;", "ff")
    dialect = dialect.extended({"approximate_exp2.float32": "ptx_exp2({0})"}, preamble=power)
    agreeing = assembly("ptx_agreeing", _AGREEING, "rr")
    dialect = dialect.extended({"agreeing": "ptx_agreeing({0})"}, preamble=agreeing)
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
        dialect = dialect.extended(operations, preamble=preamble)
    return dialect
