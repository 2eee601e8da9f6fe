"""Runs a lowered graph. All that does not depend on a call's arguments is worked out once."""

from __future__ import annotations

import contextlib
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from crosswire.plugin import Device, Handle
from crosswire.plugin.abilities import Launch, Replayable
from crosswire.runtime import runners, transfer
from crosswire.runtime.array import Array
from crosswire.runtime.reference import REFERENCE
from crosswire.schedule import lanes, memory
from crosswire.schedule.graph import Buffer, Compute, Copy, Graph, Node, Operand, Ref, Scalar
from crosswire.schedule.profile import observed
from crosswire.schedule.recording import Env, Step, recorded
from crosswire.schedule.split import split

MOST_IDLE_TRACES = 4
"""The slots of all traces together take at most this many times what one may."""

_HOLDING: weakref.WeakKeyDictionary[Replay, None] = weakref.WeakKeyDictionary()


class Replay:
    """A graph that is ready to run, from any number of threads."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph = memory.with_scratch(graph)
        self.runs, self.threaded = split(graph)
        nodes = [node for run in self.runs for node in run.nodes]
        results = [ref.buffer for ref in graph.results if not ref.buffer.external]
        self.slots = memory.slots(nodes, set(results))
        self.held: defaultdict[Device, int] = defaultdict(int)
        for slot in set(self.slots.values()):
            self.held[slot.spec.device] += slot.spec.nbytes

        # A large temporary has a place in `Env` for each lane that uses it, and goes with the last.
        self._kept = {b: i for i, b in enumerate(dict.fromkeys([*graph.arguments, *results]), 1)}
        self._passing: defaultdict[Buffer, dict[str, int]] = defaultdict(dict)
        self.born: defaultdict[Node | None, list[Buffer]] = defaultdict(list)
        last: dict[int, Node] = {}
        seen: set[Buffer] = set()
        for node in nodes:
            for buffer in node.buffers:
                if buffer.external or buffer in self.slots:
                    continue
                if buffer not in seen:
                    seen.add(buffer)
                    # Threads cannot agree on who allocates an array that is read before any write.
                    unwritten = buffer in node.reads
                    self.born[None if unwritten else node].append(buffer)
                if buffer not in self._kept:
                    places = self._passing[buffer]
                    last[places.setdefault(node.lane, 1 + len(self._kept) + len(last))] = node
        self.born[None] += [buffer for buffer in dict.fromkeys(results) if buffer not in seen]
        self.dying: defaultdict[Node, list[int]] = defaultdict(list)
        for place, node in last.items():
            self.dying[node].append(place)

        self._blank = [None] * (len(self._kept) - len(graph.arguments) + len(last))
        self._results = [self.array_getter(ref, "") for ref in graph.results]
        self._frames: tuple[list[list[Step]], ...] = ([], [])

    def __call__(self, arrays: list[Array], numbers: list[Any], profiled: bool) -> list[Array]:
        frames = self._frames[profiled]
        try:
            frame = frames.pop()
        except IndexError:
            self._make_room()
            frame = _Frame(self, profiled).steps()
        env = [numbers, *arrays, *self._blank]
        for step in frame:
            step(env)
        frames.append(frame)
        return [get(env) for get in self._results]

    def _make_room(self) -> None:
        """Take the slots of the oldest traces away, where all together hold too much."""
        _HOLDING.pop(self, None)
        holders = [ref() for ref in _HOLDING.keyrefs()]
        _HOLDING[self] = None
        for device, total in self.held.items():
            limit = MOST_IDLE_TRACES * memory.allowance(device)
            for other in filter(None, reversed(holders)):
                total += other.held.get(device, 0)
                if total > limit and device in other.held:
                    other.release()

    def release(self) -> None:
        """Give the slots back. The next call takes new ones."""
        _HOLDING.pop(self, None)
        for frames in self._frames:
            frames.clear()

    def place(self, buffer: Buffer, lane: str) -> int | None:
        """Where a call keeps a buffer's array, unless that is the same for all calls."""
        return self._passing[buffer][lane] if buffer in self._passing else self._kept.get(buffer)

    def places(self, buffer: Buffer) -> list[int]:
        return [self._kept[buffer]] if buffer in self._kept else [*self._passing[buffer].values()]

    def is_passing(self, buffer: Buffer) -> bool:
        return buffer in self._passing

    def array_getter(self, ref: Ref, lane: str) -> Callable[[Env], Array]:
        place = self.place(ref.buffer, lane)
        if place is None:
            root = self.graph.captured[ref.buffer]
            return lambda env: view(root, ref)
        if ref == ref.buffer.whole:
            return lambda env: env[place]
        return lambda env: view(env[place], ref)


def view(whole: Array, ref: Ref) -> Array:
    """A view of the array that holds a buffer."""
    spec, root = ref.spec, whole._base if whole._base is not None else whole
    if spec is whole._spec and not ref.offset:
        return whole
    offset = whole._offset + ref.offset if spec.size else 0
    return Array(spec, spec.device.runtime.view(root._handle, spec, offset), root, offset)


class _Frame:
    """Builds the steps of one thread's calls, around slots of their own."""

    def __init__(self, replay: Replay, profiled: bool) -> None:
        self._replay, self._profiled = replay, profiled
        slots = {
            slot: runners.creator(slot.spec)() for slot in dict.fromkeys(replay.slots.values())
        }
        self._fixed = replay.graph.captured | {b: slots[s] for b, s in replay.slots.items()}
        self._replays = {
            d for d in {n.device for n in replay.graph.nodes} if isinstance(d.runtime, Replayable)
        }

    def steps(self) -> list[Step]:
        replay = self._replay
        first = self._allocations(replay.born[None])
        if not replay.threaded:
            return first + [step for run in replay.runs for step in self._steps(run.nodes)]
        runs = [(run.lane, self._steps(run.nodes), run.after) for run in replay.runs]

        def at_once(env: Env) -> None:
            lanes.run(
                [lanes.Task(lane, partial(_each, s, env), (*after,)) for lane, s, after in runs]
            )

        return [*first, at_once]

    def _steps(self, nodes: list[Node]) -> list[Step]:
        steps: list[Step] = []
        for recordable, group in groupby(nodes, self._recordable):
            batch = list(group)
            if recordable and len(batch) > 1:
                steps += self._allocations([b for n in batch for b in self._replay.born.get(n, ())])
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
            and not any(map(self._replay.is_passing, node.buffers))
        )

    def _places(self, node: Node) -> list[int]:
        return [place for b in node.buffers if (place := self._replay.place(b, node.lane))]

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
        parts = [(node.kernel, self._arguments(node, node.operands)) for node in nodes]

        def launches(env: Env) -> list[Launch]:
            return [Launch(kernel, (*arguments(env),)) for kernel, arguments in parts]

        step = recorded(nodes[0].device, places, launches, otherwise)
        # Only an op that takes indices can fail on its values.
        return _blaming([n for n in nodes if n.call.op.family == "index"] or nodes, step)

    def _alone(self, node: Node) -> Iterator[Step]:
        born = self._replay.born.get(node, [])
        if isinstance(node, Copy):
            yield from self._allocations(born, node)
            yield self._copy(node)
        elif isinstance(node, Compute):
            if node.kernel.make and [*node.outputs] == [buffer.whole for buffer in born]:
                yield self._make(node, node.kernel.make)
            else:
                yield from self._allocations(born, node)
                yield self._launch(node)
        for place in self._replay.dying.get(node, ()):
            yield partial(_drop, place)

    def _allocations(self, buffers: list[Buffer], node: Node | None = None) -> list[Step]:
        made = [(runners.creator(b.spec), self._replay.places(b)) for b in buffers]

        def allocate(env: Env) -> None:
            for create, places in made:
                array = create()
                for place in places:
                    env[place] = array

        return [_blaming([node], allocate) if node else allocate] if made else []

    def _launch(self, node: Compute) -> Step:
        run, arguments = node.kernel.run, self._arguments(node, node.operands)
        return self._guarded(node, lambda env: run(*arguments(env)))

    def _make(self, node: Compute, make: Callable[..., Handle]) -> Step:
        """A library's function allocates its own result, which saves copying that."""
        arguments = self._arguments(node, node.inputs)
        outputs = [(out.spec, self._replay.places(out.buffer)) for out in node.outputs]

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
        source, target = (
            self._array(x, node) for x in (*node.inputs, *node.outputs) if type(x) is Ref
        )
        return self._guarded(node, lambda env: transfer.copy(source(env), target(env)))

    def _guarded(self, node: Node, step: Step) -> Step:
        if self._profiled:
            leaves = node.device is REFERENCE and self._replay.graph.fallbacks
            step = observed(node, step, fallback=bool(leaves))
        return _blaming([node], step)

    def _array(self, ref: Ref, node: Node) -> Callable[[Env], Array]:
        if ref.buffer in self._fixed:
            array = view(self._fixed[ref.buffer], ref)
            return lambda env: array
        return self._replay.array_getter(ref, node.lane)

    def _arguments(self, node: Node, operands: Sequence[Operand]) -> Callable[[Env], list[Any]]:
        """What gives a kernel's arguments. Most are known now."""
        known: list[Any] = [None] * len(operands)
        whole: list[tuple[int, int]] = []
        others: list[tuple[int, Callable[[Env], Any]]] = []
        for i, x in enumerate(operands):
            if isinstance(x, Scalar):
                if isinstance(x.value, int):
                    others.append((i, partial(_number, runners.argument(x.spec), x.value)))
                else:
                    known[i] = np.frombuffer(x.value, x.spec.dtype)[0]
            elif (place := self._replay.place(x.buffer, node.lane)) is None:
                known[i] = view(self._fixed[x.buffer], x)._handle
            elif x == x.buffer.whole:
                whole.append((i, place))
            else:
                others.append((i, partial(_handle, place, x)))

        def arguments(env: Env) -> list[Any]:
            args = known.copy()
            for i, place in whole:
                args[i] = env[place]._handle
            for i, get in others:
                args[i] = get(env)
            return args

        return arguments


def _number(convert: Callable[[Any], Any], place: int, env: Env) -> Any:
    return convert(env[0][place])


def _handle(place: int, ref: Ref, env: Env) -> Handle:
    return view(env[place], ref)._handle


def _drop(place: int, env: Env) -> None:
    env[place] = None


def _each(steps: list[Step], env: Env) -> None:
    for step in steps:
        step(env)


def _blaming(nodes: Sequence[Node], step: Step) -> Step:
    """A step whose errors name the op and the user's line."""

    def guarded(env: Env) -> None:
        try:
            step(env)
        except Exception as error:
            if not hasattr(error, "_blamed"):
                _blame(error, nodes)
            raise

    return guarded


def _blame(error: Exception, nodes: Sequence[Node]) -> None:
    suspects = dict.fromkeys(f"{node.name} on {node.lane}, from {node.source}" for node in nodes)
    where = f"in {' or '.join([*suspects][:3])}{' or a later op' * (len(suspects) > 3)}"
    if len(error.args) == 1 and str(error) == error.args[0]:
        error.args = (f"{error} ({where})",)
    else:
        error.add_note(where)
    with contextlib.suppress(AttributeError):
        error._blamed = True  # type: ignore[attr-defined]
