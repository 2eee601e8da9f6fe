"""Arithmetic, comparisons, casts and fills: returned, and stored in place."""

import inspect
import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np

from crosswire.functions import elementwise
from crosswire.ops.elementwise import ELEMENTWISE
from crosswire.plugin import DType, HostArray, Shape, Spec, dtypes
from crosswire.plugin.dtypes import bfloat16, float16, float32, float64, int8, int32, int64, uint8
from crosswire.runtime.reference import REFERENCE
from crosswire.testing.case import Case, combinations
from crosswire.testing.families import HUGE_BATCH, LARGE
from crosswire.testing.samples import LAYOUTS, WRITABLE_LAYOUTS, Sample

_SHAPE = (37, 131)
# On real numbers these have one right result. The others may be a few roundings off.
_EXACT = (
    *("abs", "add", "ceil", "clip", "conj", "copysign", "floor", "maximum", "minimum"),
    *("multiply", "negative", "nextafter", "positive", "remainder", "round", "sign"),
    *("square", "subtract", "trunc"),
)
_EITHER_ZERO = ("clip", "maximum", "minimum", "sign")
_AROUND_THE_ENDS = (
    "np.resize(np.append([np.nan, np.inf, -np.inf, 1e30, -1e30, -0.9, 1.9], np.outer("
    "2.0 ** np.array([7, 8, 15, 16, 31, 32, 63, 64]), np.outer([1, -1], [1 - 2.0**-8, "
    "1 - 2.0**-24, 1 - 2.0**-53, 1, 1.5]))), shape)"
)
_ROUNDINGS = 8  # OpenCL allows 16 units in the last place, which is 8 eps or more.


def cases(full: bool) -> Iterator[Case]:
    for name in ELEMENTWISE:
        yield from _every_dtype(name, full)
    yield from _layouts(full)
    yield from _in_place(full)
    yield from _components(full)
    yield from _casts(full)
    yield from _saturating(full)
    yield from _large(full)
    yield from _known_answers(full)


def _arity(name: str) -> int:
    return len(inspect.signature(getattr(elementwise, name)).parameters)


def _takes(name: str, dtype: DType) -> bool:
    op = ELEMENTWISE[name]
    try:
        op.rule(op, REFERENCE, *[Spec(REFERENCE, dtype, (1,))] * _arity(name))
    except TypeError:
        return False
    return True


def _call(name: str, dtype: DType, shape: Shape, layout: str = "dense") -> Case:
    samples = dict.fromkeys("xyz"[: _arity(name)], Sample(dtype, shape, "special", layout))
    kind = dtypes.kind(dtype)
    # The standard leaves negative shifts and negative integer powers open.
    if kind in "iu" and name in ("pow", "bitwise_left_shift", "bitwise_right_shift"):
        samples["y"] = Sample(dtype, shape, "rng.integers(0, 70, shape)", layout)
    if name == "clip":
        samples["y"] = Sample(dtype, shape, "rng.integers(0, 2, shape)", layout)
        samples["z"] = Sample(dtype, shape, "rng.integers(1, 9, shape)", layout)
    slack = 4 * _ROUNDINGS if kind == "c" else 0 if name in _EXACT else _ROUNDINGS
    code = f"cw.{name}({', '.join(samples)})"
    if kind in "biu" and name in ("copysign", "nextafter"):
        # These are exact in the default float, which is not float64 on every device.
        of_floats = f"cw.{name}(cw.astype(x, z.dtype), cw.astype(y, z.dtype))"
        code = f"z = {code}; z == {of_floats}, cw.zeros_like(z)"
    scale = 1 if kind == "c" or name == "logaddexp" else 0  # Terms cancel in these.
    # The reference's float16 nextafter is NumPy's, which gives the first of two zeros.
    either_zero = name in _EITHER_ZERO or (name, dtype) == ("nextafter", float16)
    return Case(name, code, samples, slack, scale, signed_zeros=not either_zero)


def _every_dtype(name: str, full: bool) -> Iterator[Case]:
    """By default float32, and one dtype of each of the other groups."""
    others = ((float16, bfloat16, float64), (dtypes.bool_, *dtypes.INTEGERS), dtypes.COMPLEXES)
    for group in ((float32,), *others):
        if taken := [dtype for dtype in group if _takes(name, dtype)]:
            for _, dtype in combinations(full, name, [name], taken):
                for layout in ("dense", "strided", "reversed") if full else ("dense",):
                    yield _call(name, dtype, _SHAPE, layout)


def _layouts(full: bool) -> Iterator[Case]:
    for layout, dtype in combinations(full, "add", list(LAYOUTS), dtypes.ALL):
        x, y = Sample(dtype, (5, 7, 36), layout=layout), Sample(dtype, (5, 7, 36))
        yield Case("add", "x + y", {"x": x, "y": y})
    for layout in LAYOUTS:
        yield _call("multiply", float32, (5, 7, 36), layout)
        # Backends leave this to their libraries, whose strided paths differ from their dense ones.
        yield _call("acosh", dtypes.complex64, (5, 7, 36), layout)
    pairs: list[tuple[Shape, Shape]] = [
        ((), ()),
        ((1,), (1,)),
        ((0, 3), (3,)),
        ((9, 1), (1, 11)),
        ((4, 33, 16), (16,)),
        ((2, 1, 3, 1, 2, 5), (4, 1, 3, 2, 1)),
        ((HUGE_BATCH, 3), (HUGE_BATCH, 1)),
    ]
    for a, b in pairs:
        yield Case("subtract", "x - y", {"x": Sample(float32, a), "y": Sample(float32, b)})
    mixed = [(int8, float32), (uint8, int8), (float16, bfloat16), (dtypes.bool_, int32)]
    for left, right in itertools.combinations(dtypes.ALL, 2) if full else mixed:
        x, y = Sample(left, _SHAPE, "whole"), Sample(right, _SHAPE, "whole")
        yield Case("add", "x + y", {"x": x, "y": y})
    for dtype, layout in combinations(full, "where", _some(full), list(LAYOUTS)):
        x = Sample(dtype, _SHAPE, "special", layout)
        samples = {"c": Sample("bool", _SHAPE[1:]), "x": x, "y": x}
        yield Case("where", "cw.where(c, x, y), cw.where(c, x, True)", samples, signed_zeros=True)


def _some(full: bool) -> tuple[DType, ...]:
    """One dtype of each size."""
    return dtypes.ALL if full else (int8, bfloat16, float32, int64, dtypes.complex128)


def _in_place(full: bool) -> Iterator[Case]:
    for layout, dtype in combinations(full, "+=", WRITABLE_LAYOUTS, dtypes.ALL):
        x, y = Sample(dtype, _SHAPE, layout=layout), Sample(dtype, _SHAPE)
        yield Case("add", "x += y; x", {"x": x, "y": y})
        yield Case("astype", "x[...] = y; x", {"x": x, "y": y})
    for dtype, layout in combinations(full, "fill", _some(full), WRITABLE_LAYOUTS):
        yield Case("astype", "x[1:, ::3] = 1; x", {"x": Sample(dtype, _SHAPE, layout=layout)})
    x = Sample(float32, (64, 64))
    yield Case("multiply", "x *= x; x", {"x": x})
    yield Case("add", "x += x.T; x", {"x": x})
    yield Case("add", "x += y; x", {"x": Sample(float16, (64, 64), "whole"), "y": x}, slack=1)


def _components(full: bool) -> Iterator[Case]:
    """``real`` and ``imag`` are views in another dtype. A write to one spares the other."""
    for layout, dtype in combinations(full, "real", WRITABLE_LAYOUTS, dtypes.COMPLEXES):
        part = Sample(dtypes.real_of(dtype), _SHAPE, "special")
        inputs = {"z": Sample(dtype, _SHAPE, layout=layout), "x": part, "y": part}
        code = "z[...].real = x; z[::-1].imag[::-1] = y; z.real, cw.imag(z)"
        yield Case("astype", code, inputs, expect=lambda z, x, y: (x, y), signed_zeros=True)
    for shape in ((), (1,), _SHAPE):
        numbers = {"z": Sample(dtypes.complex64, shape, "rng.integers(0, 9, shape) + 2j")}
        code = "z[...].imag += z.real; z * 1"
        yield Case("add", code, numbers, expect=lambda z: z + 1j * z.real)


def _casts(full: bool) -> Iterator[Case]:
    for turn in range(1 if full else 2):
        for source, target in combinations(full, f"cast {turn}", dtypes.ALL, dtypes.ALL):
            if source.kind == "c" and target.kind not in "bc":
                continue
            x = Sample(source, _SHAPE, "special")
            # A cast to 16 bits may go through float32, and so round twice.
            slack = 1 if target in dtypes.HALVES and source != float32 else 0
            yield Case("astype", f"cw.astype(x, cw.{target})", {"x": x}, slack, signed_zeros=True)
    for half in dtypes.HALVES:
        x = Sample(float32, _SHAPE, "special")
        yield Case("astype", f"cw.astype(x, cw.{half})", {"x": x}, signed_zeros=True)
        every = Sample(half, (2**16,), "np.arange(2**16, dtype='u2').view(dtype)")
        yield Case("astype", "cw.astype(x, cw.float32)", {"x": every}, signed_zeros=True)
    yield Case("index", "apply_op('index', shape=(3, 5, 70), device=cw.device())")


def _saturating(full: bool) -> Iterator[Case]:
    """A float beyond an integer's range gives the nearer end, and NaN gives 0."""
    for target, source in combinations(full, "saturate", dtypes.INTEGERS, dtypes.FLOATS):
        for size in (99, HUGE_BATCH) if full or target in (uint8, int32) else (99,):
            x = {"x": Sample(source, (size,), _AROUND_THE_ENDS)}
            code = f"y = cw.empty_like(x, dtype=cw.{target}); y[::-1] = x; "
            code += f"cw.astype(x, cw.{target}), y[::-1]"
            yield Case("astype", code, x, expect=partial(_saturated, target))
    far = {"x": Sample(float32, (4,), [np.nan, np.inf, -np.inf, 1e30])}
    for dtype in (int32, int64, dtypes.uint64):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        code = f"fused(lambda f, x: f.cast(f('abs', x), cw.{dtype}), x), cw.astype(x, cw.{dtype})"
        right = np.array([0, high, high, high], dtype), np.array([0, high, low, high], dtype)
        yield Case("astype", code, far, expect=right)


def _saturated(dtype: DType, x: HostArray) -> tuple[HostArray, HostArray]:
    """In Python's integers, which are exact."""
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    right = np.array([int(min(max(v, low), high)) if v == v else 0 for v in x.tolist()], dtype)
    return right, right


def _large(full: bool) -> Iterator[Case]:
    chosen = [("add", float32), ("exp", float32), ("multiply", float16), ("floor_divide", int32)]
    every = [(name, d) for name in ELEMENTWISE for d in (float32, int32) if _takes(name, d)]
    for name, dtype in every if full else chosen:
        yield _call(name, dtype, (LARGE,))
    x = Sample(float32, (1031, 1021))
    for layout in LAYOUTS if full else ("offset", "transposed", "reversed"):
        yield Case("add", "x += y; x", {"x": x, "y": Sample(float32, x.shape, layout=layout)})
    yield Case("multiply", "x * y", {"x": x, "y": Sample(float32, (1031, 1))})
    yield Case("astype", "x[...] = y.T; x", {"x": x, "y": Sample(float32, (1021, 1031))})
    yield Case("add", "x[1:] += x[:-1]; x", {"x": Sample(float32, (LARGE,))})


def _known_answers(full: bool) -> Iterator[Case]:
    for dtype in (int8, int32, int64):
        low = np.iinfo(dtype).min
        ends = {"x": Sample(dtype, (2,), [7, low]), "y": Sample(dtype, (2,), [0, -1])}
        yield Case("floor_divide", "x // y", ends, expect=[0, low])
        yield Case("remainder", "x % y", ends, expect=[0, 0])
    yield Case("bitwise_left_shift", "x << 32", {"x": Sample(int32, (3,), 1)}, expect=0)
    for dtype in (float32, float64):
        yield Case("floor_divide", "x // 0.1", {"x": Sample(dtype, (3,), 1)}, expect=9)
    kinds = "s = x + 1, x + 1.0, x + True; assert [y.dtype.kind for y in s] == list('ifi'); s"
    yield Case("add", kinds, {"x": Sample(int8, (3,), 127)}, expect=(-128, 128, -128))
    ones = {"x": Sample(float32, (3,), 1)}
    yield Case("multiply", "x * 0.0, x * -0.0", ones, expect=(0.0, -0.0), signed_zeros=True)
    counting = {"x": Sample(int32, (4,), [1, 2, 3, 4])}
    yield Case("add", "x[1:] += x[:-1]; x", counting, expect=[1, 3, 5, 7])
    for size in (2**31 + 5, 2**32 + 5) if full else ():
        code = f"x = cw.ones({size}, dtype=cw.int8); x += 2; x[:4], x[-4:]"
        yield Case("add", code, expect=(3, 3), memory=size * 3 // 2)
