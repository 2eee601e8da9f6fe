"""Removes what has no effect on a kernel's results."""

from collections import defaultdict

from crosswire.lang import ir


def pruned(body: ir.Body, wanted: tuple[ir.Node, ...] = ()) -> ir.Body:
    """The body without unused values, variables and empty branches. It is changed in place."""
    _Pruner(body, wanted).swept(body)
    # The outermost block's exits are plain returns.
    last = body[-1] if body and isinstance(body[-1], ir.Block) else None
    _restructure(body, last)
    return body


def _restructure(body: ir.Body, spared: ir.Block | None) -> None:
    """Write ``if c: return a`` and what follows as a branch with two arms, which needs no jump."""
    result: ir.Body = []
    for statement in body:
        for inner in ir.bodies(statement):
            _restructure(inner, None)
        if isinstance(statement, ir.Block) and statement is not spared:
            _fall_through(statement.body, statement)
            exits = [part for part in ir.walk(statement.body) if isinstance(part, ir.Exit)]
            if all(exit.target is not statement for exit in exits):
                result += statement.body
                continue
        result.append(statement)
    body[:] = result


def _fall_through(body: ir.Body, block: ir.Block) -> None:
    """Remove the exits of a block from a body that runs to its end."""

    def leaves(arm: ir.Body) -> bool:
        return bool(arm) and isinstance(last := arm[-1], ir.Exit) and last.target is block

    if leaves(body):
        body.pop()
    for place, statement in enumerate(body):
        if not isinstance(statement, ir.If):
            continue
        arms, rest = ir.bodies(statement), body[place + 1 :]
        if not rest or any(map(leaves, arms)):
            del body[place + 1 :]
            for arm in arms:
                if not arm or not isinstance(arm[-1], ir.Exit):
                    arm += rest
                _fall_through(arm, block)
            return


class _Pruner:
    """A statement is live if it has an effect, or if a live one needs its value or lies within."""

    def __init__(self, body: ir.Body, wanted: tuple[ir.Node, ...]) -> None:
        self._live: set[object] = set()
        self._needs: dict[object, list[object]] = defaultdict(list)
        self._pending: list[object] = [*wanted]
        self._survey(body, None)
        while self._pending:
            if (item := self._pending.pop()) not in self._live:
                self._live.add(item)
                self._pending += self._needs.get(item, ())

    def _survey(self, body: ir.Body, parent: ir.Statement | None) -> None:
        needs = self._needs
        for statement in body:
            if isinstance(statement, ir.Assign):
                for variable, value in statement.pairs:
                    needs[variable] += [value, parent]
                continue
            needs[statement] += [*ir.operands(statement), parent]
            if isinstance(statement, ir.Exit):
                needs[statement.target].append(statement)
            elif isinstance(statement, ir.Operation) and statement.op in ir.EFFECTS:
                self._pending.append(statement)
            elif isinstance(statement, ir.Parallel):
                needs[statement] = [*statement.extents, parent]
                for reduction in statement.reductions:
                    needs[reduction.total] += [statement, reduction.updated]
            elif isinstance(statement, ir.Loop) and statement.range is None:
                self._pending.append(statement)  # It may wait for something, or never end.
            for inner in ir.bodies(statement):
                self._survey(inner, statement)

    def swept(self, body: ir.Body) -> ir.Body:
        kept: ir.Body = []
        for statement in body:
            if isinstance(statement, ir.Assign):
                statement.pairs = [pair for pair in statement.pairs if pair[0] in self._live]
                kept += [statement] if statement.pairs else []
            elif statement in self._live:
                if isinstance(statement, ir.Parallel):
                    live = [r for r in statement.reductions if r.total in self._live]
                    statement.reductions = live
                for inner in ir.bodies(statement):
                    self.swept(inner)
                kept.append(statement)
        body[:] = kept
        return body
