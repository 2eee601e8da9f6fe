"""Small models from ONNX's text format, and onnxruntime as the oracle."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import crosswire as cw
from crosswire_onnx import InferenceSession


def _model(text, opset=18, **weights):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]> {text}'
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in weights.items())
    return model


def _oracle(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def _agree(model, *feeds, session=None, runs=3, tolerance=1e-5):
    """Checks each feed op by op and then traced, relative to each result's largest element."""
    session, oracle = session or InferenceSession(model, "cpu"), _oracle(model)
    for feed in feeds:
        expected = oracle.run(None, feed)
        for _ in range(runs):
            with cw.fallback("error"):
                results = session.run(None, feed)
            for ours, theirs in zip(results, expected, strict=True):
                allowed = (
                    tolerance * np.abs(theirs).max(initial=0) if theirs.dtype.kind == "f" else 0
                )
                np.testing.assert_allclose(ours, theirs, rtol=0, atol=allowed, strict=True)
    return session


@pytest.fixture(scope="session")
def model():
    return _model


@pytest.fixture(scope="session")
def oracle():
    return _oracle


@pytest.fixture(scope="session")
def agree():
    return _agree


@pytest.fixture
def normal():
    rng = np.random.default_rng(0)
    return lambda *shape: rng.standard_normal(shape, np.float32)


@pytest.fixture(
    params=[
        device if device.backend == "cpu" else pytest.param(device, marks=pytest.mark.slow)
        for device in cw.devices()
    ],
    ids=str,
)
def where(request):
    """Each device. All but cpu take too long to compile for a quick test."""
    return request.param
