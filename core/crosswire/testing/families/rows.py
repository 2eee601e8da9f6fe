"""Softmax and the norms."""

from collections.abc import Iterator

from crosswire.plugin import DType, Shape, dtypes
from crosswire.plugin.dtypes import float16, float32
from crosswire.testing.case import Case, combinations
from crosswire.testing.families import HUGE_BATCH
from crosswire.testing.samples import LAYOUTS, Sample

_SHAPES: list[Shape] = [
    (37, 131),
    (9, 1),
    (HUGE_BATCH, 3),
    (300, 1023),
    (9, 1025),
    (260, 4096),
    (3, 50257),
    (2, 128256),
    (2, 5, 64),
    (0, 8),
]
_OPERANDS = {"softmax": "x", "log_softmax": "x", "rms_norm": "xw", "layer_norm": "xwb"}
_NOISE = "3 * rng.normal(size=shape)"


def _call(
    name: str,
    dtype: DType,
    shape: Shape,
    values: str = _NOISE,
    layout: str = "dense",
    more: str = "",
) -> Case:
    samples = dict.fromkeys(_OPERANDS[name], Sample(dtype, shape[-1:]))
    samples["x"] = Sample(dtype, shape, values, layout)
    code = f"cw.nn.{name}({', '.join(samples)}{more})"
    return Case(name, code, samples, slack=32, scale=0 if name in ("softmax", "rms_norm") else 2)


def cases(full: bool) -> Iterator[Case]:
    for name in _OPERANDS:
        for shape in _SHAPES if full or name == "softmax" else _SHAPES[len(name) % 3 :: 3]:
            yield _call(name, float32, shape)
        others = (*dtypes.HALVES, dtypes.float64)
        for dtype, shape, layout in combinations(full, name, others, _SHAPES[:6], list(LAYOUTS)):
            yield _call(name, dtype, shape, layout=layout)
    for layout in LAYOUTS:
        yield _call("softmax", float32, (37, 128), layout=layout)
    for shape, axis in (((131, 37), 0), ((5, 300, 700), 1)):
        yield _call("softmax", float32, shape, more=f", axis={axis}")
    for shape in ((37, 131), (260, 4096)):
        for name in ("softmax", "log_softmax", "layer_norm"):
            yield _call(name, float32, shape, f"rng.choice([-1e7, 1e4], (shape[0], 1)) + {_NOISE}")
        hidden = "(rng.random(shape) < 0.5) | (np.arange(shape[0]) == 2)[:, None]"
        for name in ("softmax", "log_softmax"):
            yield _call(name, float32, shape, f"np.where({hidden}, -np.inf, {_NOISE})")
        yield _call("rms_norm", float16, shape, "300 + rng.normal(size=shape)")
    plain = {"x": Sample(float32, (37, 131))}
    yield Case("rms_norm", "cw.nn.rms_norm(x, eps=0.5)", plain, 32)
    yield Case("layer_norm", "cw.nn.layer_norm(x)", plain, 32, 2)
