"""Fourier transforms of any length, one axis after another.

A kernel is compiled for the length of a pass, which is smooth and at most a few thousand, and for
what happens at its ends. The batch, the strides, the direction and the norm are run-time arguments.
"""

from crosswire import gpu
from crosswire.gpu.fft.passes import Passes, View, padded_length
from crosswire.gpu.fft.stockham import Real
from crosswire.plugin import Answer, Call, Spec, Unsupported, dtypes, fourier
from crosswire.plugin.layout import fits_int32

LONGEST_CHIRP = 1 << 32
"""The square of half of a padded length must fit 63 bits."""
NARROW_ELEMENTS, NARROW_LENGTH = 1 << 30, 1 << 28
"""Below these, 32 bits index a scratch array, and count the quarter turns of a root."""


def kernel(call: Call) -> Answer:
    (x,), (out,), axes = call.inputs, call.outputs, call.params["axes"]
    lengths = dict(zip(axes, call.params["s"], strict=True))
    padded = {axis: padded_length(n) for axis, n in lengths.items()}
    if any(padded[axis] > max(n, LONGEST_CHIRP) for axis, n in lengths.items()):
        return Unsupported("a length over 2^31 must have no prime factor over 13")
    # This bounds each scratch array, as the output has at least half of each transform.
    most = max(2 * out.size * padded[axis] // n for axis, n in lengths.items())
    narrow = fits_int32(call) and most < NARROW_ELEMENTS and max(padded.values()) < NARROW_LENGTH
    dtype = dtypes.promote(out.dtype, dtypes.complex64)
    passes = Passes(call.device, dtype, dtypes.int32 if narrow else dtypes.int64)

    reals: dict[str, Real] = {"rfftn": "source", "irfftn": "target"}
    real, special = reals.get(call.op.name), axes[-1]
    # What is cut off is never read, and an axis is padded only when its turn comes.
    needed = lengths | ({special: lengths[special] // 2 + 1} if real == "target" else {})
    shape = [min(n, needed.get(axis, n)) for axis, n in enumerate(x.shape)]
    given, made = gpu.operands(call)
    source, result = View(given, x.strides), View(made, out.strides)
    between = result
    if real == "target" and axes[:-1]:
        between = passes.temporary(
            "spectrum", (*out.shape[:special], shape[special], *out.shape[special + 1 :])
        )
    order, sign = axes if real == "target" else axes[::-1], 1 if fourier.is_forward(call) else -1
    for axis in order:
        limit = shape[axis] if shape[axis] < needed[axis] else None
        shape[axis] = lengths[axis]
        target = result._replace(scale=fourier.factor(call)) if axis == order[-1] else between
        ends = source._replace(limit=limit, sign=sign), target._replace(sign=sign)
        passes.transform(tuple(shape), axis, *ends, real if axis == special else None)
        source, shape[axis] = between, out.shape[axis]
    scratch = tuple([Spec(call.device, dtype, (size,)) for size in passes.scratch.values()])
    name = "fft by convolution" if padded != lengths else "fft"
    count = len(passes.launches)
    return gpu.kernel(
        f"{name} in {count} pass{'es' * (count > 1)}", *passes.launches, scratch=scratch
    )
