"""How the values and the control flow of a body differ between the lanes of a vector.

The lanes run consecutive values of one counter. A value has a stride if each lane's is that much
more than the one before. With a stride of 0 it is uniform, and is computed once.
"""

from crosswire.lang import ir

_SUMS = {"add": 1, "subtract": -1}


class Divergence:
    def __init__(self, body: ir.Body, counter: ir.Node, varying: list[ir.Variable]) -> None:
        self._strides: dict[ir.Node, int | None] = {counter: 1, **dict.fromkeys(varying)}
        self.consecutive: set[ir.Node] = set()
        """Integers without a stride that mostly have one of 1, as a clamped index does."""
        self.partings: set[object] = set()
        """The blocks and loops that lanes leave at different times."""
        self._depths: dict[object, int] = {}
        while True:
            before = dict(self._strides), len(self.partings), len(self.consecutive)
            self._survey(body, [])
            if before == (self._strides, len(self.partings), len(self.consecutive)):
                break

    def stride(self, node: ir.Node) -> int | None:
        return self._strides.get(node, 0)

    def is_uniform(self, node: ir.Node) -> bool:
        return self._strides.get(node, 0) == 0

    def parts(self, statement: object) -> bool:
        """Whether only some lanes may be running inside a statement."""
        if isinstance(statement, ir.If):
            return not self.is_uniform(statement.condition)
        return statement in self.partings

    def _survey(self, body: ir.Body, around: list[ir.Statement]) -> None:
        for statement in body:
            self._depths[statement] = len(around)
            if isinstance(statement, ir.Operation):
                self._operation(statement)
            elif isinstance(statement, ir.Buffer):
                self._strides[statement] = None
            elif isinstance(statement, ir.Assign):
                for variable, value in statement.pairs:
                    inside = around[self._depths.get(variable, 0) :]
                    if not self.is_uniform(value) or any(map(self.parts, inside)):
                        self._vary(variable, value)
            elif isinstance(statement, ir.Exit):
                if any(map(self.parts, crossed := around[self._depths[statement.target] :])):
                    self.partings.update(each for each in crossed if not isinstance(each, ir.If))
            elif isinstance(statement, ir.Loop) and (counted := statement.range):
                if not all(map(self.is_uniform, ir.operands(statement))):
                    self.partings.add(statement)
                if not (self.is_uniform(counted.start) and self.is_uniform(counted.step)):
                    self._vary(counted.counter, counted.start)
            for inner in ir.bodies(statement):
                self._survey(inner, [*around, statement])

    def _vary(self, variable: ir.Node, value: ir.Node) -> None:
        self._strides[variable] = None
        if self._is_near(value):
            self.consecutive.add(variable)

    def _is_near(self, node: ir.Node) -> bool:
        return self.stride(node) == 1 or node in self.consecutive

    def _operation(self, node: ir.Operation) -> None:
        strides = [self.stride(arg) for arg in node.args]
        if node.op not in ir.ATOMICS and strides.count(0) == len(strides):
            return
        if node.op.startswith("shuffle") and strides[0] == 0:
            return
        self._strides[node] = self._linear(node, strides)
        op = node.op.removeprefix("wrapping_")
        args = node.args[1:] if op == "select" else node.args[:1] if op == "subtract" else node.args
        moving = [arg for arg in args if not self.is_uniform(arg)]
        keeps = op in ("select", "min", "max", "cast", "modulo", "and") or (
            op in _SUMS and len(moving) == 1
        )
        if keeps and node.dtype.kind in "iu" and moving and all(map(self._is_near, moving)):
            self.consecutive.add(node)

    def _linear(self, node: ir.Operation, strides: list[int | None]) -> int | None:
        """A stride that holds in 64-bit arithmetic, which rules out narrower sums that wrap."""
        known = [stride for stride in strides if stride is not None]
        if node.dtype.kind != "i" or len(known) < len(strides) or node.space:
            return None
        op = node.op.removeprefix("wrapping_") if node.dtype.itemsize == 8 else node.op
        if op in _SUMS:
            return known[0] + _SUMS[op] * known[1] or None
        if op == "multiply":
            factors = [arg.value for arg in node.args if isinstance(arg, ir.Constant)]
            return int(factors[0]) * sum(known) or None if factors else None
        widens = op == "cast" and node.dtype.itemsize >= node.args[0].dtype.itemsize
        return known[0] if widens else None
