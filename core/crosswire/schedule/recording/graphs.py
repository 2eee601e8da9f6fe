"""From the entries of a record to the nodes of a graph."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from crosswire.plugin import Spec
from crosswire.runtime import runners
from crosswire.schedule.graph import Buffer, Compute, Copy, Node, Operand, Ref, Scalar
from crosswire.schedule.recording.numbers import Tape, TracedNumber
from crosswire.schedule.recording.record import Code, Entry, Signature


class Nodes:
    """Collects the nodes of one graph. ``tape`` has the numbers that change between calls."""

    def __init__(self, tape: Tape) -> None:
        self.nodes: list[Node] = []
        self._tape = tape
        self._pinned: set[Buffer] = set()

    def add(
        self,
        entries: Sequence[Entry],
        inputs: Sequence[Ref],
        numbers: Sequence[Any],
        sources: Mapping[int, str],
        source: str,
    ) -> list[Ref]:
        """Add entries, and give the view that each code stands for, indexed by that code.

        ``source`` is the line of the entries that ``sources`` lacks.
        """
        made = sum([len(entry[0].outputs) for entry in entries])
        refs: list[Any] = [None] * (1 + made) + [*reversed(inputs)]
        remaining, place = iter(numbers), 1
        for position, entry in enumerate(entries):
            signature, at = entry[0], 0
            operands: list[Operand] = []
            for spec in signature.operands:
                if spec.scalar:
                    operands.append(self._scalar(spec, next(remaining)))
                else:
                    at += 1
                    operands.append(view(refs, entry[at], spec))
            for root in self._add(signature, operands, sources.get(position, source)):
                refs[place] = root
                place += 1
        return refs

    def _add(self, signature: Signature, operands: list[Any], source: str) -> list[Ref]:
        """The roots of the results."""
        if body := signature.body:
            root = self.add(body.entries, operands, body.numbers, {}, source)[body.result]
            return [Ref(root.buffer, body.spec, 0)]
        roots, outputs = [], []
        for spec in signature.outputs:
            roots.append(root := Buffer(spec if spec.contiguous else spec.dense()).whole)
            outputs.append(root if spec.contiguous else root.seen_as(spec))
        if call := signature.call:
            if signature.targets:
                outputs += [operands[k] for k in signature.targets]
                del operands[len(call.inputs) :]
            node = Compute(tuple(operands), tuple(outputs), source, call)
            if self._pinned:
                self._pass_on_pins(node)
            self.nodes.append(node)
        elif signature.role == "copy":
            if outputs[0].spec.size:
                self.nodes.append(Copy(tuple(operands), tuple(outputs), source))
            self._pinned.add(outputs[0].buffer)
        elif signature.role == "pin":
            self._pinned.add(operands[0].buffer)
        return roots

    def _pass_on_pins(self, node: Compute) -> None:
        if any(b in self._pinned and b.spec.device is node.call.device for b in node.reads):
            node.pinned = True
            self._pinned.update(node.writes)

    def _scalar(self, spec: Spec, number: Any) -> Scalar:
        if type(number) is TracedNumber:
            return Scalar(spec, self._tape.place_of(number))
        return _constant(spec, number, "" if type(number) is float and number else repr(number))


def view(refs: Sequence[Ref], code: Code, spec: Spec) -> Ref:
    """The view of this spec that a code stands for."""
    if type(code) is int:
        base = refs[code]
        return base if base.spec is spec else base.seen_as(spec)
    assert isinstance(code, tuple)
    return refs[code[0]].at(spec, code[1])


@lru_cache(maxsize=4096)
def _constant(spec: Spec, number: Any, text: str) -> Scalar:
    """``text`` tells apart numbers that compare equal, such as 0.0 and -0.0."""
    return Scalar(spec, np.asarray(runners.argument(spec)(number)).tobytes())
