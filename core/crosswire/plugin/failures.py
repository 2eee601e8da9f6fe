"""Turns the two words that a failed kernel reports, an index and a length, into an exception.

A user's kernel also reports which of its lines failed. The number of that `Site` goes into the
length's word, which is then below -1. The number follows from the line's text and not from its
place, so that moving a function leaves its compiled code valid.
"""

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

LENGTH_BITS = 40
LONGEST = (1 << LENGTH_BITS) - 1
"""A greater length is reported as this."""
SITES = 1 << 22


class Site(NamedTuple):
    """A line of a user's kernel that can fail."""

    identity: str
    error: Callable[[int, int], BaseException]
    """Makes the exception, from the index and the length."""


_SITES: dict[int, Site] = {}


def number_of(site: Site) -> int:
    """The number that a kernel reports for this site."""
    number = zlib.crc32(site.identity.encode()) % SITES
    while _SITES.setdefault(number, site).identity != site.identity:
        number = (number + 1) % SITES
    _SITES[number] = site
    return number


def word(number: int, length: Any) -> Any:
    """What a site reports in the place of a length, which is at most `LONGEST`."""
    return -2 - (number << LENGTH_BITS) - length


def out_of_range(index: int, length: int) -> IndexError:
    return IndexError(f"index {index} is out of range for an axis of length {length}")


def error(index: int, length: int) -> BaseException:
    """The exception for a report. A length of -1 stands for 0."""
    if length >= -1:
        return out_of_range(index, max(length, 0))
    number, length = divmod(-2 - length, LONGEST + 1)
    return _SITES[number].error(index, length)
