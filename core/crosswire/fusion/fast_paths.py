"""Functions of float32 without a branch, which are right for all but unusual arguments.

A GPU's own division, root and sine each branch for their special cases. Nothing can overlap such a
branch, and a zero counts as special. So a loop program takes these paths for several values at
once, and one branch calls the GPU's own functions if any argument was unusual.

Quotients and roots are correctly rounded, except for dividends below 2^-102, whose remainder
underflows. Those quotients may be off by one unit in the last place.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial, reduce
from operator import and_
from typing import Any

from crosswire import lang
from crosswire.fusion.costs import is_picked
from crosswire.fusion.terms import Term
from crosswire.kernels.libm import trigonometric
from crosswire.lang import Value, cast, control, fma
from crosswire.lang.values import primitive
from crosswire.plugin import dtypes

MOST_AT_ONCE, MOST_EARLY_LOADS = 8, 72
"""Each argument stays in a register until the branch, and each load until its last use."""
LEAST_ROOT = 2.0**-50

Attempt = tuple[Any, Any]
"""A result, and whether it is right."""


def _reciprocal(x: Value) -> Attempt:
    rough = lang.approximate_reciprocal(x)
    error = fma(-x, rough, 1)
    return fma(rough, error, rough), abs(error) < 0.5


def _quotient(dividend: Value, divisor: Value) -> Attempt:
    """An overflow, or a dividend that is not finite, gives NaN."""
    inverse, is_right = _reciprocal(divisor)
    rough = dividend * inverse
    corrected = fma(fma(-divisor, rough, dividend), inverse, rough)
    return primitive("copysign", corrected, rough), is_right & (corrected == corrected)


def _root(x: Value) -> Attempt:
    """An argument that is negative, tiny or not finite gives no result above `LEAST_ROOT`."""
    inverse = primitive("approximate_rsqrt", lang.apply("fmax", x, LEAST_ROOT**2))
    rough = x * inverse
    corrected = fma(fma(-rough, rough, x), 0.5 * inverse, rough)
    return corrected, (corrected > LEAST_ROOT) | (x == 0)


def _sine(quarters: int, x: Value) -> Attempt:
    angle, own = trigonometric.near(x)
    return trigonometric.sine(angle, own + quarters), trigonometric.is_near(x)


_PATHS: dict[str, Callable[..., Attempt]] = {
    "reciprocal": _reciprocal,
    "divide": _quotient,
    "sqrt": _root,
    "sin": partial(_sine, 0),
    "cos": partial(_sine, 1),
}


def _has_one(term: Term) -> bool:
    """Whether a term has such a path on the device whose kernel is being written."""
    is_known = term.op == "apply" and term.data in _PATHS
    if not is_known or any(dtypes.widened(x.dtype) != dtypes.float32 for x in (term, *term.args)):
        return False
    return lang.target().has("approximate_rsqrt", dtypes.float32)


def batches(stages: Mapping[Term, Hashable]) -> dict[Term, list[Term]]:
    """For each term that has such a path, those that share its branch.

    ``stages`` has each term after its arguments. The terms of a batch are of one stage of the
    kernel, and none needs another.
    """
    rounds: dict[Term, int] = {}
    latest: dict[Hashable, list[Term]] = {}
    result = {}
    for term, stage in stages.items():
        rounds[term] = max([rounds.get(arg, 0) for arg in term.args], default=0)
        if _has_one(term):
            rounds[term] += 1
            if len(latest.setdefault(key := (stage, rounds[term]), [])) == MOST_AT_ONCE:
                latest[key] = []
            latest[key].append(term)
            result[term] = latest[key]
    return result


def early_loads(stages: Mapping[Term, Hashable]) -> dict[Hashable, list[Term]]:
    """The loads to make before each stage's first branch, as no compiler will move them past it."""
    found: dict[Hashable, list[Term]] = {}
    for term, stage in stages.items():
        if term.op == "load" and not is_picked(term):
            found.setdefault(stage, []).append(term)
    return {stage: loads for stage, loads in found.items() if len(loads) <= MOST_EARLY_LOADS}


def values(some: Sequence[Term], known: dict[Term, Any]) -> list[Any]:
    """The values of terms that have such paths, and whose arguments are known."""
    calls = [(term.data, [cast(known[x], dtypes.float32) for x in term.args]) for term in some]
    results, tests = zip(*[_PATHS[name](*args) for name, args in calls], strict=True)
    found = control.branch(
        reduce(and_, tests),
        lambda: [*results],
        lambda: [lang.apply(name, *args) for name, args in calls],
    )
    return [cast(value, term.dtype) for value, term in zip(found, some, strict=True)]
