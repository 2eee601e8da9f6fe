"""Fourier transforms."""

from collections.abc import Iterator

import numpy as np

from crosswire.plugin import Shape, dtypes
from crosswire.testing.case import Case, combinations
from crosswire.testing.families import HUGE_BATCH
from crosswire.testing.samples import LAYOUTS, Sample

_CALLS: list[tuple[Shape, str]] = [
    ((9, 64), "axes=(1,)"),
    ((131, 6), "axes=(0,), norm='ortho'"),
    ((4, 12, 10), "s=(16, 7), axes=(2, 1), norm='ortho'"),
    ((6, 5, 8), "norm='forward'"),
    ((HUGE_BATCH, 4), "axes=(1,)"),
    ((0, 8), "axes=(1,)"),
]


def cases(full: bool) -> Iterator[Case]:
    for name in ("fftn", "ifftn", "rfftn", "irfftn"):
        taken = (dtypes.float32, dtypes.float64) if name == "rfftn" else dtypes.COMPLEXES
        for (shape, options), dtype, layout in combinations(full, name, _CALLS, taken, [*LAYOUTS]):
            x = {"x": Sample(dtype, shape, layout=layout)}
            # Errors are in proportion to a typical output, which is at most this.
            scale = np.sqrt(min(np.prod(shape), 512))
            yield Case(name, f"cw.fft.{name}(x, {options})", x, 8, scale)
