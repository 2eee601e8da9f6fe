"""Stores of short rows, each of which one work-item holds."""

from typing import Any

from crosswire import lang
from crosswire.gpu.common import vectors
from crosswire.lang import Pointer, Value


def store_staged(out: Pointer, rows: Value, values: list[Any]) -> None:
    """Write a dense output, of which each work-item holds the row with its own number.

    Neighbours would each store to another sector. So they line their rows up in shared memory,
    and store them as the one run that they are.
    """
    length, group, lanes = len(values), lang.group_size(), lang.target().sub_group
    span = lanes if lanes > 1 else group
    lane = lang.local_id() % span
    run = lang.shared(out.dtype, group * length) + (lang.local_id() - lane) * length
    for i, value in enumerate(values):
        run[lane * length + i] = value
    (lang.sub_group_barrier if lanes > 1 else lang.barrier)()
    first = (lang.group_id() * group + lang.local_id() - lane) * length
    for i in lang.unrolled(0, length * span, span):
        if i < rows * length - first - lane:
            vectors.as_stored(out)[first + lane + i] = vectors.as_stored(run)[lane + i]
