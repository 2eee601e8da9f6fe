"""Ends a kernel with an exception that shows its line: for a bad index, ``raise`` or ``assert``."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from crosswire.lang import control, ir, tracing
from crosswire.lang.builder import constant, current
from crosswire.plugin import failures
from crosswire.plugin.dtypes import int64


class Certain(BaseException):
    """Every call would raise ``error``, so the call that is being traced does so at once."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


def out_of_range(name: str, index: int, length: int) -> IndexError:
    return IndexError(f"{failures.out_of_range(index, length)}, in {name}")


def index_check(name: str, index: ir.Node, length: ir.Node) -> ir.Node:
    """The op ``index``, for an array of this name."""
    return _check(name, partial(out_of_range, name), index, length)


def throw(error: Any) -> NoReturn:
    """A ``raise`` statement. In the IR it is a check of an index that is always out of range."""
    error = error() if isinstance(error, type) else error
    if not isinstance(error, BaseException):
        raise TypeError("exceptions must derive from BaseException")
    builder, zero = current(), constant(0, int64)
    if builder.evaluates:
        raise error
    if builder.body is builder.root and not any(label.paths for label in builder.jumps):
        error.add_note(tracing.shown(*tracing.place()))
        raise Certain(error)
    _check(f"{type(error).__module__}.{error!r}", lambda *_: copy.copy(error), zero, zero)
    raise control.Jump(None)


def _check(what: str, error: Callable[[int, int], BaseException], *args: ir.Node) -> ir.Node:
    line = tracing.shown(*(place := tracing.place()))

    def located(index: int, length: int) -> BaseException:
        (made := error(index, length)).add_note(line)
        return made

    site = failures.Site(f"{what} {place[2]} {line.splitlines()[1:]}", located)
    return current().emit("index", int64, *args, count=failures.number_of(site))
