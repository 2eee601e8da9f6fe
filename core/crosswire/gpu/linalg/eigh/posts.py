"""How groups that run at the same time hand numbers to each other, on a target with `atomic_load`.

Each word of global memory is written once, and its readers wait until it is no longer `EMPTY`. So a
message needs neither a flag nor a fence, and takes about one round trip to the last cache. The
words of one message lie ``apart``, as their round trips overlap only if their cache lines differ.

Other processes or an MPS limit may keep some groups from starting. So a reader's patience ends, and
it marks the launch as abandoned. All groups then run to their end, and another launch starts anew.
"""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

from crosswire import lang
from crosswire.kernels.scaled import assembled, components
from crosswire.lang import Pointer, Value
from crosswire.plugin import DType, dtypes
from crosswire.plugin.dtypes import float32, float64, int64, uint32, uint64

EMPTY = -1
"""As a float64 or as two float32, these bits are NaN. Such a NaN is posted as another."""
PATIENCE, GLANCE = 1 << 18, 256
"""A reader gives up after so many looks, about 0.1 s. After each glance it asks if another has."""


def words_of(dtype: DType) -> int:
    """The int64 words that hold a pair of numbers."""
    return dtype.itemsize // 4


def clear(words: Pointer, count: Value) -> None:
    """An earlier launch must do this."""
    place = lang.group_id() * lang.group_size() + lang.local_id()
    if place < count:
        words[place] = EMPTY


def post(words: Pointer, apart: Value, pair: Sequence[Value]) -> None:
    reals = [part for number in pair for part in components(number)]
    if reals[0].dtype == float32:
        halves = [real.view(uint32).astype(uint64) for real in reals]
        reals = [halves[i] | halves[i + 1] << 32 for i in range(0, len(halves), 2)]
    for i, word in enumerate([real.view(int64) for real in reals]):
        lang.atomic_store(words + i * apart, lang.where(word == EMPTY, EMPTY - 1, word))


def awaited(words: Pointer, apart: Value, dtype: DType, abandoned: Pointer) -> list[Any]:
    """The pair that is posted there, once it is. It is NaN if the word ``abandoned`` gets set."""
    found, looks = [lang.cast(EMPTY, int64)] * words_of(dtype), 0
    while reduce(operator.or_, [word == EMPTY for word in found]):
        found, looks = [lang.atomic_load(words + i * apart) for i in range(len(found))], looks + 1
        if looks % GLANCE == 0:
            if looks >= PATIENCE:
                lang.atomic_store(abandoned, lang.cast(0, int64))
            if lang.atomic_load(abandoned) != EMPTY:
                break
    if dtypes.real_of(dtype) == float32:
        reals = [(word >> by).astype(uint32).view(float32) for word in found for by in (0, 32)]
    else:
        reals = [word.view(float64) for word in found]
    return [assembled(reals[: len(reals) // 2]), assembled(reals[len(reals) // 2 :])]
