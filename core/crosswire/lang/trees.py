"""Tuples and lists of numbers, as flat lists."""

from collections.abc import Callable, Iterator
from typing import Any


def leaves(tree: Any) -> list[Any]:
    """All that is no tuple or list, in order."""
    if isinstance(tree, tuple | list):
        return [leaf for item in tree for leaf in leaves(item)]
    return [tree]


def mapped(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """A tree like the first, of ``function`` of the leaves in the same place of each."""
    if not isinstance(tree, tuple | list):
        return function(tree, *others)
    items = [mapped(function, *each) for each in zip(tree, *others, strict=True)]
    return getattr(type(tree), "_make", type(tree))(items)


def rebuilt(tree: Any, new: Iterator[Any]) -> Any:
    """A tree like this one, with the next leaves of ``new``."""
    return mapped(lambda _: next(new), tree)
