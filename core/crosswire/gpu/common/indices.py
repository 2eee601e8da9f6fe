"""Indices that come from an array, and so may be anything."""

from typing import Any

from crosswire.lang import Pointer, Value, where
from crosswire.plugin.dtypes import int64


def resolved(index: Value, length: Value, report: Pointer) -> tuple[Any, Any]:
    """The index counted from the front, in the dtype of ``length``, and whether it is in range.

    One that is out of range gives 0. It is left in ``report``, which the launch gets as
    `launching.REPORT`, for the host to raise.
    """
    valid = (index >= -length) & (index < length)
    if not valid:
        # One vector store keeps the pair together when several work-items report at once.
        report.store([index.astype(int64), length.astype(int64)])
    place = where(valid, index.astype(length.dtype), 0)
    return where(place < 0, place + length, place), valid
