"""`InferenceSession`: a loaded model."""

import gc
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal

import crosswire as cw
from crosswire_onnx import files, importing, options, placement, rehearsals, signatures
from crosswire_onnx.batches import Replicas
from crosswire_onnx.errors import FeedError
from crosswire_onnx.options import RunOptions, SessionOptions
from crosswire_onnx.plans import Plan, PlannedStage
from crosswire_onnx.program import Program, Weights
from crosswire_onnx.rewrites import rewritten
from crosswire_onnx.signatures import ModelMetadata, NodeArg
from crosswire_onnx.values import Narrow, Value, download, upload

DeviceLike = str | cw.Device
_Runner = tuple[Program | Replicas, list[NodeArg]]


class InferenceSession:
    """A model on one or more devices. Several threads may run it at once.

    ``model`` is a path, the bytes of a file, or a ``ModelProto``. Without ``devices`` it runs where
    new arrays go. With several, ``split="layers"`` fills each in turn with weights, and
    ``split="batch"`` gives each the whole model and some rows of each run. ``shares`` says how much
    of the weights or the rows each device gets. The other arguments are onnxruntime's.
    """

    def __init__(
        self,
        model: files.Source,
        devices: DeviceLike | Sequence[DeviceLike] | SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[dict[str, Any]] | None = None,
        *,
        sess_options: SessionOptions | None = None,
        split: Literal["layers", "batch"] = "layers",
        shares: Sequence[float] | None = None,
    ) -> None:
        if isinstance(devices, SessionOptions):  # The second argument, for onnxruntime.
            devices, sess_options = None, devices
        if providers and devices is None:
            devices = options.provided(providers, provider_options)
        self.devices = _devices(devices)
        _check_split(split, shares, len(self.devices))
        self._options, self._split, self._shares = sess_options or SessionOptions(), split, shares
        proto, path = files.read(model)
        stored = {each.name for each in proto.graph.initializer}
        stored |= {each.values.name for each in proto.graph.sparse_initializer}
        self._declared = [NodeArg.of(each) for each in proto.graph.input]
        self._overridable = stored & {each.name for each in self._declared}
        self._outputs = [NodeArg.of(each) for each in proto.graph.output]
        self._metadata = ModelMetadata.of(proto)
        self._source = (path or model) if self._overridable else b""
        self._rehearsed: set[frozenset[str]] = set()
        self._runners = {frozenset[str](): self._loaded(proto, path, frozenset())}

    def _loaded(self, proto: Any, path: Any, fed: frozenset[str]) -> _Runner:
        """``fed`` names the initializers that feeds take the place of."""
        inputs = [x for x in self._declared if x.name in fed or x.name not in self._overridable]
        with cw.use(self.devices[0]):
            fuse = bool(self._options.graph_optimization_level)
            graph, constants = rewritten(*importing.imported(proto, path, fed), fuse)
        weights = Weights(constants)

        def program(devices: Sequence[cw.Device], shares: Sequence[float] | None) -> Program:
            return Program(graph, weights, placement.place(graph, constants, devices, shares))

        if self._split == "layers" or len(self.devices) == 1:
            return program(self.devices, self._shares), inputs
        programs = [program([device], None) for device in self.devices]
        return Replicas(programs, self._shares or [1] * len(programs), inputs), inputs

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs, or all. They are Crosswire arrays if a feed is, and else NumPy's."""
        names = [each.name for each in self._outputs]
        if isinstance(output_names, str):
            raise FeedError(f"the names of outputs come in a list: [{output_names!r}]")
        if unknown := [name for name in output_names or () if name not in names]:
            raise FeedError(
                f"the model has no output {unknown[0]!r}: it has {signatures.listed(names)}"
            )
        values, results = self._run(input_feed)
        if output_names:
            results = [results[names.index(name)] for name in output_names]
        if any(map(_is_on_a_device, values)):
            return [_own(result, self.devices[0]) for result in results]
        return download(results, copy=True)

    def plan(self, input_feed: Mapping[str, Any]) -> Plan:
        """What a run with these feeds does, and where. The model is run to find out."""
        stages: list[PlannedStage] = []
        self._run(input_feed, stages.append)
        return Plan(stages)

    def _run(self, feeds: Mapping[str, Any], report: Any = None) -> tuple[list[Value], list[Value]]:
        if not isinstance(feeds, Mapping):
            raise FeedError(
                f"the feeds are a dict by the inputs' names, not {type(feeds).__name__}"
            )
        fed = frozenset(self._overridable.intersection(feeds))
        if fed not in self._runners:
            self._runners[fed] = self._loaded(*files.read(self._source), fed)
        runner, inputs = self._runners[fed]
        values = signatures.checked(feeds, inputs)
        with cw.use(self.devices[0]), _without_collections():
            results = runner(*values, report=report)
            if fed not in self._rehearsed:
                self._rehearsed.add(fed)
                runner.rehearse(partial(rehearsals.feeds_like, values, inputs))
        return values, results

    def get_inputs(self) -> list[NodeArg]:
        return [each for each in self._declared if each.name not in self._overridable]

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default. The first run that feeds one loads the model again."""
        return [each for each in self._declared if each.name in self._overridable]

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_providers(self) -> list[str]:
        return list(dict.fromkeys(map(options.provider_of, self.devices)))

    def get_session_options(self) -> SessionOptions:
        return self._options


@contextmanager
def _without_collections() -> Iterator[None]:
    """New shapes make many objects and no cycles. Every tenth run would search the whole heap."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _devices(given: DeviceLike | Sequence[DeviceLike] | None) -> list[cw.Device]:
    if given is None or isinstance(given, str | cw.Device):
        return [cw.device(given)]
    devices = [cw.device(each) for each in given]
    if not devices or len(set(devices)) < len(devices):
        raise ValueError(f"name at least one device, and none twice, not {list(given)}")
    return devices


def _check_split(split: str, shares: Sequence[float] | None, devices: int) -> None:
    if split not in ("layers", "batch"):
        raise ValueError(f"split is 'layers' or 'batch', not {split!r}")
    if shares is not None:
        if len(shares) != devices:
            raise ValueError(
                f"shares needs a number for each of {devices} devices, not {len(shares)}"
            )
        if min(shares) < 0 or not 0 < sum(shares) < math.inf:
            raise ValueError(f"the shares must be 0 or more, and not all 0: {list(shares)}")


def _is_on_a_device(value: Value) -> bool:
    return any(map(_is_on_a_device, value)) if type(value) is list else isinstance(value, cw.Array)


def _own(result: Value, device: cw.Device) -> Value:
    """A result that the caller may write to. Types that no device has come as NumPy arrays."""
    if isinstance(result, list):
        return [_own(each, device) for each in result]
    if not isinstance(result, cw.Array | Narrow):
        result = upload(result, device, copy=True)
    if not isinstance(result, cw.Array):
        return download(result, copy=True)
    return result if result.flags.writeable else cw.asarray(result, copy=True)
