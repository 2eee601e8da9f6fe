"""Runs independent small kernels in one launch on a GPU, where each would leave most of it idle.

A *bundle* is one call of several loop programs. Each keeps the schedule that suits it.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from crosswire.fusion import costs, schedules, terms
from crosswire.fusion.programs import LoopProgram
from crosswire.ops.fused import LOOPS
from crosswire.plugin import Call
from crosswire.runtime.dispatch import SIGNATURES_KEPT
from crosswire.schedule.graph import (
    Buffer,
    Compute,
    Graph,
    Node,
    Operand,
    Ref,
    Scalar,
    processor_of,
)
from crosswire.schedule.passes.fuse import Fusability
from crosswire.schedule.passes.merging import inlining
from crosswire.schedule.passes.merging.definitions import definition
from crosswire.schedule.passes.merging.inlining import Output
from crosswire.schedule.passes.merging.kernels import MOST_OPERANDS, node_of
from crosswire.schedule.passes.merging.rounds import rounds

LONGEST_MEMBER, LONGEST_ROUND = 4, 8
"""In the times of a launch. Beside more work than this, one launch fewer saves little."""
MOST_MEMBERS = 16
MOST_CALLS, MOST_MIXTURES = 64, 16
"""The different calls of a graph that may be bundled, each of which takes a millisecond to plan,
and the different bundles of them, each of which may have to be compiled."""


class _Form(NamedTuple):
    """A call as a loop program."""

    program: LoopProgram
    reads: tuple[int | Scalar, ...]
    """Each input of the program is a number, or else the call's input in this place."""
    launches: int
    code: float
    """Its `costs.code_size` in the largest of its launches."""


class _Member(NamedTuple):
    node: Compute
    form: _Form

    @property
    def inputs(self) -> list[Operand]:
        return [self.node.inputs[x] if isinstance(x, int) else x for x in self.form.reads]


def bundled(graph: Graph, fusable: Fusability, fewest: int) -> Graph:
    """Only where at least ``fewest`` kernels are independent of each other."""

    def share(node: Compute) -> float | None:
        call, processor = node.call, processor_of(node.device)
        if not processor or processor.in_vectors:
            return None
        launches = call.nbytes / (processor.bytes_per_us * processor.launch_us)
        has_loops = launches <= LONGEST_MEMBER and (
            call.op is LOOPS or (definition(call) and fusable.is_unclaimed(call))
        )
        return launches / LONGEST_ROUND if has_loops else None

    found = rounds(graph, share)
    if max(map(len, found)) < fewest:
        return graph
    wide = [node for each in found if len(each) >= fewest for node in each]
    counts = Counter([node.call for node in wide if isinstance(node, Compute)])
    ranks = {call: k for k, (call, _) in enumerate(counts.most_common(MOST_CALLS))}
    mixtures: set[Call] = set()
    launched = [_launched(each, ranks, mixtures) if len(each) >= fewest else each for each in found]
    return replace(graph, nodes=[node for each in launched for node in each])


def _launched(nodes: list[Node], ranks: Mapping[Call, int], mixtures: set[Call]) -> Iterator[Node]:
    """What runs some independent nodes. It adds the calls of its bundles to ``mixtures``."""
    members = []
    for node in nodes:
        if isinstance(node, Compute) and node.call in ranks and (member := _member(node)):
            members.append(member)
        else:
            yield node
    # In this order, few bundles need a second launch, and many are alike.
    members.sort(key=lambda member: (-member.form.launches, ranks[member.node.call]))
    for bundle in _bundles(members):
        originals = [member.node for member in bundle]
        inputs = [x for member in bundle for x in member.inputs]
        outputs = [out for node in originals for out in node.outputs]
        new = node_of([member.form.program for member in bundle], inputs, outputs, originals)
        is_allowed = new.call in mixtures or len(mixtures) < MOST_MIXTURES
        if is_allowed and bundle[0].form.launches < len(bundle):
            mixtures.add(new.call)
            yield new
        else:
            yield from originals


def _bundles(members: Sequence[_Member]) -> Iterator[list[_Member]]:
    bundle: list[_Member] = []
    for member in members:
        larger = [*bundle, member]
        operands = {x for each in larger for x in (*each.inputs, *each.node.outputs)}
        if bundle and (
            len(larger) > MOST_MEMBERS
            or len(operands) > MOST_OPERANDS
            or sum([each.form.code for each in larger]) > schedules.MOST_CODE
        ):
            yield bundle
            larger = [member]
        bundle = larger
    yield from [bundle] if bundle else []


def _member(node: Compute) -> _Member | None:
    if node.call.op is LOOPS:
        (program,) = node.call.params["programs"]
        form = _form(node.call, program, node.call.params["reads"])
    elif (in_place := _is_in_place(node)) is None:
        return None
    else:
        # A view is an operand of its own, so that the rows of one array share a program.
        given = [node.inputs.index(x) if type(x) is Ref else x for x in node.inputs]
        form = _form_of_op(node.call, tuple(given), in_place)
    return form and _Member(node, form)


def _is_in_place(node: Compute) -> bool | None:
    """Whether a node reads what it writes, or None if it does so through another view."""
    read = [x for x in node.inputs if type(x) is Ref and x.buffer in node.writes]
    if not read:
        return False
    is_elementwise = node.call.program and not node.call.program.reduces
    are_same = len({*node.writes}) == len(node.outputs) and {*read} <= {*node.outputs}
    is_whole = all(out.spec.shape == node.call.shape for out in node.outputs)
    return True if is_elementwise and are_same and is_whole else None


@lru_cache(maxsize=SIGNATURES_KEPT)
def _form_of_op(call: Call, given: tuple[int | Scalar, ...], in_place: bool) -> _Form | None:
    """``given`` has each number, and for each array the first input that is the same view."""
    views = [Buffer(spec, "argument").whole for spec in (*call.inputs, *call.outputs)]
    inputs = tuple([views[x] if isinstance(x, int) else x for x in given])
    node = Compute(inputs, tuple(views[len(inputs) :]), "", call)
    found = inlining.inlined([Output(node, k) for k in range(len(node.outputs))], (), {}, {})
    if found is None:
        return None
    reads = tuple([x if isinstance(x, Scalar) else inputs.index(x) for x in found.inputs])
    return _form(call, found.program._replace(in_place=in_place), reads)


def _form(call: Call, program: LoopProgram, reads: tuple[int | Scalar, ...]) -> _Form | None:
    """None unless the program adds less to a launch than the call's own kernel takes."""
    # An index out of range would be blamed on the results of the others too.
    if any(term.op == "picked" for term in terms.walk(program.roots)):
        return None
    processor = processor_of(call.device)
    assert processor is not None
    time, ways = schedules.quickest(program, processor)
    alone = time if call.op is LOOPS else costs.unfused(program, processor)
    added_to_each = time / max(len(ways), 1) - processor.launch_us
    if added_to_each > min(LONGEST_MEMBER * processor.launch_us, alone):
        return None
    # With barriers in many branches, PoCL compiles for seconds, and Intel's CPU driver may crash.
    if call.device.info.kind == "cpu" and any(way.team > 1 for way in ways):
        return None
    code = max([costs.code_size(terms.walk(way.program.roots), processor) for way in ways])
    return _Form(program, reads, len(ways), code)
