"""Layers that exporters take apart are put together, and their look-alikes are not."""

import numpy as np
import pytest

from crosswire_onnx import GraphOptimizationLevel, InferenceSession, SessionOptions

NUMBERS = """<float half = {0.5}, float one = {1}, float two = {2}, float three = {3},
    float zero = {0}, float root2 = {1.4142135}, float eps = {0.001}, float cubic = {0.044715},
    float slope = {0.7978846}, int64[1] last = {-1}, int64[1] middle = {1}>"""
CENTRED = "m = ReduceMean(x, {0}) d = Sub(x, m) s = Pow(d, two) v = ReduceMean(s, {1}) "
OVER_ROOT = "e = Add(v, eps) r = Sqrt(e) n = Div(d, r) "
AFFINE = "p = Mul(n, w) y = Add(w, p)"
ERF = "d = Div(x, root2) e = Erf(d) p = Add(e, one) "


def operators(session, feeds):
    return [name for stage in session.plan(feeds).stages for name in stage.operators]


@pytest.mark.parametrize(
    ("body", "fused"),
    [
        (ERF + "q = Mul(x, p) y = Mul(q, half)", ["Gelu"]),
        (ERF + "q = Mul(half, x) y = Mul(p, q)", ["Gelu"]),
        (ERF + "q = Mul(x, p) y = Mul(q, two)", None),
        (ERF + "q = Mul(w, p) y = Mul(q, half)", None),
        (
            "c = Pow(x, three) k = Mul(c, cubic) s = Add(x, k) u = Mul(s, slope) t = Tanh(u) "
            "p = Add(t, one) h = Mul(x, half) y = Mul(h, p)",
            ["Gelu"],
        ),
        (CENTRED.format("last", "last") + OVER_ROOT + AFFINE, ["Normalize"]),
        (CENTRED.format("middle", "middle") + OVER_ROOT + AFFINE, ["Normalize"]),
        (CENTRED.format("middle", "last") + OVER_ROOT + AFFINE, ["ReduceMean", "Sub", "Normalize"]),
        (
            "s = Mul(x, x) v = ReduceMean(s, last) e = Add(v, eps) r = Sqrt(e) i = Reciprocal(r) "
            "n = Mul(x, i) y = Mul(w, n)",
            ["Normalize"],
        ),
    ],
)
def test_activations_and_norms(model, agree, normal, body, fused):
    made = model(f"g (float[2, 8, 8] x) => (float[2, 8, 8] y) {NUMBERS} {{ {body} }}", w=normal(8))
    feeds = {"x": normal(2, 8, 8)}
    assert operators(agree(made, feeds), feeds) == (fused or [x.op_type for x in made.graph.node])


PLAIN = (
    "p = MatMul(q, k) s = Div(p, three) m = Add(mask, s) w = Softmax<axis={}>(m) y = MatMul(w, v)"
)
GUARDED = """a = Mul(q, half) b = Mul(k, half) p = MatMul(a, b) m = Add(p, mask) w = Softmax(m)
    bad = IsNaN(w) c = Where(bad, zero, w) y = MatMul(c, v)"""


@pytest.mark.parametrize(
    ("body", "hidden", "lead", "is_one_kernel"),
    [
        (PLAIN.format(3), np.finfo(np.float32).min, (2, 1), True),
        (GUARDED, -np.inf, (2, 1), True),
        (PLAIN.format(2), -9.0, (2, 1), False),
        (GUARDED, -np.inf, (4, 2, 1), False),
    ],
    ids=["plain", "guarded", "over the tokens", "a mask of more axes"],
)
def test_attention_with_a_row_that_is_all_hidden(
    model, agree, normal, body, hidden, lead, is_one_kernel
):
    inputs = ", ".join(f"float[] {name}" for name in ("q", "k", "v", "mask"))
    made = model(f"g ({inputs}) => (float[] y) {NUMBERS} {{ {body} }}")
    mask = np.broadcast_to(np.triu(np.full((5, 7), hidden, np.float32)), (*lead, 5, 7)).copy()
    feeds = {
        "q": normal(2, 3, 5, 16),
        "k": normal(2, 3, 16, 7),
        "v": normal(2, 3, 7, 16),
        "mask": mask,
    }
    plan = agree(made, feeds).plan(feeds)
    assert ("attention" in [entry.name for entry in plan.entries]) == is_one_kernel


@pytest.mark.parametrize(
    ("stack", "shape"),
    [((-1, 4, 5), (2, 3, 5, 4)), ((-1, 5, 4), (2, 3, 5, 4)), ((0, 12, 5), (-1,))],
)
def test_a_stack_of_matrices_is_transposed_in_one_step(model, agree, normal, stack, shape):
    text = """g (float[] x) => (float[] y) {
        s = Reshape(x, stack)  t = Transpose<perm=[0, 2, 1]>(s)  y = Reshape(t, shape) }"""
    made, feeds = (
        model(text, stack=np.int64(stack), shape=np.int64(shape)),
        {"x": normal(2, 3, 4, 5)},
    )
    assert operators(agree(made, feeds), feeds) == ["TransposeStack"]


@pytest.mark.parametrize("last", [True, False])
def test_a_constant_mask_is_dropped_only_if_it_hides_nothing(model, agree, normal, last):
    text = f"""g (float[] q, float[] k, float[] v, float[] scores) => (float[] y) {NUMBERS} {{
        n = Shape(scores)  e = Expand(seen, n)  mask = Where(e, zero, far) {PLAIN.format(3)} }}"""
    made = model(text, seen=np.array([True] * 6 + [last]), far=np.array(-99, np.float32))
    shapes = {"q": (50, 16), "k": (16, 7), "v": (7, 16), "scores": (50, 7)}
    feeds = {name: normal(2, 3, *shape) for name, shape in shapes.items()}
    names = [entry.name for entry in agree(made, feeds).plan(feeds).entries]
    assert any("where" in name for name in names) != last


@pytest.mark.parametrize(
    ("conv", "outputs", "expected"),
    [
        ("x, w", "", ["Conv"]),
        ("x, w, shift", "", ["Conv"]),
        ("x, w", ", float[] c", ["Conv", "BatchNormalization"]),
    ],
)
def test_batch_norm_folds_into_a_convolution_that_nothing_else_reads(
    model, agree, normal, conv, outputs, expected
):
    text = f"""g (float[1, 4, 6, 6] x) => (float[] y {outputs}) {{
        c = Conv<group=2>({conv})  y = BatchNormalization(c, gain, shift, mean, variance) }}"""
    vectors = {name: normal(6) for name in ("gain", "shift", "mean")}
    made = model(text, w=normal(6, 2, 3, 3), variance=normal(6) ** 2, **vectors)
    feeds = {"x": normal(1, 4, 6, 6)}
    assert operators(agree(made, feeds), feeds) == expected


@pytest.mark.parametrize(
    ("shape", "expected"), [((1, 4, 1, 1), ["Conv"]), ((4,), ["Conv", "Mul", "Add"])]
)
def test_a_factor_and_a_shift_fold_only_along_the_channels(model, agree, normal, shape, expected):
    text = "g (float[] x) => (float[] y) { c = Conv(x, w)  m = Mul(gain, c)  y = Add(m, shift) }"
    made = model(text, w=normal(4, 2, 3, 3), gain=normal(*shape), shift=normal(*shape))
    feeds = {"x": normal(1, 2, 6, 6)}
    assert operators(agree(made, feeds), feeds) == expected


def test_an_exported_atan2_is_zero_at_the_origin(model):
    text = """g (float[N] y, float[N] x) => (float[N] r)
        <float zero = {0}, float pi = {3.1415927}> {
        q = Div(y, x)  a = Atan(q)  up = Greater(y, zero)  left = Less(x, zero)
        p = Add(a, pi)  m = Sub(a, pi)  o = Where(up, p, m)  r = Where(left, o, a) }"""
    y, x = np.float32([[0, 1, 1, -2, 3], [0, 2, -2, -1, 0]])
    (angles,) = InferenceSession(model(text), "cpu").run(None, {"y": y, "x": x})
    np.testing.assert_allclose(angles, np.arctan2(y, x), rtol=1e-6)


def test_constants_fold_and_repeated_and_unused_work_goes_even_without_fusion(model, agree, normal):
    body = f"unused = Exp(x) same = Identity(x) k = Erf(half) again = Div(same, root2) {ERF}"
    body += "q = Mul(x, p) g = Mul(q, half) y = Sum(g, k, again)"
    made, feeds = model(f"g (float[4] x) => (float[4] y) {NUMBERS} {{ {body} }}"), {"x": normal(4)}
    options = SessionOptions(GraphOptimizationLevel.ORT_DISABLE_ALL)
    session = agree(made, feeds, session=InferenceSession(made, "cpu", sess_options=options))
    assert operators(session, feeds) == ["Div", "Erf", "Add", "Mul", "Mul", "Sum"]


def test_linear_layers_on_one_input_become_one_product(model, agree, normal):
    text = """g (float[2, 3, 8] x) => (float[] q, float[] k, float[] v, float[] p) {
        a = MatMul(x, wq)  q = Add(bq, a)  k = MatMul(x, wk)  p = MatMul(x, wv)  v = Add(p, bv) }"""
    weights = {"wq": normal(8, 4), "wk": normal(8, 5), "wv": normal(8, 6)}
    made, feeds = model(text, bq=normal(4), bv=normal(6), **weights), {"x": normal(2, 3, 8)}
    assert operators(agree(made, feeds), feeds) == ["Gemm", "Split", "Add"]


def test_a_network_of_convolutions_keeps_its_channels_together(model, agree, normal):
    text = """g (float[N, 3, H, W] x) => (float[] y) {
        a = Conv<pads=[1, 1, 1, 1]>(x, first, bias)  r = PRelu(a, slope)
        p = MaxPool<kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1>(r)
        d = Conv<group=20, pads=[1, 1, 1, 1]>(p, each)  s = Add(d, p)  c = Concat<axis=1>(s, p)
        n = InstanceNormalization(c, gain, gain)  z = Resize<mode="linear">(n, , scales)
        e = Pad<mode="reflect">(z, pads)  g = Conv<group=2>(e, halves)
        y = ConvTranspose<strides=[2, 1], pads=[1, 0, 2, 1], output_padding=[1, 0]>(g, up, bias)
    }"""
    weights = {"first": (20, 3, 3, 3), "bias": (20,), "slope": (20, 1, 1), "each": (20, 1, 3, 3)}
    weights |= {"halves": (6, 20, 1, 1), "up": (6, 20, 4, 2), "gain": (40,)}
    sizes = {"scales": np.float32([1, 1, 2, 1]), "pads": np.int64([0, 0, 1, 0, 0, 0, 2, 3])}
    made = model(text, **sizes, **{name: normal(*shape) for name, shape in weights.items()})
    feeds = {"x": normal(2, 3, 11, 14)}
    assert operators(agree(made, feeds), feeds)[-2:] == ["Conv", "Interleave"]


def test_a_log_softmax_that_was_taken_apart_keeps_a_near_certainty(model):
    body = "m = ReduceMax(x, last) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, last) l = Log(s)"
    made = model(f"g (float[2] x) => (float[2] y) {NUMBERS} {{ {body} y = Sub(d, l) }}")
    (y,) = InferenceSession(made, "cpu").run(None, {"x": np.float32([0, -30])})
    np.testing.assert_allclose(y, [-np.exp(-30), -30], rtol=1e-6)
