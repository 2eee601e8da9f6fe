"""The backend tests of the onnx package: each passes, or is refused when it must be."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.backend.test.loader import DATA_DIR, load_model_tests
from onnx.backend.test.runner import Runner

import crosswire as cw
from crosswire_onnx import InferenceSession, UnsupportedModelError, backend

pytestmark = pytest.mark.xdist_group("onnx backend")

REFUSED = re.compile(
    "test_(adagrad|adam|(nesterov_)?momentum|gradient|ai_onnx_ml|image_decoder|regex|tfidf"
    "|scan_sum|Softsign|operator_add.*(broadcast|constant)|resize_downsample_scales_.*_align_corners"
    "|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True)"
)
DRAWS = re.compile("test_(bernoulli|training_dropout(_default)?(_mask)?$)")
"""These expect the very numbers that NumPy drew. test_operators.py checks the distributions."""
ROUNDED_OFTEN = "test_attention_4d_causal_fp16_expanded"
"""Its expected softmax is rounded to float16 at each step, and ours only once."""
ON_TENSOR_CORES = "test_attention_4d_fp16", "test_attention_4d_causal_fp16"
"""A GPU may round their softmax to float16 too, but at another step."""
MISPLACED = "test_maxunpool_export_with_output_shape" * onnx.__version__.startswith("1.23.")
"""In that release, its indices ignore the output's shape, unlike onnxruntime's."""
NOISY_ZEROS = "test_dft_inverse"
"""Where the result is 0, these expect the rounding errors of NumPy's transform, which cpu has."""


def _array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        found = list(load_model_tests(kind="node"))
    for kind in sorted({path.name for path in Path(DATA_DIR).iterdir()} - {"real", "light"}):
        for case in load_model_tests(kind=kind):
            folder = Path(case.model_dir)
            case.model = onnx.load(folder / "model.onnx")
            case.data_sets = [
                [
                    [*map(onnx.load_tensor, sorted(data.glob(f"{side}_*.pb")))]
                    for side in ("input", "output")
                ]
                for data in folder.glob("test_data_set_*")
            ]
            found.append(case)
    return found


def _flat(values):
    """The runner cannot compare a sequence that holds a tensor without axes."""
    return [x for each in values for x in (each if isinstance(each, list) else [_array(each)])]


def _failure(case, run):
    try:
        for inputs, expected in case.data_sets:
            given = [np.asarray(x) if isinstance(x, np.generic) else _array(x) for x in inputs]
            for results in run(case.model, given):
                Runner.assert_similar_outputs(_flat(expected), _flat(results), case.rtol, case.atol)
    except Exception as error:
        return error


def _unexpected(cases, run, backend="cpu"):
    wrong = {}
    for case in cases:
        is_noise = backend != "cpu" and (
            case.name.startswith(NOISY_ZEROS) or case.name in ON_TENSOR_CORES
        )
        if not (DRAWS.match(case.name) or case.name in (ROUNDED_OFTEN, MISPLACED) or is_noise):
            with cw.fallback("error"):
                error = _failure(case, run)
            if type(error) is not (
                UnsupportedModelError if REFUSED.match(case.name) else type(None)
            ):
                wrong[case.name] = error
    return wrong


def _fed(device, runs):
    def run(model, inputs):
        prepared = backend.prepare(model, str(device))
        return [prepared.run(inputs) for _ in range(runs)]

    return run


def test_each_case_passes_or_is_refused(cases, where):
    assert len(cases) > 2000
    assert _unexpected(cases, _fed(where, runs=1), where.backend) == {}


@pytest.mark.slow
def test_each_case_passes_when_it_is_traced(cases, where):
    assert _unexpected(cases, _fed(where, runs=3), where.backend) == {}


@pytest.mark.slow
@pytest.mark.parametrize("fed", [(), (0,), range(1, 99)], ids=["none", "the first", "the others"])
def test_each_case_passes_when_the_inputs_that_are_not_fed_are_constants(cases, fed):
    def run(model, inputs):
        fixed, feeds = onnx.ModelProto.FromString(model.SerializeToString()), {}
        stored = {each.name for each in model.graph.initializer}
        names = [each.name for each in model.graph.input if each.name not in stored]
        for i, (name, x) in enumerate(zip(names, inputs, strict=True)):
            if isinstance(x, np.ndarray) and i not in fed:
                fixed.graph.initializer.append(onnx.numpy_helper.from_array(x, name))
            else:
                feeds[name] = x
        return [InferenceSession(fixed, "cpu").run(None, feeds)]

    assert _unexpected(cases, run) == {}


@pytest.mark.slow
def test_more_cases_pass_than_under_onnxruntime(cases):
    def theirs(model, inputs):
        session = onnxruntime.InferenceSession(model.SerializeToString())
        return [
            session.run(
                None, {x.name: v for x, v in zip(session.get_inputs(), inputs, strict=True)}
            )
        ]

    counts = [sum(not _failure(case, run) for case in cases) for run in (_fed("cpu", 1), theirs)]
    print(f"of {len(cases)} cases, {counts[0]} pass, and {counts[1]} under onnxruntime")
    assert counts[0] > counts[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", sorted(Path(DATA_DIR, "light").glob("*.onnx")), ids=lambda p: p.stem
)
def test_each_whole_network_passes(path, where):
    session = InferenceSession(path, where)
    ((name, shape),) = [(each.name, each.shape) for each in session.get_inputs()]
    image = (np.arange(np.prod(shape)).reshape(shape) / np.prod(shape)).astype(np.float32)
    expected = _array(onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb")))
    with cw.fallback("error"):
        Runner.assert_similar_outputs([expected], session.run(None, {name: image}), 1e-3, 1e-7)


@pytest.mark.parametrize("name", [ROUNDED_OFTEN, *ON_TENSOR_CORES])
def test_a_case_that_rounds_often_is_as_near_to_exact_attention_as_it_expects(cases, where, name):
    (case,) = [each for each in cases if each.name == name]
    ((inputs, (expected,)),) = case.data_sets
    q, k, v = (x.astype(np.float64) for x in inputs)
    weights = np.exp(q @ k.mT / np.sqrt(q.shape[-1]))
    weights = np.tril(weights) if "causal" in name else weights
    exact = weights / weights.sum(axis=-1, keepdims=True) @ v
    (ours,) = backend.run_model(case.model, inputs, str(where))
    assert np.linalg.norm(ours - exact) <= np.linalg.norm(expected - exact)


def test_one_node_runs_and_devices_have_onnxs_names(model):
    node = onnx.helper.make_node("Sub", ["a", "b"], ["c"])
    assert backend.run_node(node, [np.float32([3]), np.float32([1])])["c"].tolist() == [2]
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA:99")
    assert backend.is_compatible(model("g (float x) => (float y) { y = Abs(x) }"))
    assert not backend.is_compatible(model("g (float x) => (float y) { y = own.Abs(x) }"))
