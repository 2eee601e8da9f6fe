"""Files, functions, and what is refused when a model loads."""

import numpy as np
import onnx
import psutil
import pytest

from crosswire_onnx import InferenceSession, ModelError, UnsupportedModelError, files, importing

SCALED = "g (float[N, 4] x) => (float[N, 4] y) { y = Mul(x, w) }"
WEIGHT = np.arange(4, dtype=np.float32)


@pytest.fixture
def stored(model, tmp_path):
    """Writes a model whose weight is said to be at some location."""
    (folder := tmp_path / "model").mkdir()
    for path in folder / "weights", tmp_path / "elsewhere":
        path.write_bytes(b"head" + WEIGHT.tobytes())

    def write(location, offset=4, length=16):
        made = model(SCALED, w=WEIGHT)
        (weight,) = made.graph.initializer
        onnx.external_data_helper.set_external_data(weight, str(location), offset, length)
        weight.ClearField("raw_data")
        (folder / "m.onnx").write_bytes(made.SerializeToString())
        return folder / "m.onnx"

    return write


def scales(source):
    return (
        InferenceSession(source, "cpu").run(None, {"x": np.ones((1, 4), np.float32)})[0][0].tolist()
    )


def test_a_model_is_a_path_bytes_or_a_proto(model, stored):
    made, path = model(SCALED, w=WEIGHT), stored("weights")
    before = made.SerializeToString()
    assert [scales(x) for x in (made, before, path, str(path))] == [[0, 1, 2, 3]] * 4
    assert made.SerializeToString() == before


def test_a_session_does_not_depend_on_its_files_once_it_has_loaded(stored):
    session = InferenceSession(path := stored("weights"), "cpu")
    (path.parent / "weights").write_bytes(bytes(20))
    assert session.run(None, {"x": np.ones((1, 4), np.float32)})[0].tolist() == [[0, 1, 2, 3]]


@pytest.mark.parametrize("one_file", [True, False])
def test_many_large_external_tensors_take_few_descriptors(model, tmp_path, monkeypatch, one_file):
    monkeypatch.setattr(files, "MOST_MAPPED", 4)
    weights = {f"w{i}": np.full(files.MAPPED_FROM // 4, i, np.float32) for i in range(20)}
    made = model(f"g () => (y) {{ y = Sum({', '.join(weights)}) }}", **weights)
    path = tmp_path / "m.onnx"
    onnx.save(made, path, save_as_external_data=True, all_tensors_to_one_file=one_file)
    before = psutil.Process().num_fds()
    _, constants = importing.imported(*files.read(path))
    assert psutil.Process().num_fds() - before <= 4
    np.testing.assert_equal([*constants.values()], [*weights.values()])


def test_weights_outside_the_models_folder_are_refused(stored, tmp_path):
    (tmp_path / "model/link").symlink_to(tmp_path / "elsewhere")
    for location in "../elsewhere", tmp_path / "elsewhere", "link":
        with pytest.raises(ModelError, match=r"'w' is stored in .* outside the model's folder"):
            scales(stored(location))


def test_a_model_and_its_weights_may_be_links_into_one_folder(stored, tmp_path):
    path = stored("m.data")
    (snapshot := tmp_path / "snapshot").mkdir()
    (snapshot / "m.onnx").symlink_to(path)
    (snapshot / "m.data").symlink_to(path.parent / "weights")
    assert scales(snapshot / "m.onnx") == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (("absent",), "not a readable file"),
        ((".",), "not a readable file"),
        (("weights", 8), "lies at bytes 8 to 24 of weights's 20"),
        (("weights", 4, 12), "'w' is damaged"),
    ],
)
def test_missing_or_short_weights_are_an_error(stored, entries, message):
    with pytest.raises(ModelError, match=message):
        scales(stored(*entries))


def test_bytes_cannot_name_files(stored):
    with pytest.raises(ModelError, match="load the model by its path"):
        scales(stored("weights").read_bytes())


def test_a_damaged_file_is_an_error_or_a_model(model, tmp_path):
    with pytest.raises(ModelError, match="cannot read"):
        InferenceSession(tmp_path / "absent.onnx")
    text = """g (float[N, 4] x, bool c) => (float[N, 4] y) {
        a = Mul(x, w)  k = Constant<value_ints=[1, 0]>()  t = Transpose<perm=[0]>(k)
        y = If(c) <then_branch = p () => (float z) { z = Elu<alpha=2.0>(a) },
                   else_branch = q () => (int64 z) { z = Cast<to=1>(t) }> }"""
    whole, rng = model(text, w=WEIGHT).SerializeToString(), np.random.default_rng(0)
    for length in range(0, len(whole) - 20, 7):
        with pytest.raises(ModelError, match="damaged"):
            InferenceSession(whole[:length], "cpu")
    refused = 0
    for position, byte in zip(rng.integers(len(whole), size=600), rng.bytes(600), strict=True):
        try:
            InferenceSession(whole[:position] + bytes([byte]) + whole[position + 1 :], "cpu")
        except ModelError:
            refused += 1
    assert refused > 300


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("[mine] y = own.Magic(x)", UnsupportedModelError, "own.Magic node 'mine' cannot run"),
        ("y = Magic(x)", UnsupportedModelError, "Magic node that makes 'y' cannot run"),
        ("y = MaxRoiPool<pooled_shape=[1]>(x, x)", UnsupportedModelError, "is not supported"),
        (
            "y = If(x) <then_branch = a () => (float z) { z = own.Magic(x) },"
            "else_branch = b () => (float z) { z = Abs(x) }>",
            UnsupportedModelError,
            "own.Magic node that makes 'z'",
        ),
        ("y = Abs(nowhere)", ModelError, "nothing defines 'nowhere'"),
        ("z = Abs(x)", ModelError, "nothing defines 'y'"),
        ("y = Abs(x) y = Neg(x)", ModelError, "'y' is defined twice"),
        ("y = Abs(z) z = Neg(y)", ModelError, "depends on its own result"),
        ("y = Add(x)", ModelError, "cannot have 1 inputs"),
        ("y = Concat(x)", ModelError, "lacks its attribute 'axis'"),
        ("y = Softmax<axis=1.5>(x)", ModelError, "attribute 'axis'"),
        ("y = own.Again(x)", ModelError, "nested more than 64 deep"),
    ],
)
def test_a_bad_node_is_named_when_the_model_loads(model, body, error, message):
    again = '<domain: "own", opset_import: ["own": 1]> Again (a) => (b) { b = own.Again(a) }'
    with pytest.raises(error, match=message):
        InferenceSession(model(f"g (float x) => (float y) {{ {body} }} {again}"), "cpu")


def test_an_operator_set_of_the_future_is_refused(model):
    with pytest.raises(UnsupportedModelError, match="operator set 99"):
        InferenceSession(model(SCALED, 99, w=WEIGHT), "cpu")


def test_loading_runs_no_loop(model):
    endless = """g () => (float y) <bool yes = {1}, float one = {1}> {
        y = Loop("", yes, one) <body = b (int64 i, bool c, float a) => (bool c, float a) {}> }"""
    assert InferenceSession(model(endless), "cpu").get_outputs()[0].name == "y"


def test_nodes_may_be_out_of_order(model, agree, normal):
    agree(model("g (float[3] x) => (float[3] y) { y = Exp(z) z = Neg(x) }"), {"x": normal(3)})


def test_functions_nest_and_hand_on_attributes_and_optional_inputs(model, agree, normal):
    text = """g (float[5] x) => (float[5] y, float[5] z) <float top = {0.25}> {
        y = own.Twice<slope=0.5>(x, top)  z = own.Leak(x) }
        <domain: "own", opset_import: ["": 18, "own": 1]>
        Twice <slope> (x, top) => (y) { t = own.Leak<a: float = @slope>(x)  y = own.Leak(t, top) }
        <domain: "own", opset_import: ["": 18]>
        Leak <a: float = 0.1> (x, top) => (y) {
            t = LeakyRelu<alpha: float = @a>(x)  y = Clip(t, "", top) }"""
    x = normal(5)
    y, z = InferenceSession(model(text), "cpu").run(None, {"x": x})
    np.testing.assert_allclose(y, np.minimum(np.where(x < 0, 0.05 * x, x), 0.25), rtol=1e-6)
    np.testing.assert_allclose(z, np.where(x < 0, 0.1 * x, x), rtol=1e-6)


def test_a_sparse_initializer_is_dense(model):
    made, tensor = model(SCALED), onnx.numpy_helper.from_array
    parts = tensor(np.float32([5, 7]), "w"), tensor(np.array([1, 3]))
    made.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [4]))
    assert scales(made) == [0, 5, 0, 7]
