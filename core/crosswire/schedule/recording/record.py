"""A record: the ops that a function has called, in a form that is quick to write and to compare.

An entry is a `Signature` and a code for each of its array operands. Codes count the arrays in the
order in which they came up, so two runs of one program write equal entries whatever their arrays:

| Code | Stands for |
|---|---|
| ``1, 2, ...`` | ``values[code]``, the root of an op's result |
| ``-1, -2, ...`` | ``inputs[~code]``, an array from outside the record |
| ``(code, offset)`` | a view of either, whose spec the signature gives |

Results take the next places in ``values``, and numbers the next in ``numbers``.
"""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress, count
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

from crosswire.plugin import Call, Spec
from crosswire.runtime import pending
from crosswire.runtime.array import Array, Placeholder
from crosswire.runtime.dispatch import EAGER, Dispatcher
from crosswire.runtime.runners import Runner
from crosswire.schedule.graph import on

Code: TypeAlias = int | tuple[int, int]
Entry: TypeAlias = tuple[Any, ...]


class Body(NamedTuple):
    """The entries that define a composite function. Its inputs are the function's operands."""

    entries: Sequence[Entry]
    numbers: Sequence[Any]
    result: int
    spec: Spec


@dataclass(eq=False, slots=True)
class Signature:
    """An op with the specs of its operands. A recorder makes one object for all equal calls."""

    role: Literal["op", "composite", "empty", "copy", "pin"]
    operands: tuple[Spec, ...]
    """For an op in place, the last is the array that it writes."""
    outputs: tuple[Spec, ...]
    """The new arrays."""
    find: Callable[[Dispatcher, Sequence[Any]], Runner]
    """Gives the runner of a dispatcher that does not record."""
    work: int = 0
    """Bytes plus operations."""
    launches: bool = False
    """Its device queues work, so an eager call takes several times as long as on the host."""
    targets: tuple[int, ...] = ()
    """The positions of the operands that it writes."""
    checks: tuple[tuple[int, Callable[[Any], Any]], ...] = ()
    """For each number that may not fit its dtype, its position and a function that then raises."""
    urgent: str = ""
    """Why the call cannot be deferred, if it cannot."""
    eager: Runner | None = None
    """That of ordinary code, once `run` has found it."""
    call: Call | None = None
    body: Body | None = None

    def run(self, dispatcher: Dispatcher, operands: Sequence[Any]) -> Any:
        """Do the call at once, on operands that no pending work affects."""
        if dispatcher is not EAGER or self.body:  # A composite's runner changes as it is used.
            return self.find(dispatcher, operands)(*operands)
        if self.eager is None:
            self.eager = self.find(EAGER, operands)
        return self.eager(*operands)

    def written(self, operands: Sequence[Any]) -> list[Array]:
        return [operands[k] for k in self.targets]


class Record:
    """The entries of one thread. ``lock`` guards them, as another thread may need to run them."""

    __slots__ = (
        "attention",
        "codes",
        "credit",
        "entries",
        "inputs",
        "limit",
        "lock",
        "numbers",
        "open_codes",
        "renewal",
        "sources",
        "values",
        "views",
        "watching",
    )
    placeholder: ClassVar[type[Placeholder]] = Placeholder

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.attention: float = 0
        """Once there are this many entries, runners leave each call to `attend`."""
        self.renewal = 0
        """What a read sets ``credit`` to, if that needs no new decision."""
        self.credit = self.limit = 0
        """How many more ops of at most ``limit`` work run at once. No entry is then pending."""
        self.watching = False
        """Whether each entry's line is noted in ``sources``."""
        self.entries: list[Entry] = []
        self.values: list[Any] = [object()]  # So that no code is 0. It is also `live`'s yardstick.
        self.inputs: list[Array] = []
        self.numbers: list[Any] = []
        self.codes: dict[int, int] = {}
        """By the `id` of each value and input. The lists keep those alive."""
        self.open_codes: dict[int, int] | None = self.codes
        """The same dict, but None during a cut. Each cut makes a new one."""
        self.views: list[weakref.ref[Placeholder]] = []
        self.sources: dict[int, str] = {}
        """The user's file and line, by the position of each entry that has been traced to one."""

    def attend(self, signature: Signature, operands: Sequence[Any]) -> Any:
        """Take any call. Without a record in progress, as in a thread that copied the context of a
        jitted call, it runs at once."""
        pending.settle(operands, signature.written(operands))
        return signature.run(EAGER, operands)

    def owns(self, x: Array) -> bool:
        root = x if x._base is None else x._base
        return isinstance(root, Placeholder) and id(root) in self.codes

    def append(
        self,
        signature: Signature,
        operands: Sequence[Any],
        code_of: Callable[[Array], Any],
        made: Sequence[Placeholder] = (),
    ) -> Any:
        """Write an entry, and give its results. ``made`` has their roots, if those exist."""
        entry: list[Any] = [signature]
        numbers = []
        for spec, x in zip(signature.operands, operands, strict=True):
            if spec.scalar:
                numbers.append(x)
            else:
                entry.append(self.codes.get(id(x)) or code_of(x))
        roots = made or [self.placeholder(spec.dense()) for spec in signature.outputs]
        codes = dict(zip(map(id, roots), count(len(self.values))))
        # Operators, as Ctrl-C can strike after any call and must not part these four.
        self.codes |= codes
        self.values += roots
        self.numbers += numbers
        self.entries += [(*entry,)]
        results = [
            root if spec.contiguous else root._seen_as(spec)
            for root, spec in zip(roots, signature.outputs, strict=True)
        ]
        return results[0] if len(results) == 1 else tuple(results) or None

    def add_input(self, x: Array) -> int:
        code = self.codes[id(x)] = ~len(self.inputs)
        self.inputs.append(x)
        return code

    def live(self, arrays: list[Any] | None = None) -> tuple[int, ...]:
        """The positions of the values that anything but this record refers to, or a view of."""
        counts = list(map(sys.getrefcount, self.values if arrays is None else arrays))
        if counts.count(counts[0]) == len(counts) - 1 and counts[-1] > counts[0]:
            return (len(counts) - 1,)  # The usual answer, in a tenth of the time.
        return tuple(compress(count(), map(counts[0].__lt__, counts)))

    def fill_views(self) -> None:
        """Give memory to the views of each root that now has some."""
        waiting = []
        for reference in self.views:
            if isinstance(view := reference(), Placeholder):
                if isinstance(view._base, Placeholder):
                    waiting.append(reference)
                else:
                    fill_view(view)
        self.views = waiting


class Recorded(Placeholder):
    """A placeholder whose views the present thread's record fills when their root gets memory."""

    __slots__ = ()

    def _seen_as(self, spec: Spec, skip: int = 0) -> Array:
        view: Any = Placeholder._seen_as(self, spec, skip)
        # One that another thread makes is filled at its first use instead.
        if local.record.owns(view):
            local.record.views.append(weakref.ref(view))
        return view


def fill_view(view: Placeholder) -> None:
    """Give memory to a view whose root has some, which placement may have put on any device."""
    root = view._root
    Placeholder._become(view, root._seen_as(on(view._spec, root._spec.device), view._offset))


def fill_root(root: Placeholder, result: Array) -> None:
    """Give a value the memory of a result, which is a whole buffer but may be seen reshaped."""
    root._become(as_root(result))


def as_root(result: Array) -> Array:
    """A result that ``+=`` rebinds if it is zero-dimensional, which it does only to a root."""
    if result._base is None or result._spec.ndim:
        return result
    return Array(result._spec, result._handle)


class _Local(threading.local):
    record = Record()


local = _Local()
