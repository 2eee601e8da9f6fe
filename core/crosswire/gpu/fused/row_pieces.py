"""The elements of a row that one work-item holds, and their loads and stores.

They are its vectors, which lie a team's width apart, and then its loose elements from the two ends
of a peeled row. Past the row's end it holds zeros, which it neither counts nor stores.
"""

from typing import Any, NamedTuple

from crosswire import lang
from crosswire.gpu.common import vectors
from crosswire.gpu.fused.row_schedules import Schedule, peeled_body
from crosswire.lang import Pointer, Value
from crosswire.lang.groups import keep_apart
from crosswire.plugin.dtypes import uint32
from crosswire.plugin.layout import ceil_div


class Body(NamedTuple):
    """The stretch of a row that is moved in vectors, and the number of loose elements around it."""

    head: Any
    length: Any
    loose: Any


def body_of(leader: Pointer, length: Value, schedule: Schedule) -> Body:
    """The vectors of a peeled row are aligned in the ``leader``, which is one operand's row."""
    if not schedule.peels:
        return Body(0, length, 0)
    margin, inner = schedule.width - 1, peeled_body(length, schedule.width)
    start = leader.address.astype(uint32) // leader.dtype.itemsize
    return Body(margin + (-(start + margin) & margin).astype("int32"), inner, length - inner)


class Piece:
    """A work-item's share of the piece that begins at ``start`` in a row's body.

    It may be only ``some`` of its vectors. The loose elements go with the last of all.
    """

    def __init__(
        self,
        schedule: Schedule,
        body: Body,
        member: Value,
        start: Any = 0,
        some: slice = slice(None),
    ) -> None:
        team, width, count = schedule.team, schedule.width, schedule.vectors
        first, own = start + member * width, range(count)[some]
        self.width, self.peels = width, schedule.peels
        self.starts = [body.head + first + b * team * width for b in own]
        # A team holds no more vectors of a whole row than it must, so only its last can be missing.
        sure = 0 if schedule.streams else count if team == 1 else count - 1
        self.has_vector = [b < sure or b * team * width < body.length - first for b in own]
        most_loose = 4 * (width - 1) * schedule.peels * (own.stop == count)
        numbers = [member + i * team for i in range(ceil_div(most_loose, team))]
        self.loose = [
            (lang.where(n < body.head, n, n + body.length), (n < body.loose) & (start == 0))
            for n in numbers
        ]
        """The place in the row of each loose element, and whether it exists."""
        self.places = [at + i for at in self.starts for i in range(width)]
        self.places += [place for place, _ in self.loose]
        self.used = [has for has in self.has_vector for _ in range(width)]
        self.used += [has for _, has in self.loose]

    @lang.function
    def load(self, row: Pointer, step: Any, is_aligned: bool) -> list[Any]:
        """The elements of a row. ``step`` is its stride, or None for 1."""
        width, dtype = self.width, row.dtype

        def guarded(load: Any, width: int, at: Any, exists: Any) -> Any:
            return load(at) if exists else vectors.zero_parts(dtype, width)

        def each_vector(load: Any) -> list[Any]:
            pairs = zip(self.starts, self.has_vector, strict=True)
            return [guarded(load, width, at, exists) for at, exists in pairs]

        def one_by_one(at: Any, count: int = width) -> list[Any]:
            given, apart = vectors.as_stored(row), 1 if step is None else step
            return vectors.packed([given[(at + i) * apart] for i in range(count)])

        loose = [guarded(lambda at: one_by_one(at, 1), 1, *each) for each in self.loose]
        if step is not None or width == 1:
            held = each_vector(one_by_one)
        elif is_aligned or self._is_aligned(row):
            held = each_vector(lambda at: vectors.load_parts(row + at, width))
        elif self.peels:
            held = each_vector(lambda at: vectors.load_shifted_parts(row + at, width))
        else:
            held = each_vector(one_by_one)
        values = [x for parts in held for x in vectors.unpacked(parts, dtype, width)]
        return values + [vectors.unpacked(parts, dtype, 1)[0] for parts in loose]

    def store(self, row: Pointer, step: Any, is_aligned: bool, values: list[Any]) -> None:
        """Write the elements of a row. Only vectors of one element may have a ``step``."""
        width, apart = self.width, 1 if step is None else step
        dense = len(self.starts) * width
        if is_aligned or self._is_aligned(row):
            for b, at in enumerate(self.starts):
                if self.has_vector[b]:
                    (row + at * apart).store(values[b * width : (b + 1) * width])
                    if width > 1:
                        keep_apart()
        else:
            for b, at in enumerate(self.starts):
                if self.has_vector[b]:
                    for i in lang.unrolled(width):
                        row[at + i] = values[b * width + i]
        for (place, exists), value in zip(self.loose, values[dense:], strict=True):
            if exists:
                row[place] = value

    def _is_aligned(self, row: Pointer) -> Any:
        return (row + self.starts[0]).is_aligned(self.width)
