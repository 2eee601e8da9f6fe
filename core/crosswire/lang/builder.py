"""The kernel that this thread is tracing, to which every operation on values is added."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from crosswire.lang import ir
from crosswire.lang.folding import folded, held
from crosswire.plugin import DType, dtypes

_CURRENT: ContextVar[Builder] = ContextVar("crosswire_kernel_builder")


class Builder:
    """Collects statements. It folds constants, and shares the results of equal operations.

    ``checked`` says that operators must handle every operand as Crosswire's functions do. Without
    it the author promises no signed overflow, no negative operand of ``//`` and ``%``, and no shift
    by the width or more.
    """

    checked = False
    evaluates = False
    """Whether every value is known, so that loops run in Python."""

    def __init__(
        self,
        target: ir.Target,
        group_size: int = 1,
        default_int: DType = dtypes.int32,
        default_float: DType = dtypes.float32,
    ) -> None:
        self.target, self.group_size = target, group_size
        self.default_int, self.default_float = default_int, default_float
        self.name, self.resident, self.cluster = "", 0, 1
        self.starts_early = True
        self.body: ir.Body = []
        self.root = self.body
        self.jumps: list[Any] = []
        """Where ``return``, ``break`` and ``continue`` lead, the innermost last."""
        self.notes: dict[Hashable, Any] = {}
        """What library functions remember between their calls in one kernel."""
        self._known: dict[Hashable, ir.Operation] = {}
        self._reopened = False

    @contextmanager
    def tracing(self) -> Iterator[None]:
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)

    def emit(
        self, op: str, dtype: DType, *args: ir.Node, count: int = 1, space: ir.Space | None = None
    ) -> ir.Node:
        """Add an operation, unless its result is at hand."""
        self.require_visible(*args)
        if op in ir.PINNED or self._reopened:
            key = None
        else:
            key = (
                op,
                dtype,
                *[(a.dtype, repr(a.value)) if type(a) is ir.Constant else a for a in args],
            )
            if (known := self._known.get(key)) and known.visible:
                return known
        if op not in ir.PINNED and not space and (simpler := folded(op, dtype, args)):
            return simpler
        node = ir.Operation(dtype, op, args, count, space=space)
        self.body.append(node)
        if key:
            self._known[key] = node
        return node

    def require_visible(self, *nodes: ir.Node) -> None:
        if not self._reopened and not all(node.visible for node in nodes):
            raise TypeError(
                "this value was computed in a branch or a loop that has ended: pass it on through "
                "a variable, a tuple or a list"
            )

    @contextmanager
    def nested(self) -> Iterator[ir.Body]:
        """Collect the statements of an inner body."""
        outer, self.body = self.body, []
        try:
            yield self.body
        finally:
            hide(self.body)
            self.body = outer

    @contextmanager
    def reopened(self, body: ir.Body) -> Iterator[None]:
        """Add to a body that has ended, ahead of the `Exit` that may be its last statement."""
        tail = [body.pop()] if body and isinstance(body[-1], ir.Exit) else []
        before = self.body, self._reopened
        self.body, self._reopened = body, True
        try:
            yield
        finally:
            body += tail
            self.body, self._reopened = before

    def shortcut(self, function: Any, name: str, args: Any) -> Any:
        """A quick way to ``function(name, *args)``, which is an elementwise op, or None."""

    def reworded(self, message: str) -> str:
        """An error of Python's, in the words that this kernel's author knows."""
        return message

    def demand(self, nodes: tuple[ir.Node, ...]) -> None:
        """Raise, as Python needs a number that is not known yet."""
        raise TypeError("this number is known only when the kernel runs, but a constant is needed")

    def pick(self, items: Any, index: Any) -> Any:
        """The item of a tuple or a list at an index that is known when the kernel runs."""
        raise TypeError(
            "the index of a tuple or a list must be a constant: use unrolled or private"
        )


def current() -> Builder:
    """The builder of the kernel that is being traced."""
    try:
        return _CURRENT.get()
    except LookupError:
        raise RuntimeError("this function works only inside a kernel") from None


def hide(body: ir.Body, hidden: bool = True) -> None:
    """Mark the values that a body defines as out of scope."""
    for statement in body:
        if isinstance(statement, ir.Node):
            statement.visible = not hidden


def constant(value: Any, dtype: DType) -> ir.Constant:
    return ir.Constant(dtype, held(value, dtype))
