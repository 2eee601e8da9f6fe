"""Turns nodes into the functions that a call runs, with all that is known beforehand bound."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from crosswire.plugin import Handle
from crosswire.plugin.abilities import Launch, Replayable
from crosswire.runtime import runners, transfer
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import active
from crosswire.runtime.reference import REFERENCE
from crosswire.schedule.graph import Buffer, Compute, Copy, Graph, Node, Operand, Ref, Scalar
from crosswire.schedule.profile import Profiler, label_of
from crosswire.schedule.running import lanes
from crosswire.schedule.running.blame import blaming
from crosswire.schedule.running.capture import Step, recorded
from crosswire.schedule.running.memory import Storage
from crosswire.schedule.running.operands import Env, binder, getter
from crosswire.schedule.running.split import Run


class Frame:
    """Builds the steps of one thread's calls, around slots of their own."""

    def __init__(self, graph: Graph, storage: Storage, profiled: bool) -> None:
        self._graph, self._storage, self._profiled = graph, storage, profiled
        slots = {
            slot: runners.creator(slot.spec)() for slot in dict.fromkeys(storage.slots.values())
        }
        self._fixed = graph.captured | {b: slots[slot] for b, slot in storage.slots.items()}
        devices = {node.device for node in graph.nodes}
        self._replays = {device for device in devices if isinstance(device.runtime, Replayable)}

    def steps(self, runs: Sequence[Run], threaded: bool) -> list[Step]:
        first = self._allocations(self._storage.born[None])
        if not threaded:
            return first + [step for run in runs for step in self._steps(run.nodes)]
        tasks = [lanes.Task(run.lane, self._steps(run.nodes), (*run.after,)) for run in runs]
        return [*first, partial(lanes.run, tasks)]

    def _steps(self, nodes: list[Node]) -> list[Step]:
        steps: list[Step] = []
        for recordable, group in groupby(nodes, self._recordable):
            batch = list(group)
            if recordable and len(batch) > 1:
                steps += self._allocations(
                    [b for n in batch for b in self._storage.born.get(n, ())]
                )
                steps.append(self._batch([node for node in batch if isinstance(node, Compute)]))
            else:
                steps += [step for node in batch for step in self._alone(node)]
        return steps

    def _recordable(self, node: Node) -> bool:
        return (
            isinstance(node, Compute)
            and node.kernel.capturable
            and node.device in self._replays
            and not self._profiled
            and not any(type(x) is Scalar and x.changes for x in node.inputs)
            and not any(map(self._storage.is_passing, node.buffers))
        )

    def _places(self, node: Node) -> list[int]:
        places = [self._storage.place(buffer, node.lane) for buffer in node.buffers]
        return [place for place in places if place is not None]

    def _batch(self, nodes: list[Compute]) -> Step:
        """One recording. Without one, those of the stretches that use only fixed memory."""
        places = list(dict.fromkeys(place for node in nodes for place in self._places(node)))
        otherwise: list[Step] = []
        for varies, group in groupby(nodes, lambda node: bool(self._places(node))):
            stretch = list(group)
            if places and not varies and len(stretch) > 1:
                otherwise.append(self._batch(stretch))
            else:
                otherwise += map(self._launch, stretch)

        def launches(env: Env) -> list[Launch]:
            return [Launch(n.kernel, (*self._arguments(n, n.operands)(env),)) for n in nodes]

        step = recorded(nodes[0].device, places, launches, otherwise)
        # Only an op that takes indices can fail on its values.
        return blaming([n for n in nodes if n.call.op.family == "index"] or nodes, step)

    def _alone(self, node: Node) -> Iterator[Step]:
        born = self._storage.born.get(node, [])
        if isinstance(node, Copy):
            yield from self._allocations(born, node)
            yield self._copy(node)
        elif isinstance(node, Compute):
            if node.kernel.make and [*node.outputs] == [buffer.whole for buffer in born]:
                yield self._make(node, node.kernel.make)
            else:
                yield from self._allocations(born, node)
                yield self._launch(node)
        for place in self._storage.dying.get(node, ()):
            yield partial(_drop, place)

    def _allocations(self, buffers: list[Buffer], node: Node | None = None) -> list[Step]:
        made = [(runners.creator(b.spec), self._storage.places(b)) for b in buffers]

        def allocate(env: Env) -> None:
            for create, places in made:
                array = create()
                for place in places:
                    env[place] = array

        return [blaming([node], allocate) if node else allocate] if made else []

    def _launch(self, node: Compute) -> Step:
        run, arguments = node.kernel.run, self._arguments(node, node.operands)
        return self._guarded(node, lambda env: run(*arguments(env)))

    def _make(self, node: Compute, make: Callable[..., Handle]) -> Step:
        """A library's function allocates its own result, which saves copying that."""
        arguments = self._arguments(node, node.inputs)
        outputs = [(out.spec, self._storage.places(out.buffer)) for out in node.outputs]

        def step(env: Env) -> None:
            made = make(*arguments(env))
            for (spec, places), handle in zip(
                outputs, made if outputs[1:] else [made], strict=True
            ):
                array = Array(spec, handle)
                for place in places:
                    env[place] = array

        return self._guarded(node, step)

    def _copy(self, node: Copy) -> Step:
        refs = [x for x in (*node.inputs, *node.outputs) if type(x) is Ref]
        source, target = (
            getter(x, self._storage.place(x.buffer, node.lane), self._fixed) for x in refs
        )
        return self._guarded(node, lambda env: transfer.copy(source(env), target(env)))

    def _guarded(self, node: Node, step: Step) -> Step:
        if self._profiled:
            leaves = node.device is REFERENCE and self._graph.fallbacks
            step = partial(_timed, node, step, bool(leaves))
        return blaming([node], step)

    def _arguments(self, node: Node, operands: Sequence[Operand]) -> Callable[[Env], list[Any]]:
        place_of = partial(self._storage.place, lane=node.lane)
        return binder(operands, place_of, self._fixed, self._storage.size)


def _drop(place: int, env: Env) -> None:
    env[place] = None


def _timed(node: Node, step: Step, fallback: bool, env: Env) -> None:
    profiler = active()
    assert isinstance(profiler, Profiler)
    if isinstance(node, Compute) and node.route:
        label = label_of(node.name, node.route, node.source)
        label = label._replace(kind="fallback") if fallback else label
        profiler.profile.time(label, node.device, step, env)
    else:
        spec = node.inputs[0].spec
        profiler.time_copy(spec.device, node.device, spec.nbytes, step, env)
