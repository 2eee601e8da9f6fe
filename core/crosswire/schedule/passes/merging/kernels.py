"""The kernels of a graph while they are being merged, and the rules that keep its meaning.

A merged kernel runs in the place of the last node whose output it stores. So nothing may write what
it reads in between, and nothing may use what it writes.
"""

import operator
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, reduce

from crosswire.fusion import costs, schedules, terms
from crosswire.fusion.programs import LoopProgram
from crosswire.ops.fused import LOOPS
from crosswire.plugin import Call, Spec
from crosswire.plugin.abilities import Processor
from crosswire.runtime.dispatch import SIGNATURES_KEPT
from crosswire.schedule.graph import Buffer, Compute, Graph, Node, Operand, Ref, processor_of
from crosswire.schedule.passes.fuse import Fusability
from crosswire.schedule.passes.merging import inlining
from crosswire.schedule.passes.merging.definitions import definition
from crosswire.schedule.passes.merging.inlining import Inlined, Output
from crosswire.schedule.passes.merging.pieces import Pieces, pieces_of
from crosswire.schedule.passes.overlap import awaited
from crosswire.schedule.passes.simplify import prune

MOST_OPERANDS = 48


@dataclass(eq=False)
class Candidate:
    """One kernel: some outputs, and the temporaries that it computes on the way to them."""

    outputs: tuple[Output, ...]
    temporaries: frozenset[Buffer]
    found: Inlined
    position: int
    original: bool = False
    """It stands for the nodes of its outputs, as they are."""

    @property
    def processor(self) -> Processor:
        found = processor_of(self.outputs[0].node.device)
        assert found is not None
        return found

    @property
    def buffers(self) -> list[Buffer]:
        return [output.ref.buffer for output in self.outputs]

    @cached_property
    def microseconds(self) -> float:
        if not self.original:
            return schedules.quickest(self.found.program, self.processor).microseconds
        nodes, processor = self.outputs[0].nodes, self.processor
        more = (len(nodes) - 1) * processor.launch_us
        more += sum(map(_bytes_between, nodes if nodes[1:] else ())) / processor.bytes_per_us
        return costs.unfused(self.found.program, processor) + more


def _bytes_between(node: Compute) -> int:
    """What moves with a piece of an array because its elements lie between those of the others."""
    spec = node.outputs[0].spec
    steps = [abs(step) for step, n in zip(spec.strides, spec.shape, strict=True) if n > 1]
    gap = min(min(steps, default=1) * spec.itemsize, costs.SECTOR_BYTES) - spec.itemsize
    return 2 * spec.size * gap  # They are read, and written back.


class Kernels:
    """``at`` has a kernel for the position of each node with a `definition`, until it merges."""

    def __init__(self, graph: Graph, fusable: Fusability) -> None:
        self._graph, self._positions = graph, {node: k for k, node in enumerate(graph.nodes)}
        self._writes = defaultdict[Buffer, list[int]](list)
        self._reads = defaultdict[Buffer, list[int]](list)
        for position, node in enumerate(graph.nodes):
            for buffer in dict.fromkeys(node.writes):
                self._writes[buffer].append(position)
            for buffer in dict.fromkeys(node.reads):
                self._reads[buffer].append(position)
        self.at: dict[int, Candidate] = {}
        self._readers = defaultdict[Buffer, list[int]](list)
        self._computers = defaultdict[Buffer, list[int]](list)
        """The positions, in order, of the kernels that load a buffer or compute it in passing."""
        self.sources: dict[Buffer, Output] = {}
        """How each temporary is made that is whole before it is first read, and never changes."""
        self._taken: set[Node] = set()
        self._defined = {
            node: None
            for node in graph.nodes
            if type(node) is Compute
            and processor_of(node.device)
            and definition(node.call)
            and fusable.is_unclaimed(node.call)
        }
        pieces = cache(self._pieces)
        for node in self._defined:
            self._add(node, pieces(node.writes[0]))
        self._other_reads = {
            buffer: [k for k in reads if graph.nodes[k] not in self._taken]
            for buffer, reads in self._reads.items()
        }
        self._results, self._awaited = {result.buffer for result in graph.results}, awaited(graph)

    def _pieces(self, buffer: Buffer) -> Pieces | None:
        writers = [self._graph.nodes[k] for k in self._writes[buffer]]
        defined = [node for node in writers if isinstance(node, Compute) and node in self._defined]
        has_pieces = len(defined) == len(writers) > 1 and self._is_whole_when_read(buffer)
        return pieces_of(buffer, defined) if has_pieces else None

    def _is_whole_when_read(self, buffer: Buffer) -> bool:
        reads = self._reads[buffer]
        return not buffer.external and (not reads or reads[0] > self._writes[buffer][-1])

    def _add(self, node: Compute, pieces: Pieces | None) -> None:
        """Make a kernel of a node, or of all the pieces of an array when the last one comes."""
        if pieces and node is not pieces.pieces[-1].node:
            return
        outputs = tuple([Output(node, k, pieces) for k in range(len(node.outputs))])
        if (found := inlining.inlined(outputs, (), {}, {})) is None:
            return
        for output in outputs:
            buffer, spec, offset = output.ref
            is_whole = output.ref.covers and spec.dtype == buffer.spec.dtype and not offset
            is_only = pieces or len(self._writes[buffer]) == 1
            if is_whole and is_only and self._is_whole_when_read(buffer):
                self.sources[buffer] = output
        self._taken.update(outputs[0].nodes)
        self.exchange([], [Candidate(outputs, frozenset(), found, self._positions[node], True)])

    def exchange(self, old: Iterable[Candidate], new: Iterable[Candidate]) -> None:
        for kernel in old:
            del self.at[kernel.position]
            for positions in self._lists(kernel):
                del positions[bisect_left(positions, kernel.position)]
        for kernel in new:
            self.at[kernel.position] = kernel
            for positions in self._lists(kernel):
                insort(positions, kernel.position)

    def _lists(self, kernel: Candidate) -> list[list[int]]:
        loaded = [self._readers[buffer] for buffer in kernel.found.readers]
        return loaded + [self._computers[buffer] for buffer in kernel.temporaries]

    def readers(self, buffer: Buffer) -> list[Candidate]:
        return [self.at[position] for position in self._readers[buffer]]

    def after(
        self, kernel: Candidate, count: int, loading: list[Buffer], computing: list[Buffer]
    ) -> list[Candidate]:
        """The next few kernels that load any of some buffers, or compute any of some others."""
        found = set()
        lists = [self._readers[b] for b in loading] + [self._computers[b] for b in computing]
        for positions in lists:
            start = bisect_right(positions, kernel.position)
            found.update(positions[start : start + count])
        return [self.at[position] for position in sorted(found)[:count]]

    def first_writer(self, temporary: Buffer) -> Candidate | None:
        """The kernel that stands where one of the ``sources`` was written at first."""
        return self.at.get(self._writes[temporary][-1])

    def may_vanish(self, buffer: Buffer) -> bool:
        """Whether it need not be stored, once each of its ``readers`` computes it."""
        is_needed = buffer in self._results or self._other_reads.get(buffer)
        return buffer in self.sources and not is_needed

    def may_wait(self, kernel: Candidate, other: Candidate) -> bool:
        """Whether nothing but ``other`` uses a kernel's outputs, up to the place of that one."""
        for buffer in kernel.buffers:
            if bisect_left(self._readers[buffer], other.position):
                return False
            for uses in self._other_reads.get(buffer, []), self._writes[buffer]:
                if bisect_right(uses, kernel.position) != bisect_right(uses, other.position):
                    return False
        return True

    def candidate(
        self, outputs: Iterable[Output], temporaries: Iterable[Buffer], place: Candidate
    ) -> Candidate | None:
        """A new kernel in the place of another, unless it would do something else there."""
        outputs, temporaries = tuple(outputs), frozenset(temporaries)
        found = inlining.inlined(outputs, temporaries, self.sources, place.found.cuts)
        if found is None or len(found.program.operands) > MOST_OPERANDS:
            return None
        for buffer, nodes in found.readers.items():
            writes, first = self._writes[buffer], min(map(self._positions.__getitem__, nodes))
            if bisect_left(writes, first) != bisect_right(writes, place.position):
                return None
        if len({node.device for node in found.nodes}) > 1 or not _checks_every_index(found):
            return None
        if self._awaited and self._delays_a_reduction(found.nodes):
            return None
        return Candidate(outputs, temporaries, found, place.position)

    def _delays_a_reduction(self, nodes: Sequence[Compute]) -> bool:
        most = reduce(operator.or_, [self._awaited[node] for node in nodes])
        early = [definition(node.call) for node in nodes if self._awaited[node] != most]
        return any(each and each.along.size > 1 for each in early)

    def graph(self) -> Graph:
        nodes = {k: node for k, node in enumerate(self._graph.nodes) if node not in self._taken}
        for position, kernel in self.at.items():
            if kernel.original:
                nodes |= {self._positions[node]: node for node in kernel.outputs[0].nodes}
            else:
                nodes[position] = self._node(kernel)
        return prune(replace(self._graph, nodes=[nodes[k] for k in sorted(nodes)]))

    def _node(self, kernel: Candidate) -> Compute:
        found, outputs = kernel.found, [output.ref for output in kernel.outputs]
        members = sorted(found.nodes, key=self._positions.__getitem__)
        return node_of([found.program], found.inputs, outputs, members)


def node_of(
    programs: Sequence[LoopProgram],
    inputs: Sequence[Operand],
    outputs: Sequence[Ref],
    members: Sequence[Compute],
) -> Compute:
    """The node that runs some loop programs, which do the work of the ``members``."""
    numbers = {x: k for k, x in enumerate(dict.fromkeys(inputs))}
    specs = [tuple([x.spec for x in each]) for each in (numbers, outputs)]
    operations = sum([node.call.operations for node in members])
    call = _call(tuple(programs), tuple([numbers[x] for x in inputs]), *specs, operations)
    names = tuple([name for node in members for name in node.fused or (node.call.op.name,)])
    pinned, last = any(node.pinned for node in members), members[-1]
    return Compute((*numbers,), (*outputs,), last.source, call, pinned, names, why=last.why)


def _checks_every_index(found: Inlined) -> bool:
    """An index that is out of range must raise, even if only a part of what it picks is used."""
    gathers = [node for node in found.nodes if node.call.op.name == "gather"]
    given = {
        (x, node.inputs[0].spec.shape[node.call.params["axis"] + k])
        for node in gathers
        for k, x in enumerate(node.inputs[1:])
    }
    picked = [t for t in terms.walk(found.program.roots) if t.op == "picked"] if gathers else []
    checked = sum([costs.points(term.free) for term in picked])
    return checked >= sum([x.narrowed.spec.size for x, _ in given if type(x) is Ref])


@lru_cache(maxsize=SIGNATURES_KEPT)
def _call(
    programs: tuple[LoopProgram, ...],
    reads: tuple[int, ...],
    inputs: tuple[Spec, ...],
    outputs: tuple[Spec, ...],
    operations: int,
) -> Call:
    """Equal calls are one object, so that the steps of a loop share a kernel."""
    params = {"programs": programs, "reads": reads}
    return Call(LOOPS, outputs[0].device, inputs, outputs, params, operations=operations)
