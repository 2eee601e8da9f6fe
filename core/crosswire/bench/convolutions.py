"""Layers of vision and audio networks, beside PyTorch."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import crosswire as cw
from crosswire.bench import cases, peers, race
from crosswire.bench.cases import Case
from crosswire.bench.timing import Row
from crosswire.plugin import Device, DType, HostArray, Shape, dtypes

LAYERS: dict[str, tuple[str, Shape, Shape, dict[str, int]]] = {
    "ResNet stem": ("conv", (3, 224, 224), (64, 3, 7, 7), {"stride": 2, "padding": 3}),
    "ResNet 3×3 at 56²": ("conv", (64, 56, 56), (64, 64, 3, 3), {"padding": 1}),
    "ResNet 3×3 stride 2": ("conv", (128, 56, 56), (128, 128, 3, 3), {"stride": 2, "padding": 1}),
    "ResNet 3×3 at 14²": ("conv", (256, 14, 14), (256, 256, 3, 3), {"padding": 1}),
    "ResNet 3×3 at 7²": ("conv", (512, 7, 7), (512, 512, 3, 3), {"padding": 1}),
    "ResNet 1×1 at 56²": ("conv", (64, 56, 56), (256, 64, 1, 1), {}),
    "ResNet 1×1 at 14²": ("conv", (1024, 14, 14), (256, 1024, 1, 1), {}),
    "ResNeXt 32 groups": ("conv", (256, 28, 28), (256, 8, 3, 3), {"padding": 1, "groups": 32}),
    "MobileNet depthwise": ("conv", (144, 56, 56), (144, 1, 3, 3), {"padding": 1, "groups": 144}),
    "MobileNet depthwise stride 2": (
        "conv",
        (96, 112, 112),
        (96, 1, 3, 3),
        {"stride": 2, "padding": 1, "groups": 96},
    ),
    "MobileNet depthwise 5×5": (
        "conv",
        (672, 14, 14),
        (672, 1, 5, 5),
        {"padding": 2, "groups": 672},
    ),
    "MobileNet 1×1": ("conv", (144, 56, 56), (24, 144, 1, 1), {}),
    "audio 80 bands": ("conv", (80, 3000), (384, 80, 3), {"padding": 1}),
    "audio dilated": ("conv", (64, 8192), (64, 64, 7), {"padding": 9, "dilation": 3}),
    "audio to one channel": ("conv", (32, 32768), (1, 32, 7), {"padding": 3}),
    "transposed audio": ("conv_transpose", (256, 256), (256, 128, 16), {"stride": 8, "padding": 4}),
    "transposed 4×4": (
        "conv_transpose",
        (128, 32, 32),
        (128, 64, 4, 4),
        {"stride": 2, "padding": 1},
    ),
    "video 3×3×3": ("conv", (32, 8, 28, 28), (64, 32, 3, 3, 3), {"padding": 1}),
    "max pool": ("max_pool", (64, 112, 112), (), {"kernel_size": 3, "stride": 2, "padding": 1}),
    "average pool": ("avg_pool", (128, 56, 56), (), {"kernel_size": 2}),
}
"""The function, the shapes of one item of the batch and of the weight, and the keywords."""
BATCHES = {"gpu": (1, 32), "cpu": (1, 8)}


def case(label: str, batch: int, dtype: DType) -> Case:
    """The last item of the batch is checked, against the reference device in float64."""
    name, item, weight, named = LAYERS[label]
    filters = weight[name == "conv_transpose" :][:1]
    shapes = [(batch, *item), weight, filters][: 3 if weight else 1]

    def truth(inputs: Sequence[Any]) -> HostArray:
        given = inputs[0][-1:], *inputs[1:]
        wide = [cw.asarray(x.astype(dtypes.float64), device="reference") for x in given]
        return cw.to_numpy(getattr(cw.nn, name)(*wide, **named))

    return Case(
        "conv",
        f"{label}, batch {batch}, {dtype}",
        name,
        lambda: [cases.values(shape, dtype, 7 * i) for i, shape in enumerate(shapes)],
        truth,
        cases.tolerance(dtype, 7 + 2 * math.sqrt(math.prod(weight[1:]))),
        dict(named),
        checked=slice(-1, None),
        dtype=dtype,
    )


def rows(device: Device) -> Iterator[Row]:
    libraries, on_gpu = peers.contestants(device, ("torch",)), device.info.kind == "gpu"
    for dtype in (dtypes.float32, dtypes.float16)[: 1 + on_gpu]:
        for batch in BATCHES["gpu" if on_gpu else "cpu"]:
            yield from (race.race(case(label, batch, dtype), libraries) for label in LAYERS)
