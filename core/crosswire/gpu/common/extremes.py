"""The least and the greatest of some integers, as one value for a `lang.Team` to reduce."""

from typing import Any

from crosswire import lang


@lang.function
def widest(a: list[Any], b: list[Any]) -> list[Any]:
    """Joins two pairs of a least and a greatest."""
    return [min(a[0], b[0]), max(a[1], b[1])]
