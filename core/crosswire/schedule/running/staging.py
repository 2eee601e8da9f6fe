"""Lets a small copy to or from the host ride in the recording of the kernels beside it.

A plan that alternates between a GPU and the host, as a model with its experts on the CPU does,
then pays one launch and one wait for each round trip, in place of three launches and a wait.
Each such copy has a *stage* of its own: host memory that the device can reach while it replays.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from crosswire.plugin import Device, journal
from crosswire.plugin.abilities import Launch, Staging
from crosswire.runtime import transfer
from crosswire.runtime.array import Array
from crosswire.schedule.graph import Buffer, Copy, Node, Ref, queues
from crosswire.schedule.running.operands import Env, Step, getter
from crosswire.schedule.running.split import Run

LARGEST_STAGE = 256 << 10
"""Bytes. A larger copy takes long beside its launch."""


class Staged(NamedTuple):
    """``launch`` joins the kernels of a run on ``device``, and ``step`` is the host's part."""

    node: Node
    device: Device
    launch: Launch
    step: Step


def staged(runs: Sequence[Run], fixed: Mapping[Buffer, Array]) -> dict[Node, Staged]:
    """The copies that can be staged, of runs that one thread performs in this order."""
    downloads = list(_candidates(runs, fixed, -1))
    # A stage is filled again at the next call. Only a wait in between shows that it has been read.
    awaited = {source.device for _, source, _ in downloads}
    uploads = [each for each in _candidates(runs, fixed, 1) if each[2].device in awaited]
    found = [_download(*each) for each in downloads] + [_upload(*each) for each in uploads]
    return {each.node: each for each in found}


def _candidates(
    runs: Sequence[Run], fixed: Mapping[Buffer, Array], side: int
) -> Iterator[tuple[Node, Array, Array]]:
    """The copies whose queueing device has the run before them (-1) or after them (1)."""
    for index, run in enumerate(runs):
        if type(run.nodes[0]) is not Copy or not 0 <= index + side < len(runs):
            continue
        for node in run.nodes:
            refs = [x for x in (*node.inputs, *node.outputs) if type(x) is Ref]
            if not all(x.buffer in fixed and not x.buffer.external for x in refs):
                continue
            source, target = (getter(x, None, fixed)([]) for x in refs)
            on_device, on_host = (source, target) if side < 0 else (target, source)
            if (
                0 < source.nbytes <= LARGEST_STAGE
                and runs[index + side].lane == str(on_device.device)
                and isinstance(on_device.device.runtime, Staging)
                and not queues(on_host.device)
                and transfer.host_view(on_host) is not None
            ):
                yield node, source, target


def _download(node: Node, source: Array, target: Array) -> Staged:
    backend: Staging = source.device.runtime  # type: ignore[assignment]
    stage, kernel = backend.stage(source._spec, to_host=True)
    landing, notes = transfer.host_view(target), journal.of(source.device)
    assert landing is not None
    wait: Callable[..., None] = notes.wait if notes else source.device.runtime.synchronize
    args = (source._handle, source._spec) if notes else (source.device,)

    def step(env: Env) -> None:
        wait(*args)
        landing[...] = stage

    return Staged(node, source.device, Launch(kernel, (source._handle,)), step)


def _upload(node: Node, source: Array, target: Array) -> Staged:
    backend: Staging = target.device.runtime  # type: ignore[assignment]
    stage, kernel = backend.stage(target._spec, to_host=False)
    host, notes, nbytes = transfer.host_view(source), journal.of(target.device), target.nbytes

    def step(env: Env) -> None:
        stage[...] = host
        if notes:
            notes.renew(target._handle, nbytes)

    return Staged(node, target.device, Launch(kernel, (target._handle,)), step)
