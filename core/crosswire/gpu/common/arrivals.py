"""Finds the last of several work-groups to finish, on a target that has ``fence``."""

from typing import Any

from crosswire import lang
from crosswire.lang import Pointer
from crosswire.plugin.dtypes import bool_, int32


def is_last(counter: Pointer, groups: Any, reserved: int = 1) -> Any:
    """Whether this group is the last of ``groups`` to arrive, and so sees what all have written.

    The whole group calls it, after a `lang.fence` in each work-item that has written. ``counter``
    is one of `launching.ARRIVALS`, and is left as zero. It takes ``reserved`` shared bytes.
    """
    answer = lang.shared(bool_, reserved)
    lang.barrier()
    if lang.local_id() == 0:
        answer[0] = last = lang.atomic_add(counter, 1).astype(int32) == groups - 1
        if last:
            counter[0] = 0
            lang.fence()
    lang.barrier()
    return answer[0]
