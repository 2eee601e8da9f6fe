"""SiLU and the rotary embedding. Each is an elementwise program, so it needs no kernel of its own.

``rope_angles(positions, frequencies, signs, dtype=)`` gives the cosine and the signed sine of each
angle. It is apart from ``rope(x, partners, cosines, sines)`` so that heads and, under ``jit``,
layers share it.
"""

from crosswire.ops import checks
from crosswire.plugin import Call, Device, DType, Op, Spec, dtypes
from crosswire.plugin.program import Builder


def _call(
    op: Op, device: Device, inputs: tuple[Spec, ...], f: Builder, *values: int, **params: DType
) -> Call:
    checks.require_arrays(op, *inputs)
    for spec in inputs:
        checks.require_kind(op, spec.dtype, "biuf")
    shape, program = checks.broadcast(*[spec.shape for spec in inputs]), f.finish(*values)
    outputs = tuple([Spec(device, f.dtype(value), shape) for value in values])
    operations = outputs[0].size * len(program.steps)
    return Call(op, device, inputs, outputs, params, program, shape, operations)


def _silu(op: Op, device: Device, x: Spec) -> Call:
    dtype, f = checks.floating(device, x.dtype), Builder([x.dtype])
    wide = f.cast(0, dtypes.widened(dtype))
    below = f("add", f("exp", f("negative", wide)), f.constant(1, f.dtype(wide)))
    return _call(op, device, (x,), f, f.cast(f("divide", wide, below), dtype))


def _angles(op: Op, device: Device, *inputs: Spec, dtype: DType) -> Call:
    f = Builder([spec.dtype for spec in inputs])
    # In float32, an angle at position 100,000 would be off by 0.004.
    position, frequency = (f.cast(value, device.default_float) for value in (0, 1))
    angle = f("multiply", position, frequency)
    cosine, sine = (f.cast(f(name, angle), dtype) for name in ("cos", "sin"))
    return _call(op, device, inputs, f, cosine, f("multiply", sine, f.cast(2, dtype)), dtype=dtype)


def _rope(op: Op, device: Device, *inputs: Spec) -> Call:
    f = Builder([spec.dtype for spec in inputs])
    x, partner = (f.cast(value, f.dtype(2)) for value in (0, 1))
    turned = f("add", f("multiply", x, 2), f("multiply", partner, 3))
    return _call(op, device, inputs, f, f.cast(turned, inputs[0].dtype))


SILU = Op("silu", "nn", _silu)
ROPE_ANGLES = Op("rope_angles", "nn", _angles)
ROPE = Op("rope", "nn", _rope)
