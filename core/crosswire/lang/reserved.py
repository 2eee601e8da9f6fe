"""The words that generated source must not use as names, in any C-like dialect."""

from crosswire.lang import ir

_SCALARS = (
    "char uchar short ushort int uint long ulong longlong ulonglong half float double quad bool"
)
_KEYWORDS = """
alignas alignof and and_eq asm auto bitand bitor break case catch class compl complex concept
const constant consteval constexpr constinit continue decltype default delete do else enum
explicit export extern false for friend generic given global goto if imaginary inline kernel linux
local main mutable namespace new noexcept not not_eq nullptr operator or or_eq pipe private
protected public read_only read_write register requires restrict return signed sizeof static
struct switch template this throw true try typedef typeid typename typeof uniform union unix
unsigned unused using vec_step virtual void volatile while write_only xor xor_eq size_t ptrdiff_t
event_t sampler_t image2d_t image3d_t dim3
"""
# A local would hide a function that the kernel calls. OpenCL has some of the others as macros, and
# refuses a kernel that is named like any.
_FUNCTIONS = """
abs_diff add_sat all any atomic_add atomic_max atomic_min barrier bit_cast bitselect clamp clock clz
cross ctz degrees distance dot exp10 fabs fdim fmax fmin fmod fract frexp hadd isfinite isinf isnan
ldexp length logb mad max memcpy memset min mix modf mul_hi nan norm normalize popcount pown powr
prefetch printf radians remainder rootn rotate round select shuffle sign signbit sincos smoothstep
step upsample
"""
RESERVED = frozenset(
    [f"{name}{count}" for name in _SCALARS.split() for count in ("", 1, 2, 3, 4, 8, 16)]
    + [*_KEYWORDS.split(), *_FUNCTIONS.split(), *ir.MATH]
)
