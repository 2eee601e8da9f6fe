"""Ops made by `define_op`: each of their samples in every layout, against their definition."""

import inspect
from collections.abc import Iterator

import numpy as np

from crosswire.plugin.call import OPS
from crosswire.plugin.custom import with_defaults
from crosswire.testing.case import Case
from crosswire.testing.samples import LAYOUTS, Sample

_SLACK = 32


def cases(full: bool) -> Iterator[Case]:
    for op in list(OPS.values()):
        for given in op.samples() if op.samples else ():
            if isinstance(given, Case):
                yield given
                continue
            *given, named = given if isinstance(given[-1], dict) else (*given, {})
            assert op.portable is not None
            operands, params = with_defaults(inspect.signature(op.portable), given, named)
            arrays = {f"x{i}": x for i, x in enumerate(operands) if isinstance(x, np.ndarray)}
            words = [f"x{i}" if f"x{i}" in arrays else repr(x) for i, x in enumerate(operands)]
            words += [f"{key}={value!r}" for key, value in params.items()]
            code = f"apply_op({op.name!r}, {', '.join(words)})"
            for layout in LAYOUTS:
                samples = {name: Sample(x.dtype, x.shape, x, layout) for name, x in arrays.items()}
                yield Case(op.name, code, samples, _SLACK, scale=1)
