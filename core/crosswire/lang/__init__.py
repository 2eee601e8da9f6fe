"""The kernel language. These names are its group level, in which tuned GPU kernels are written.

A kernel is a Python function that is run once, to trace it. What depends on the launch is a `Value`
or a `Pointer`, and everything else is ordinary Python, which is evaluated there and then.
"""

from crosswire.lang import fragments
from crosswire.lang.atomics import (
    atomic_add,
    atomic_compare_exchange,
    atomic_exchange,
    atomic_load,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_store,
)
from crosswire.lang.complexes import make_complex
from crosswire.lang.conversions import cast
from crosswire.lang.elementwise import apply, where
from crosswire.lang.groups import (
    agreeing,
    await_copies,
    ballot,
    barrier,
    fence,
    group_count,
    group_id,
    group_size,
    keep_resident,
    local_id,
    loop,
    shuffle,
    shuffle_up,
    shuffle_xor,
    start_late,
    sub_group_barrier,
    target,
    unrolled,
)
from crosswire.lang.intrinsics import (
    approximate_divide,
    approximate_exp2,
    approximate_reciprocal,
    cospi,
    count_ones,
    dot4,
    fma,
    leading_zeros,
    look_up,
    multiply_high,
    permute_bytes,
    rsqrt,
    select_bits,
    sinpi,
)
from crosswire.lang.pointers import Pointer, private, shared
from crosswire.lang.teams import Team
from crosswire.lang.tracing import compile_time, function
from crosswire.lang.values import Value

__all__ = [
    "Pointer",
    "Team",
    "Value",
    "agreeing",
    "apply",
    "approximate_divide",
    "approximate_exp2",
    "approximate_reciprocal",
    "atomic_add",
    "atomic_compare_exchange",
    "atomic_exchange",
    "atomic_load",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_store",
    "await_copies",
    "ballot",
    "barrier",
    "cast",
    "compile_time",
    "cospi",
    "count_ones",
    "dot4",
    "fence",
    "fma",
    "fragments",
    "function",
    "group_count",
    "group_id",
    "group_size",
    "keep_resident",
    "leading_zeros",
    "local_id",
    "look_up",
    "loop",
    "make_complex",
    "multiply_high",
    "permute_bytes",
    "private",
    "rsqrt",
    "select_bits",
    "shared",
    "shuffle",
    "shuffle_up",
    "shuffle_xor",
    "sinpi",
    "start_late",
    "sub_group_barrier",
    "target",
    "unrolled",
    "where",
]
