"""Chooses the large arrays that stay deferred when a record is cut before its call returns.

An array stays if it can be computed later from what is in memory anyway. So a ``print`` does not
store a huge temporary that still has a name, while a solver's vectors, which replace their
sources, are stored as soon as they are computed.
"""

import sys
from collections import Counter
from collections.abc import Collection, Container, Iterator, Sequence
from typing import Any, NamedTuple

from crosswire.runtime.array import Array
from crosswire.schedule.graph import on
from crosswire.schedule.passes import regions
from crosswire.schedule.recording.record import Code, Entry, Record, Signature

LARGE = 8 << 20
"""Bytes. Smaller arrays are stored, which costs less than this analysis and a second kernel."""
SAVING = 4
"""An array stays only if it is this many times the size of what must be kept for it."""
MOST_STEPS = 64
"""The most ops that one array may need when it is computed later."""
MOST_CARRIED = 256
"""The most ops that stay in all, as each later cut looks at them again."""


class Recipe(NamedTuple):
    """The entry that computes one value, with its numbers."""

    entry: Entry
    numbers: Sequence[Any]
    carried: bool
    """It stayed at the previous cut too."""

    def operands(self, values: Sequence[Array], inputs: Sequence[Array]) -> Iterator[Any]:
        numbers, codes = iter(self.numbers), iter(self.entry[1:])
        for spec in self.entry[0].operands:
            if spec.scalar:
                yield next(numbers)
            elif isinstance(code := next(codes), int):
                yield values[code] if code > 0 else inputs[~code]
            else:
                root = values[code[0]]
                yield root._seen_as(on(spec, root.device), code[1])


class _Cost(NamedTuple):
    """Of computing a value later."""

    kept: int
    """Bytes that would otherwise be freed."""
    read: int
    steps: int
    carried: bool


def divided(
    record: Record,
    live: Sequence[int],
    wanted: Collection[int],
    carried: int,
    written: Container[int],
) -> tuple[tuple[int, ...], dict[int, Recipe]]:
    """The values to store now, and the recipe of each that stays or is needed only for those.

    The record starts with ``carried`` entries that stayed before, and writes the roots ``written``.
    """
    values = record.values
    recipes, changed = _recipes(record, carried)
    abandoned = _abandoned(record.inputs)
    costs: dict[int, _Cost] = {}
    stored = set(live)

    def cost_of(code: int) -> _Cost | None:
        if code < 0:
            root = record.inputs[~code]._root
            kept = root.nbytes * (id(root) in abandoned)
            return None if id(root) in written else _Cost(kept, root.nbytes, 0, False)
        nbytes = values[code].nbytes
        stored_cost = _Cost(nbytes * (code not in stored), nbytes, 0, False)
        return None if code in changed else costs.get(code, stored_cost)

    for code, recipe in recipes.items():
        nbytes = values[code].nbytes
        if nbytes < LARGE or code in wanted or code in changed:
            continue
        parts = [cost_of(source) for source in set(map(_root, recipe.entry[1:]))]
        if len(known := [part for part in parts if part]) < len(parts):
            continue
        cost = _Cost(
            sum(part.kept for part in known),
            sum(part.read for part in known),
            sum(part.steps for part in known) + 1,
            recipe.carried or any(part.carried for part in known),
        )
        # A loop that reads a value at each turn would otherwise compute all earlier turns again.
        repeats = cost.carried and not recipe.carried and SAVING * cost.read > nbytes
        if SAVING * cost.kept <= nbytes and cost.steps <= MOST_STEPS and not repeats:
            costs[code] = cost

    needed = stored.intersection(costs)
    stored -= needed
    for code in reversed(costs):
        if code in needed:
            for source in map(_root, recipes[code].entry[1:]):
                if source > 0:
                    (needed if source in costs else stored).add(source)
    if len(needed) > MOST_CARRIED:
        return tuple(live), {}
    return tuple(sorted(stored)), {code: recipes[code] for code in sorted(needed)}


def _root(code: Code) -> int:
    return code if isinstance(code, int) else code[0]


def _recipes(record: Record, carried: int) -> tuple[dict[int, Recipe], set[int]]:
    """The recipe of each value that can fuse with its readers, and the codes that are written."""
    recipes, changed, code, number = {}, set(), 1, 0
    for position, entry in enumerate(record.entries):
        signature: Signature = entry[0]
        count = len(signature.operands) - len(entry) + 1
        if signature.targets:
            places = [k for k, spec in enumerate(signature.operands) if not spec.scalar]
            changed.update([_root(entry[1 + places.index(k)]) for k in signature.targets])
        elif signature.call and len(signature.outputs) == 1 and regions.fusable(signature.call):
            recipes[code] = Recipe(
                entry, record.numbers[number : number + count], position < carried
            )
        code, number = code + len(signature.outputs), number + count
    return recipes, changed


def _abandoned(inputs: list[Array]) -> set[int]:
    """The `id` of each root that only these inputs keep alive."""
    yardstick = [object()]
    (alone,) = map(sys.getrefcount, yardstick)
    # The list refers to each input once, and each input that is a view refers to its root once.
    outside = [count > alone for count in list(map(sys.getrefcount, inputs))]
    held = {id(x._base) for x, named in zip(inputs, outside, strict=True) if named}
    own = Counter(id(x._root) for x in inputs)
    roots = list({id(x._root): x._root for x in inputs}.values())
    counts = zip(list(map(id, roots)), list(map(sys.getrefcount, roots)), strict=True)
    return {root for root, count in counts if count - alone <= own[root]} - held
