"""Runs an inner loop that checks its indices several iterations at a time.

A GPU hides the latency of memory by having several loads in flight, but no compiler moves a load
above the branch that checks its index. So in a batch of iterations a failed check only skips the
loads behind it. If any check has failed, the batch is dropped, and the plain loop goes on from its
start. This suits a loop that only reads, such as the one over a row of a sparse matrix.
"""

from crosswire.lang import ir
from crosswire.lang.builder import constant
from crosswire.lang.loops.copying import Copier
from crosswire.plugin.dtypes import bool_

BATCH = 4
LONGEST_BODY = 40
"""Statements. The arithmetic of a longer body hides its loads."""


def suits(loop: ir.Loop) -> bool:
    """Whether a counted loop has a check, and can be run past one that fails without harm."""
    assert loop.range is not None
    step, body = loop.range.step, loop.body
    if not (isinstance(step, ir.Constant) and step.value == 1 and len(body) <= LONGEST_BODY):
        return False
    return any(map(_is_check, body)) and all(_is_check(s) or _is_harmless(s) for s in body)


def in_batches(copier: Copier, counted: ir.Range, body: ir.Body) -> ir.Variable:
    """Write the loop over whole batches. The variable is the counter at which that has ended."""
    emit, dtype, loop = copier.builder.emit, counted.counter.dtype, ir.Loop(unroll=1)
    first, stop = ir.Variable(dtype, name=counted.counter.name), copier.of(counted.stop)
    copier.builder.body += [first, ir.Assign([(first, copier.of(counted.start))])]
    carried = [variable for s in body if isinstance(s, ir.Assign) for variable, _ in s.pairs]
    ahead = _Ahead(copier.nodes)
    with ahead.builder.nested() as loop.body:
        # Near the dtype's end this wraps, which the first comparison notices.
        last = emit("wrapping_add", dtype, first, constant(BATCH - 1, dtype))
        is_whole = emit(
            "and", bool_, emit("less", bool_, first, last), emit("less", bool_, last, stop)
        )
        loop.body.append(ir.If(is_whole, [], [ir.Exit(loop)]))
        passed: ir.Node = constant(True, bool_)
        for k in range(BATCH):
            ahead.nodes[counted.counter] = emit("add", dtype, first, constant(k, dtype))
            passed = emit("and", bool_, passed, ahead.iteration(body))
        loop.body.append(ir.If(passed, [], [ir.Exit(loop)]))
        pairs = [(copier.of(variable), ahead.of(variable)) for variable in carried]
        pairs.append((first, emit("add", dtype, first, constant(BATCH, dtype))))
        loop.body.append(ir.Assign(pairs))  # type: ignore[arg-type]
    copier.builder.body.append(loop)
    return first


class _Ahead(Copier):
    """Copies iterations that change no variable: ``nodes`` has the values that they would get."""

    def iteration(self, body: ir.Body) -> ir.Node:
        """Gives whether every check has passed."""
        self._passed: ir.Node = constant(True, bool_)
        self.body(body)
        return self._passed

    def copy_if(self, statement: ir.If) -> None:
        passes = self.builder.emit("not", bool_, self.of(statement.condition))
        self._passed = self.builder.emit("and", bool_, self._passed, passes)

    def copy_assign(self, statement: ir.Assign) -> None:
        self.nodes |= {variable: self.of(value) for variable, value in statement.pairs}

    def operation(self, node: ir.Operation) -> ir.Node:
        if node.op != "load" or (isinstance(self._passed, ir.Constant) and self._passed.value):
            return super().operation(node)
        value = ir.Variable(node.dtype)
        with self.builder.nested() as loading:
            loading.append(ir.Assign([(value, super().operation(node))]))
        self.builder.body += [value, ir.If(self._passed, loading, [])]
        return value


def _is_check(statement: ir.Statement) -> bool:
    if not isinstance(statement, ir.If) or statement.otherwise or not statement.then:
        return False
    *ahead, last = statement.then
    return getattr(last, "op", "") == "fail" and all(map(ir.is_speculable, ahead))


def _is_harmless(statement: ir.Statement) -> bool:
    if not isinstance(statement, ir.Operation):
        return isinstance(statement, ir.Assign)
    if statement.op == "load":
        return statement.count == 1
    is_division = statement.op in ("divide", "modulo") and statement.dtype.kind != "f"
    return statement.op not in ir.PINNED and not is_division
