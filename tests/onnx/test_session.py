"""The interface that onnxruntime's users know, stages and their traces, and several devices."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import crosswire as cw
import crosswire_onnx as ort
from crosswire_onnx import FeedError, InferenceSession, ModelError, NodeError, stages, steps

TWO = """g (float[N, 3] x, int64[?] i) => (float[N, 3] y, float[?, 3] z) {
    y = Neg(x)  z = Gather(x, i) }"""
LAYERS = """g (float[N, 256] x) => (float[N, 256] y) {
    a = MatMul(x, u)  b = MatMul(a, v)  c = MatMul(b, w)  y = Add(c, a) }"""
BOTH = ["cpu", "reference"]


@pytest.fixture
def two(model):
    return InferenceSession(model(TWO), "cpu")


@pytest.fixture
def layers(model, normal):
    return model(LAYERS, **{name: normal(256, 256) for name in "uvw"})


@pytest.fixture
def steps_run(monkeypatch):
    """The type of each node that Python runs."""
    seen, call = [], steps.Step.__call__
    monkeypatch.setattr(
        steps.Step, "__call__", lambda s, *a: seen.append(s.node.op_type) or call(s, *a)
    )
    return seen


def test_a_program_for_onnxruntime_runs_after_a_change_of_import(model, oracle, normal):
    options, made = ort.SessionOptions(), model(TWO)
    options.intra_op_num_threads = 1
    ours = ort.InferenceSession(made.SerializeToString(), options, ["CPUExecutionProvider"])
    theirs, feeds = oracle(made), {"x": normal(2, 3), "i": [1]}
    for side in "get_inputs", "get_outputs":
        described = [
            [(x.name, x.type, x.shape) for x in getattr(s, side)()] for s in (ours, theirs)
        ]
        assert described[0][0] == described[1][0]
    assert ours.get_inputs()[1].shape == [None]
    assert ours.get_providers() == theirs.get_providers()
    assert ours.get_modelmeta().graph_name == "g"
    np.testing.assert_equal(
        ours.run(["z", "y"], feeds, ort.RunOptions()), theirs.run(["z", "y"], feeds)
    )


def test_a_missing_provider_is_never_passed_over_in_silence(model):
    with pytest.warns(UserWarning, match="no AbacusExecutionProvider, so the model runs on cpu"):
        InferenceSession(model(TWO), providers=["AbacusExecutionProvider", "CPUExecutionProvider"])
    with pytest.raises(cw.DeviceNotFoundError, match="none of AbacusExecutionProvider"):
        InferenceSession(model(TWO), providers=["AbacusExecutionProvider"])


X, I = np.ones((2, 3), np.float32), np.array([0])  # noqa: E741


@pytest.mark.parametrize(
    ("names", "feeds", "message"),
    [
        (None, {"x": X}, "the feeds lack 'i'"),
        (None, {"x": X, "i": I, "j": I}, "no input 'j': it has 'x', 'i'"),
        (None, {"x": X.astype(float), "i": I}, r"'x' takes tensor\(float\), not float64"),
        (None, {"x": X.T, "i": I}, r"takes the shape \['N', 3\], not \[3, 2\]"),
        (None, {"x": X[0], "i": I}, "takes the shape"),
        (None, {"x": X, "i": [0.5]}, r"'i' takes tensor\(int64\), not float64"),
        (None, {"x": [[1], [1, 2]], "i": I}, r"'x' takes tensor\(float\)"),
        (None, {"x": None, "i": I}, "takes a NumPy or Crosswire array, not NoneType"),
        (None, [X, I], "a dict by the inputs' names"),
        (["w"], {"x": X, "i": I}, "no output 'w': it has 'y', 'z'"),
        ("y", {"x": X, "i": I}, "come in a list"),
    ],
)
def test_a_wrong_feed_is_an_error_that_names_it(two, names, feeds, message):
    with pytest.raises(FeedError, match=message):
        two.run(names, feeds)


def test_a_node_that_fails_is_named_traced_or_not(model):
    session = InferenceSession(model("g (float[] x) => (y) { [square] y = MatMul(x, x) }"), "cpu")
    for _ in range(3):
        with pytest.raises(NodeError, match=r"MatMul node 'square' failed on float32\[2, 3\]"):
            session.run(None, {"x": X})


def test_an_index_out_of_range_raises_and_the_session_goes_on(two):
    for _ in range(3):
        with pytest.raises(IndexError, match="index 2 is out of range"):
            two.run(None, {"x": X, "i": [2]})
    assert two.run(["z"], {"x": X, "i": [1]})[0].tolist() == [[1, 1, 1]]


def test_crosswire_feeds_give_crosswire_arrays(model, device):
    feeds = {"x": cw.asarray(X, device="reference"), "i": I}
    y, _ = InferenceSession(model(TWO)).run(None, feeds)
    assert y.device == device and y.tolist() == (-X).tolist()


@pytest.mark.parametrize("kind", [np.asarray, lambda x: cw.asarray(x, device="cpu")])
def test_writing_to_a_result_changes_no_later_one(model, kind):
    text = """g (float[N] x) => (float[N] part, float[2000] w, int64[1] n) <int64[1] first = {0}> {
        n = Shape(x)  part = Slice(w, first, n) }"""
    session = InferenceSession(model(text, w=np.ones(2000, np.float32)), "cpu")
    for _ in range(3):
        results = session.run(None, {"x": kind(np.zeros(3, np.float32))})
        assert [x.tolist()[:3] for x in results] == [[1, 1, 1], [1, 1, 1], [3]]
        for x in results:
            x[...] = 7


def test_a_feed_takes_the_place_of_an_initializer_that_is_an_input(model, agree, normal):
    made = model(
        "g (float[2] x, float[2] w) => (float[2] y) { e = Exp(w) y = Mul(x, e) }", w=normal(2)
    )
    session = agree(made, {"x": normal(2)}, {"x": normal(2), "w": normal(2)}, {"x": normal(2)})
    assert [x.name for x in session.get_inputs()] == ["x"]
    assert [x.name for x in session.get_overridable_initializers()] == ["w"]


def test_shape_arithmetic_takes_no_kernel_and_a_replay_runs_no_node(
    model, agree, normal, steps_run
):
    text = """g (float[A, B] x) => (float[?] y) <int64 one = {1}, int64[1] rest = {-1}> {
        s = Shape(x)  b = Gather(s, one)  f = Cast<to=1>(b)  r = Sqrt(f)
        flat = Reshape(x, rest)  y = Div(flat, r) }"""
    feeds = [{"x": normal(2, n)} for n in (3, 5)]
    session = agree(model(text), *feeds)
    steps_run.clear()
    agree(model(text), *feeds, session=session)
    assert steps_run == []
    assert len(session.plan(feeds[0]).entries) == 1


def test_shapes_that_keep_changing_stop_earning_traces(two, normal, steps_run):
    for n in range(1, 21):
        for _ in range(stages.IN_A_ROW + 1):
            two.run(None, {"x": normal(n, 3), "i": I})
    assert steps_run.count("Neg") == 20 * (stages.IN_A_ROW + 1) - stages.FIRST_TRACES


def test_after_the_first_run_no_length_needs_another_kernel(model, agree, normal):
    text = """g (float[B, 2, T, 48] x) => (float[] y) {
        q = MatMul(x, w)  k = Transpose<perm=[0, 1, 3, 2]>(q)  s = MatMul(q, k)  p = Softmax(s)
        a = MatMul(p, x)  r = Add(a, x)  y = LayerNormalization(r, gain) }"""
    made = model(text, w=normal(48, 48) / 10, gain=normal(48))
    session = agree(made, {"x": normal(1, 2, 80, 48)}, runs=1)
    compile = pytest.importorskip("crosswire_cpu.device.compile")
    loaded = set(compile._LOADED)
    feeds = [{"x": normal(b, 2, n, 48)} for b in (1, 3) for n in (1, 2, 5, 16, 17, 64, 300)]
    agree(made, *feeds, session=session, runs=1)
    assert set(compile._LOADED) == loaded


def test_shapes_that_take_turns_are_traced_once_they_have_earned_it(two, normal, steps_run):
    for turn in range(4 * stages.TRACE_COST):
        two.run(None, {"x": normal(1 + turn % 2, 3), "i": I})
    assert steps_run.count("Neg") == 2 * stages.TRACE_COST


def test_lengths_that_are_spread_widely_are_never_traced(two, normal, steps_run):
    turns = 20 * (stages.TRACE_COST + 2)
    for turn in range(turns):
        two.run(None, {"x": normal(1 + turn % 20, 3), "i": I})
    assert steps_run.count("Neg") == turns


def test_a_shape_may_depend_on_values(model, agree):
    text = """g (float[N] x) => (float[?] y, int64[1, ?] at) <float zero = {0}, float one = {1}> {
        at = NonZero(x)  r = Relu(x)  n = ReduceMax<keepdims=0>(r)  steps = Range(zero, n, one)
        y = Mul(steps, n) }"""
    feeds = [{"x": np.float32(x)} for x in ([0, 3, 1], [5, 0, 0], [0, 0, 0], [0, 3, 1])]
    plan = agree(model(text), *feeds, runs=3).plan(feeds[0])
    assert "the Range node that makes 'steps' needs a value on the host" in repr(plan)


def test_a_feed_that_gives_a_shape_may_be_rewritten_between_runs(model):
    text = "g (float[6] x, int64[2] s) => (float[?, ?] y) { y = Reshape(x, s) }"
    session, shape = InferenceSession(model(text), "cpu"), np.array([2, 3])
    for wanted in [(2, 3), (2, 3), (3, 2), (3, 2), (2, 3)]:
        shape[:] = wanted
        assert session.run(None, {"x": np.zeros(6, np.float32), "s": shape})[0].shape == wanted


def test_threads_share_a_session(layers, oracle, normal):
    session, feeds = (
        InferenceSession(layers, "cpu"),
        [{"x": normal(1 + i % 3, 256)} for i in range(24)],
    )
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda feed: session.run(None, feed)[0], feeds))
    theirs = oracle(layers)
    for feed, result in zip(feeds, results, strict=True):
        np.testing.assert_allclose(result, theirs.run(None, feed)[0], atol=0.05)


def placed(session, x):
    return [(stage.device.backend, len(stage.operators)) for stage in session.plan({"x": x}).stages]


def test_layers_follow_their_shares(layers, agree, normal):
    session, x = InferenceSession(layers, BOTH, shares=[1, 2]), normal(2, 256)
    agree(layers, {"x": x}, session=session)
    assert placed(session, x) == [("cpu", 1), ("reference", 3)]


def test_the_layers_that_do_not_fit_go_to_the_next_device(
    layers, agree, normal, device, leave_free
):
    leave_free(700 << 10)
    with pytest.raises(cw.OutOfMemoryError, match=r"does not fit: its weights take 0\.8 MiB"):
        InferenceSession(layers, device)
    session, x = InferenceSession(layers, [device, "reference"]), normal(2, 256)
    device.limit_memory(None)
    agree(layers, {"x": x}, session=session)
    assert placed(session, x) == [(device.backend, 2), ("reference", 2)]


def test_a_batch_is_shared_out_and_joined(layers, agree, normal):
    session, x = InferenceSession(layers, BOTH, split="batch", shares=[3, 1]), normal(8, 256)
    agree(layers, {"x": x}, {"x": x[:1]}, {"x": x[:0]}, session=session)
    rows = [stage.kernels.entries[-1].result for stage in session.plan({"x": x}).stages]
    assert rows == ["float32[6, 256]", "float32[2, 256]"]
    (on_device,) = session.run(None, {"x": cw.asarray(x, device="cpu")})
    np.testing.assert_array_equal(cw.to_numpy(on_device), session.run(None, {"x": x})[0])


def test_a_batch_that_an_output_lacks_is_not_split(model):
    made = model("g (float[N, 3] x) => (float y) { y = ReduceSum<keepdims=0>(x) }")
    with pytest.raises(ModelError, match="not the first axis of output 0"):
        InferenceSession(made, BOTH, split="batch").run(None, {"x": X})


@pytest.mark.parametrize(
    "options",
    [
        {"devices": []},
        {"devices": ["cpu", "cpu:0"]},
        {"split": "rows"},
        {"shares": [1, 1]},
        {"shares": [0]},
    ],
)
def test_devices_and_shares_are_checked(model, options):
    with pytest.raises(ValueError, match=r"device|split|shares"):
        InferenceSession(model(TWO), **options)
