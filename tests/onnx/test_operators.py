"""What the backend tests leave out, against onnxruntime."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from crosswire_onnx import InferenceSession, UnsupportedModelError, backend
from crosswire_onnx.values import CARRIERS


def typed(feeds):
    name = lambda x: onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(x.dtype))  # noqa: E731
    return ", ".join(f"{name(x).lower()}[] {key}" for key, x in feeds.items())


@pytest.fixture
def check(model, agree, where):
    def checked(body, outputs="float[] y", opset=18, runs=1, **feeds):
        feeds = {name: np.asarray(x) for name, x in feeds.items()}
        made = model(f"g ({typed(feeds)}) => ({outputs}) {{ {body} }}", opset)
        agree(made, feeds, session=InferenceSession(made, where), runs=runs)

    return checked


@pytest.mark.parametrize(
    ("layer", "gates", "more"),
    [
        ('RNN<activations=["Relu", "Softsign"],', 1, ""),
        ("GRU<linear_before_reset=1,", 3, ""),
        ("GRU<clip=0.5,", 3, ""),
        ("LSTM<", 4, ", h, p"),
        ("LSTM<input_forget=1,", 4, ", h"),
    ],
)
def test_recurrent_layers_in_both_directions_with_lengths(check, normal, layer, gates, more):
    check(
        f'y, last = {layer} hidden_size=4, direction="bidirectional">(x, w, r, b, n, h {more})',
        "float[] y, float[] last",
        x=normal(5, 3, 2),
        w=normal(2, 4 * gates, 2),
        r=normal(2, 4 * gates, 4),
        b=normal(2, 8 * gates),
        n=np.int32([5, 2, 0]),
        h=normal(2, 3, 4),
        p=normal(2, 12),
    )


def test_a_long_sequence_runs_in_pieces_of_each_size(check, normal):
    weights = {"w": normal(2, 4, 2), "r": normal(2, 4, 4) / 4}
    body = 'y, last = RNN<hidden_size=4, direction="bidirectional">(x, w, r)'
    check(body, "float[] y, float[] last", x=normal(38, 3, 2), **weights)


@pytest.mark.parametrize(("limit", "turns"), [(50.0, 99), (50.0, 2), (-1.0, 0)])
def test_a_loop_ends_by_its_count_or_its_condition(check, limit, turns):
    body = """yes = Constant<value = bool {1}>()
        y, each = Loop(n, yes, x) <body = b (int64 i, bool c, float[2] a)
                                    => (bool d, float[2] s, float[2] a) {
            k = Cast<to=1>(i)  twice = Add(a, a)  top = ReduceMax<keepdims=0>(twice)
            d = Less(top, limit)
            s = If(d) <then_branch = t () => (float[2] u) { u = Add(twice, k) },
                       else_branch = e () => (float[2] u) { u = Neg(x) }> }>"""
    feeds = {"x": np.float32([1, 2]), "n": turns, "limit": np.float32(limit)}
    check(body, "float[] y, float[] each", runs=3, **feeds)


def test_a_scan_along_any_axis_and_backwards(check, normal):
    body = """y, each = Scan(s, x) <num_scan_inputs=1, scan_input_axes=[-1],
        scan_input_directions=[1], scan_output_axes=[1], scan_output_directions=[1],
        body = b (float[2] a, float[2] v) => (float[2] n, float[2] o) {
            n = Sub(v, a) o = Mul(n, s) }>"""
    check(body, "float[] y, float[] each", s=normal(2), x=normal(2, 5))


@pytest.mark.parametrize(
    "bounds", [(-9, -99, -1), (9, -(2**63), -2), (1, 2**63 - 1, 2**62), (3, 1, 1)]
)
def test_slices_are_clamped(check, normal, bounds):
    start, end, step = ([n] for n in bounds)
    check("y = Slice(x, a, b, axis, c)", x=normal(5), a=start, b=end, axis=[0], c=step)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_negative_padding_crops(check, normal, mode):
    check(f'y = Pad<mode="{mode}">(x, p)', x=normal(4, 5), p=[-1, 2, 1, -1])


def test_softmax_took_all_later_axes_before_set_13(check, normal):
    check("y = Softmax(x)", opset=11, x=normal(2, 3, 4))


@pytest.mark.parametrize("op", ["Div", "Mod<fmod=1>", "Mod"])
def test_integer_division_on_a_device_and_on_the_host(check, op):
    body = f"""y = {op}(a, b)  p = Constant<value_ints=[7, -7, 7, -7, 6]>()
        q = Constant<value_ints=[2, 2, -2, -2, -3]>()  z = {op}(p, q)"""
    check(body, "int64[] y, int64[] z", runs=3, a=[7, -7, 7, -7, 6], b=[2, 2, -2, -2, -3])


@pytest.mark.parametrize("scale", [0.7, 1.3])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resizing_by_a_scale_that_float32_rounds(check, normal, mode, scale):
    how = f'mode="{mode}", coordinate_transformation_mode="asymmetric"'
    check(f'y = Resize<{how}>(x, "", s)', x=normal(1, 2, 10, 10), s=np.float32([1, 1, scale, 2]))


@pytest.mark.parametrize(
    ("left", "right", "zeros", "inner"),
    [("u1", "i1", 0, 1500), ("i1", "u1", 40, 1500), ("u1", "u1", 1, 1501)],
)
def test_products_of_integers_are_exact(model, where, left, right, zeros, inner):
    rng = np.random.default_rng(0)
    a, b, zero = (
        rng.integers(0, 256, shape).astype(dtype)
        for shape, dtype in [((2, 9, inner), left), ((inner, 40), right), (zeros or 1, right)]
    )
    feeds, zero = {"a": a, "z": np.array(7, left)}, zero * (zeros > 0)
    text = f"g ({typed(feeds)}) => (int32[] y) {{ y = MatMulInteger(a, b, z, zero) }}"
    (y,) = InferenceSession(model(text, b=b, zero=zero), where).run(None, feeds)
    expected = (a.astype(np.int32) - 7) @ (b.astype(np.int32) - zero)
    np.testing.assert_array_equal(y, expected, strict=True)


def test_zeros_are_quantised_without_a_division_by_zero(check):
    outputs = "uint8[] y, float s, uint8 z"
    check("y, s, z = DynamicQuantizeLinear(x)", outputs, x=np.zeros(3, np.float32))


@pytest.mark.parametrize("dtype", [d for d, wide in CARRIERS.items() if wide.kind == "f"], ids=str)
def test_every_float16_rounds_to_a_narrow_float_as_ml_dtypes_rounds_it(dtype):
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
    x = x[np.isfinite(x) & ((x > 0) | (dtype != ml_dtypes.float8_e8m0fnu))]
    to = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    node = onnx.helper.make_node("Cast", ["x"], ["y"], to=to, saturate=0, round_mode="nearest")
    (y,) = backend.run_node(node, [x])
    np.testing.assert_array_equal(y.astype(np.float32), x.astype(dtype).astype(np.float32))


def test_strings_become_numbers_and_back_and_are_refused_in_arithmetic(model):
    text = """g (string[N] x) => (float[N] y, string[N] z) {
        y = Cast<to=1>(x)  n = Neg(y)  z = Cast<to=8>(n) }"""
    session = InferenceSession(model(text), "cpu")
    for _ in range(3):
        y, z = session.run(None, {"x": ["1.5", "-2", "+INF"]})
        assert (y.tolist(), z.tolist()) == ([1.5, -2, np.inf], ["-1.5", "2.0", "-inf"])
    session = InferenceSession(model("g (string[N] x) => (string[N] y) { y = Relu(x) }"), "cpu")
    with pytest.raises(UnsupportedModelError, match=r"Relu node .* does not take strings"):
        session.run(None, {"x": ["a"]})


@pytest.mark.parametrize(
    ("draw", "mean", "deviation"),
    [
        ("RandomNormalLike<seed=1.0, mean=3.0, scale=2.0>(x)", 3, 2),
        ("RandomUniform<seed=1.0, shape=[20000], low=2.0, high=8.0>()", 5, 3**0.5),
        ("Bernoulli<seed=1.0>(x)", 0.2, 0.4),
        ("Dropout<seed=1>(x, ratio, yes)", 0.2, 0.1),
        ("Multinomial<seed=1.0, sample_size=20000>(logits)", 0.5, 0.5),
    ],
)
def test_draws_have_their_distribution_and_differ_from_run_to_run(model, draw, mean, deviation):
    text = f"""g (float[N] x) => (y)
        <float ratio = {{0.2}}, bool yes = {{1}}, float[1, 2] logits = {{3, 3}}>
        {{ y = {draw} }}"""
    feeds = {"x": np.full(20000, 0.2, np.float32)}
    session = InferenceSession(model(text), "cpu")
    draws = [session.run(None, feeds)[0] for _ in range(4)]
    assert len({y.tobytes() for y in draws}) == 4
    for y in draws:
        assert (y.mean(), y.std()) == pytest.approx((mean, deviation), rel=0.05)
    np.testing.assert_array_equal(
        InferenceSession(model(text), "cpu").run(None, feeds)[0], draws[0]
    )


def test_unpooled_places_count_in_the_shape_of_the_output(check, normal):
    body = "y = MaxUnpool<kernel_shape=[2, 2], strides=[2, 2]>(x, i, s)"
    check(body, x=normal(1, 1, 2, 2), i=np.int64([[[[6, 8], [16, 18]]]]), s=np.int64([1, 1, 5, 5]))


def test_a_crop_past_the_end_of_an_axis_takes_from_its_padding():
    node = onnx.helper.make_node("Pad", ["x", "pads", "value"], ["y"])
    given = [np.int32([1, 2, 3]), np.int64([-4, 2]), np.array(-1, np.int32)]
    assert backend.run_node(node, given)["y"].tolist() == [-1]
