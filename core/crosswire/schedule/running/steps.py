"""Turns nodes into the functions that a call runs, with all that is known beforehand bound."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby
from operator import attrgetter

from crosswire.plugin import Device, Handle, Kernel
from crosswire.plugin.abilities import Launch
from crosswire.runtime import runners, transfer
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import active
from crosswire.runtime.reference import REFERENCE
from crosswire.schedule.graph import Buffer, Compute, Copy, Graph, Node, Ref, linker, replays
from crosswire.schedule.profile import Profiler, label_of
from crosswire.schedule.running import lanes
from crosswire.schedule.running.blame import blame, blaming
from crosswire.schedule.running.capture import LONGEST_RECORDING, RECORDING_CALLS, recorded
from crosswire.schedule.running.linking import linked
from crosswire.schedule.running.memory import Storage
from crosswire.schedule.running.operands import Arguments, Binder, Env, Step, getter
from crosswire.schedule.running.split import Run
from crosswire.schedule.running.staging import Staged, staged


@dataclass(slots=True)
class _Bound:
    """A node, with what gives its kernel's arguments."""

    node: Node
    device: Device
    kernel: Kernel
    arguments: Arguments
    recordable: bool


class Frame:
    """Builds the steps of one thread's calls, around slots of their own."""

    def __init__(self, graph: Graph, storage: Storage, profiled: bool) -> None:
        self._graph, self._storage, self._profiled = graph, storage, profiled
        slots = {
            slot: runners.creator(slot.spec)() for slot in dict.fromkeys(storage.slots.values())
        }
        self._fixed = graph.captured | {b: slots[slot] for b, slot in storage.slots.items()}
        self._binder = Binder(self._fixed, storage.size)
        self._staged: dict[Node, Staged] = {}

    def steps(self, runs: Sequence[Run], threaded: bool) -> list[Step]:
        first = self._allocations(self._storage.born[None])
        if not threaded:
            if len(runs) > 1 and not self._profiled:
                self._staged = staged(runs, self._fixed)
            before, after = [(), *(run.nodes for run in runs)], [*(r.nodes for r in runs[1:]), ()]
            return [*first, *chain.from_iterable(map(self._steps, runs, before, after))]
        tasks = [lanes.Task(run.lane, self._steps(run), (*run.after,)) for run in runs]
        return [*first, partial(lanes.run, tasks)]

    def _steps(
        self, run: Run, before: Sequence[Node] = (), after: Sequence[Node] = ()
    ) -> list[Step]:
        """Of the nodes ``before`` and ``after`` the run, it takes in the staged copies."""
        places, born = self._storage.seen_from(run.lane), self._storage.born
        if type(run.nodes[0]) is Copy:  # The lane of a link has nothing else.
            return [step for node in run.nodes for step in self._copying(node, places)]
        steps: list[Step] = []
        kernels = chain(
            self._riding(before, run, False),
            self._bound(run, places),
            self._riding(after, run, True),
        )
        for recordable, group in groupby(kernels, attrgetter("recordable")):
            batch = list(group)
            if recordable and len(batch) > 1:
                steps += self._allocations([b for x in batch for b in born.get(x.node, ())])
                steps += self._batches(_units(batch))
            else:
                for bound in batch:
                    steps += self._alone(bound, places)
        return steps

    def _riding(self, nodes: Sequence[Node], run: Run, leaving: bool) -> Iterator[_Bound]:
        device = run.nodes[0].device
        for each in filter(None, map(self._staged.get, nodes)) if self._staged else ():
            if each.device is device and (each.node.device is not device) == leaving:
                arguments = Arguments([*each.launch.args], [], [], [], [])
                yield _Bound(each.node, device, each.launch.kernel, arguments, True)

    def _bound(self, run: Run, places: dict[Buffer, int]) -> Iterator[_Bound]:
        device = run.nodes[0].device
        may_record, can_link = replays(device) and not self._profiled, linker(device)
        # Large temporaries, which go back to the pool between two kernels, come after these.
        lasting = len(self._storage.kept)
        for node in run.nodes:
            assert isinstance(node, Compute)
            kernel = node.kernel
            arguments = self._binder.bind(node.operands, places)
            used = arguments.places
            joins = (
                may_record
                and kernel.capturable
                and (can_link(kernel) if can_link else not arguments.numbers)
                and not (used and max(used) >= lasting)
            )
            yield _Bound(node, device, kernel, arguments, joins)

    def _batches(self, units: list[list[_Bound]]) -> list[Step]:
        """Many units are recorded over several calls, so that none takes longer than eager code."""
        if len(units) <= RECORDING_CALLS:
            return [self._batch(unit, 0, 2) for unit in units]
        shortest = LONGEST_RECORDING // 16
        return [self._batch(unit, k % RECORDING_CALLS, shortest) for k, unit in enumerate(units)]

    def _batch(self, batch: list[_Bound], delay: int, shortest: int) -> Step:
        """One unit. Until a recording exists, those of the stretches that use only fixed memory
        and have at least ``shortest`` kernels. Each is made ``delay`` calls later than usual."""
        nodes = [bound.node for bound in batch]
        device = batch[0].device
        # Only an op that takes indices can fail on its values.
        suspects = [n for n in nodes if type(n) is Compute and n.call.op.family == "index"] or nodes
        if linker(device):
            return linked(device, [(bound.kernel, bound.arguments) for bound in batch], suspects)
        places = list(dict.fromkeys(chain.from_iterable([x.arguments.places for x in batch])))
        otherwise: list[Step] = []
        loose: list[_Bound] = []
        for varies, group in groupby(batch, lambda bound: bool(bound.arguments.places)):
            stretch = list(group)
            if places and not varies and len(stretch) >= max(shortest, 2):
                otherwise += [_launching(loose), self._batch(stretch, delay, shortest)]
                loose = []
            else:
                loose += stretch
        otherwise.append(_launching(loose))

        def launches(env: Env) -> list[Launch]:
            return [Launch(bound.kernel, tuple(bound.arguments.of(env))) for bound in batch]

        return recorded(device, places, launches, otherwise, suspects, delay)

    def _alone(self, bound: _Bound, places: dict[Buffer, int]) -> list[Step]:
        node, make = bound.node, bound.kernel.make
        born = self._storage.born.get(node)
        if (
            born
            and make
            and type(node) is Compute
            and [*node.outputs] == [buffer.whole for buffer in born]
        ):
            steps = [self._make(node, make, places)]
        else:
            steps = self._allocations(born, node) if born else []
            steps.append(self._timed(node, _launching([bound])))
        return steps + self._drops(node) if node in self._storage.dying else steps

    def _copying(self, node: Node, places: dict[Buffer, int]) -> list[Step]:
        if node in self._staged:
            return [blaming([node], self._staged[node].step)]
        refs = [x for x in (*node.inputs, *node.outputs) if type(x) is Ref]
        source, target = (getter(x, places.get(x.buffer), self._fixed) for x in refs)
        step = blaming([node], lambda env: transfer.copy(source(env), target(env)))
        allocations = self._allocations(self._storage.born.get(node, []), node)
        return [*allocations, self._timed(node, step), *self._drops(node)]

    def _drops(self, node: Node) -> list[Step]:
        return [partial(_drop, place) for place in self._storage.dying.get(node, ())]

    def _allocations(self, buffers: list[Buffer], node: Node | None = None) -> list[Step]:
        made = [(runners.creator(b.spec), self._storage.places(b)) for b in buffers]

        def allocate(env: Env) -> None:
            for create, places in made:
                array = create()
                for place in places:
                    env[place] = array

        return [blaming([node], allocate) if node else allocate] if made else []

    def _make(self, node: Compute, make: Callable[..., Handle], seen: dict[Buffer, int]) -> Step:
        """A library's function allocates its own result, which saves copying that."""
        arguments = self._binder.bind(node.inputs, seen).of
        outputs = [(out.spec, self._storage.places(out.buffer)) for out in node.outputs]

        def step(env: Env) -> None:
            made = make(*arguments(env))
            for (spec, places), handle in zip(
                outputs, made if outputs[1:] else [made], strict=True
            ):
                array = Array(spec, handle)
                for place in places:
                    env[place] = array

        return self._timed(node, blaming([node], step))

    def _timed(self, node: Node, step: Step) -> Step:
        if not self._profiled:
            return step
        return partial(_time, node, step, node.device is REFERENCE and bool(self._graph.fallbacks))


def _units(batch: list[_Bound]) -> list[list[_Bound]]:
    """A long batch in parts, so that an array's new address costs only the parts that use it."""
    if len(batch) <= LONGEST_RECORDING or linker(batch[0].device):
        return [batch]
    units: list[list[_Bound]] = [[]]
    places: set[int] = set()
    for bound in batch:
        is_known = places.issuperset(bound.arguments.places)
        if len(units[-1]) >= LONGEST_RECORDING // (1 if is_known else 4):
            units.append([])
            places.clear()
        units[-1].append(bound)
        places.update(bound.arguments.places)
    return units


def _launching(kernels: list[_Bound]) -> Step:
    def launch(env: Env) -> None:
        for bound in kernels:
            try:
                bound.kernel.run(*bound.arguments.of(env))
            except Exception as error:
                blame(error, [bound.node])
                raise

    return launch


def _drop(place: int, env: Env) -> None:
    env[place] = None


def _time(node: Node, step: Step, fallback: bool, env: Env) -> None:
    profiler = active()
    assert isinstance(profiler, Profiler)
    if isinstance(node, Compute) and node.route:
        label = label_of(node.name, node.route, node.source)
        label = label._replace(kind="fallback") if fallback else label
        profiler.profile.time(label, node.device, step, env)
    else:
        spec = node.inputs[0].spec
        profiler.time_copy(spec.device, node.device, spec.nbytes, step, env)
