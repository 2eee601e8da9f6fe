"""A greedy search for the mergers that pay. It has three moves:

- A temporary is *inlined*: each kernel that reads it computes the elements that it needs.
- Two kernels are *joined* into one, if the later reads or computes what the earlier does, or reads
  what that writes.
- A kernel becomes a loop program by itself, where tiles would save it many loads.
"""

from collections.abc import Iterable, Iterator

from crosswire.fusion import costs
from crosswire.ops.elementwise import ASTYPE
from crosswire.schedule.graph import Buffer, Graph, Ref
from crosswire.schedule.passes.fuse import Fusability
from crosswire.schedule.passes.merging.kernels import Candidate, Kernels

LEAST_GAIN = 0.05
"""The share of the time that a move must save, as the kernels that it replaces are tuned."""
ROUNDS = 2
NEAREST = 3
"""How many later kernels each is tried with."""
MOST_ALONE = 4
"""The outputs of a kernel that are also tried one at a time, if it has no more."""
LONGEST_CHAIN = 56
ROOM = 1.25, 1.5
"""A kernel that takes this many times what its memory traffic does, on a GPU and on a CPU, is worth
scheduling anew."""


class Search:
    """Buffers of fewer than ``smallest`` bytes are left as they are."""

    def __init__(self, graph: Graph, fusable: Fusability, smallest: int) -> None:
        self.kernels, self._smallest = Kernels(graph, fusable), smallest
        self._tried: set[tuple[object, ...]] = set()

    def run(self) -> float:
        """Make the moves that pay, and give the time that the kernels then take."""
        for kernel in self._each(reverse=True):
            self._absorb_chain(kernel)
        # Copies go first. Otherwise a stencil's step would be inlined into each roll of its result.
        for kernel in self._each():
            if all(node.call.op is ASTYPE for node in kernel.found.nodes):
                self._inline(kernel)
        # A kernel may be quicker as a loop program by itself, and a merger must then beat that.
        for kernel in self._each():
            self._reschedule(kernel)
        for _ in range(ROUNDS):
            for kernel in self._each():
                self._inline(kernel)
            for kernel in self._each():
                self._join(kernel)
        return sum([kernel.microseconds for kernel in self.kernels.at.values()])

    def _each(self, reverse: bool = False) -> Iterator[Candidate]:
        """The kernel in each place, as it is when its turn comes."""
        at = self.kernels.at
        return (at[position] for position in sorted(at, reverse=reverse) if position in at)

    def _is_new(self, *move: object) -> bool:
        is_new = move not in self._tried
        self._tried.add(move)
        return is_new

    def _try(self, old: list[Candidate], new: list[Candidate | None]) -> bool:
        """Replace kernels by others, if those exist and take less time."""
        found = [each for each in new if each]
        left = (1 - LEAST_GAIN) * sum([kernel.microseconds for kernel in old])
        least = sum([costs.arithmetic(each.found.program, each.processor) for each in found])
        if len(found) < len(new) or least > left:
            return False
        for kernel in found:
            if (left := left - kernel.microseconds) < 0:
                return False
        self.kernels.exchange(old, found)
        return True

    def _absorb_chain(self, last: Candidate) -> None:
        """Inline at one go all that only an elementwise kernel needs, element for element."""
        kernels, size = self.kernels, last.outputs[0].ref.spec.size
        if not _is_elementwise(last) or last.outputs[0].ref.spec.nbytes < self._smallest:
            return
        chain = [last]
        for kernel in chain:
            for buffer in filter(kernels.may_vanish, kernel.found.readers):
                source, readers = kernels.first_writer(buffer), kernels.readers(buffer)
                if not source or source in chain or any(each not in chain for each in readers):
                    continue
                if len(chain) < LONGEST_CHAIN and _feeds_directly(source, readers, size):
                    chain.append(source)
        if chain[1:]:
            temporaries = [each.buffers[0] for each in chain[1:]]
            self._try(chain, [kernels.candidate(last.outputs, temporaries, last)])

    def _inline(self, source: Candidate) -> None:
        """Try all the outputs of a kernel that may vanish, and then each alone."""
        kernels, gone = self.kernels, self._large(source.buffers)
        gone = [buffer for buffer in gone if kernels.may_vanish(buffer)]
        alone = [[buffer] for buffer in gone] if 1 < len(gone) <= MOST_ALONE else []
        for chosen in filter(None, [gone, *alone]):
            readers = list({each: None for buffer in chosen for each in kernels.readers(buffer)})
            if not self._is_new(source, *readers, *chosen):
                continue
            more = {*source.temporaries, *chosen}
            new = [kernels.candidate(k.outputs, k.temporaries | more, k) for k in readers]
            if left := [out for out in source.outputs if out.ref.buffer not in chosen]:
                new.append(kernels.candidate(left, source.temporaries, source))
            if self._try([source, *readers], new):
                return

    def _join(self, first: Candidate) -> None:
        kernels, shared = self.kernels, self._large([*first.buffers, *first.found.readers])
        for second in kernels.after(first, NEAREST, shared, self._large([*first.temporaries])):
            fed = [buffer for buffer in first.buffers if buffer in second.found.readers]
            may_join = all(map(kernels.sources.__contains__, fed)) and kernels.may_wait(
                first, second
            )
            if not (may_join and self._is_new(first, second)):
                continue
            gone = [b for b in fed if kernels.may_vanish(b) and len(kernels.readers(b)) == 1]
            outputs = [
                out for out in (*first.outputs, *second.outputs) if out.ref.buffer not in gone
            ]
            temporaries = {*first.temporaries, *second.temporaries, *fed}
            if self._try([first, second], [kernels.candidate(outputs, temporaries, second)]):
                return

    def _reschedule(self, kernel: Candidate) -> None:
        if kernel.original and self._has_room(kernel):
            self._try([kernel], [self.kernels.candidate(kernel.outputs, (), kernel)])

    def _large(self, buffers: list[Buffer]) -> list[Buffer]:
        return [buffer for buffer in buffers if buffer.spec.nbytes >= self._smallest]

    def _has_room(self, kernel: Candidate) -> bool:
        processor, is_product = kernel.processor, kernel.outputs[0].node.call.op.name == "matmul"
        working = kernel.microseconds - processor.launch_us
        if is_product or working * processor.bytes_per_us < self._smallest:
            return False
        least = costs.least(kernel.found.program, processor)
        return kernel.microseconds > ROOM[processor.in_vectors] * least


def _feeds_directly(source: Candidate, readers: Iterable[Candidate], size: int) -> bool:
    """Whether an elementwise kernel has one output, which these take whole and in order."""
    out = source.outputs[0].ref
    given = [x for each in readers for x in each.outputs[0].node.inputs]
    views = [out, *[x for x in given if type(x) is Ref and x.buffer is out.buffer]]
    is_direct = all(x.spec.contiguous and x.spec.size == size for x in views)
    return is_direct and len(source.outputs) == 1 and _is_elementwise(source)


def _is_elementwise(kernel: Candidate) -> bool:
    program = kernel.outputs[0].node.call.program
    return (
        kernel.original and not kernel.outputs[0].pieces and bool(program and not program.reduces)
    )
