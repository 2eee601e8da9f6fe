"""The interface of `onnx.backend`. A device is "CPU", "CUDA:1", or any of Crosswire's names."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import crosswire as cw
from crosswire_onnx import files, importing
from crosswire_onnx.errors import FeedError, ModelError
from crosswire_onnx.session import InferenceSession


class BackendRep(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._results = base.namedtupledict("Outputs", [x.name for x in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The inputs are a dict, a list in the model's order, or one array."""
        if not isinstance(inputs, Mapping):
            given = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [each.name for each in self.session.get_inputs()]
            if len(given) > len(names):
                raise FeedError(f"the model has {len(names)} inputs, not {len(given)}")
            inputs = dict(zip(names, given, strict=False))
        return self._results(*self.session.run(None, inputs))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            cw.device(device.lower())
        except cw.DeviceNotFoundError:
            return False
        return True

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            importing.imported(*files.read(model))
        except ModelError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: files.Source, device: str = "CPU", **kwargs: Any) -> BackendRep:
        return BackendRep(InferenceSession(model, device.lower()))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """The keyword ``opset_version`` picks the operator's version, by default the newest."""
        taken, made = ([name for name in side if name] for side in (node.input, node.output))
        feeds = inputs if isinstance(inputs, Mapping) else dict(zip(taken, inputs, strict=True))
        sides = [
            [onnx.ValueInfoProto(name=x) for x in dict.fromkeys(side)] for side in (taken, made)
        ]
        opset = onnx.helper.make_opsetid("", kwargs.get("opset_version", importing.NEWEST_OPSET))
        graph = onnx.helper.make_graph([node], node.op_type, sides[0], sides[1])
        return cls.prepare(onnx.helper.make_model(graph, opset_imports=[opset]), device).run(feeds)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = run = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
