"""Each schedule of the quantised products, against the weights as the gguf package reads them."""

import dataclasses

import numpy as np
import pytest

import crosswire as cw
from crosswire.gpu.common import nests
from crosswire.plugin import Device
from crosswire.quant import PACKED_FORMATS

gguf = pytest.importorskip("gguf")

STREAMED, TWO_KERNELS = "streamed weights", "rounded tokens, streamed weights"
slow = pytest.mark.slow
on_one_model = pytest.mark.parametrize("gpu_model", ["wide"], indirect=True)


@pytest.fixture(autouse=True)
def _without_tensor_cores(monkeypatch):
    """Those are tested in test_fragments.py, and would take these kernels' place on a card."""
    monkeypatch.setattr("crosswire.gpu.quant.FEW_BESIDE_FRAGMENTS", np.inf)


def weights(format, rows, cols):
    blocks = cw.quant.random_blocks(format, (rows, cols))
    exact = gguf.dequantize(blocks.reshape(rows, -1), gguf.GGMLQuantizationType[format])
    return cw.quant.from_gguf(blocks, format, (rows, cols)), exact.astype(float)


def tokens(count, cols):
    """Each block has its own size and is exact in 8 bits, so that no rounding hides a fault."""
    rng = np.random.default_rng(count)
    whole = rng.integers(-127, 128, (count, cols // 32, 32))
    whole[..., 7] = -127
    sizes = 2.0 ** rng.integers(-9, -5, (count, cols // 32, 1))
    return (whole * sizes).reshape(count, cols).astype(np.float32)


def assert_close(got, expected):
    np.testing.assert_allclose(cw.to_numpy(got), expected, rtol=0, atol=1e-5 * abs(expected).max())


def assert_product(name, format, count, rows, cols):
    (w, exact), x = weights(format, rows, cols), tokens(count, cols)
    (route,) = cw.explain(cw.quant.linear, cw.asarray(x), w).routes
    assert route.kernel.name == name
    assert_close(cw.quant.linear(cw.asarray(x), w), x @ exact.T)


@slow
@on_one_model
@pytest.mark.parametrize("format", PACKED_FORMATS)
def test_every_format_is_decoded_exactly_by_every_kernel(small_gpu, format):
    small_gpu()
    w, exact = weights(format, 70, 1280)
    np.testing.assert_array_equal(cw.to_numpy(w.dequantize()), exact)
    assert_product(STREAMED, format, 1, 70, 1280)
    assert_product("quantised tiles", format, 40, 300, 256)


@pytest.mark.parametrize("gpu_model", ["narrow", pytest.param("wide", marks=slow)], indirect=True)
@pytest.mark.parametrize(("rows", "cols"), [(1001, 256), (131, 8192)])
def test_teams_take_many_turns_of_short_rows_and_many_batches_of_long_ones(small_gpu, rows, cols):
    small_gpu()
    assert_product(STREAMED, "Q4_K", 1, rows, cols)


def test_the_last_pass_over_the_weights_may_have_fewer_tokens(gpu_model):
    for count in (3, 7):
        assert_product(TWO_KERNELS, "Q5_0", count, 45, 576)


@on_one_model
def test_a_gpu_with_a_signed_dot4_streams_more_tokens(small_gpu):
    products = [f"as_char4({{0}}).s{i} * as_char4({{1}}).s{i}" for i in range(4)]
    small_gpu({"dot4": f"({' + '.join(products)} + ({{2}}))"})
    assert_product(TWO_KERNELS, "Q8_0", 21, 45, 96)


@slow
@on_one_model
def test_every_kernel_works_with_64_bit_indices(small_gpu, monkeypatch):
    small_gpu()
    monkeypatch.setattr(nests, "fits_int32", lambda call: False)
    w, exact = weights("Q5_K", 9, 256)
    np.testing.assert_array_equal(cw.to_numpy(w.dequantize()), exact)
    for name, count in (STREAMED, 1), (TWO_KERNELS, 2), ("quantised tiles", 40):
        assert_product(name, "Q5_K", count, 300, 256)


@pytest.mark.parametrize("gpu_model", ["bare"], indirect=True)
def test_the_least_gpu_rounds_a_long_token_apart(gpu_model):
    info = dataclasses.replace(gpu_model.info, work_group_size=64, local_memory=16 << 10)
    with cw.use(Device(gpu_model.runtime, gpu_model.index, info)):
        assert_product(STREAMED, "Q4_0", 1, 9, 10_240)
        assert_product(TWO_KERNELS, "Q4_0", 1, 9, 14_336)


@on_one_model
def test_few_tiles_of_long_rows_are_cut_into_parts(gpu_model):
    info = dataclasses.replace(gpu_model.info, compute_units=64)
    with cw.use(Device(gpu_model.runtime, gpu_model.index, info)):
        assert_product("quantised tiles in parts", "Q6_K", 33, 37, 2304)


@pytest.mark.parametrize(
    ("count", "name"), [(1, STREAMED), pytest.param(5, TWO_KERNELS, marks=slow)]
)
def test_a_layer_takes_in_its_norm_gate_and_residual(small_gpu, count, name):
    small_gpu()
    (w, exact), half = weights("Q4_K", 2 * 333, 768), 333
    rng = np.random.default_rng(0)
    norm = (2.0 ** rng.integers(-1, 2, 768)).astype(np.float32)
    residual = rng.normal(size=(count, half)).astype(np.float32)

    @cw.jit
    def layer(x, w, norm, residual):
        y = cw.quant.linear(cw.nn.rms_norm(x, norm, 1e-2), w)
        return cw.nn.silu(y[:, :half]) * y[:, half:] + residual

    # The squares of the larger values overflow float32.
    for size in (1, 2.0**90):
        x = tokens(count, 768).astype(float) * size / norm
        y = x * norm / np.sqrt(np.mean(x * x, axis=1, keepdims=True) + 1e-2) @ exact.T
        expected = y[:, :half] / (1 + np.exp(-y[:, :half])) * y[:, half:] + residual
        args = cw.asarray(x, dtype=cw.float32), w, cw.asarray(norm), cw.asarray(residual)
        assert_close(layer(*args), expected)
    assert [entry.kernel for entry in layer.plan(*args).entries] == [name]


@on_one_model
def test_each_pair_streams_its_own_expert_past_a_norm_and_a_gate(small_gpu):
    small_gpu()
    blocks, picks = cw.quant.random_blocks("Q2_K", (3, 2 * 21, 256)), np.array([[2, 0], [-1, 1]])
    w, x = cw.quant.from_gguf(blocks, "Q2_K", (3, 2 * 21, 256)), tokens(2, 256)[:, None]
    exact = gguf.dequantize(blocks, gguf.GGMLQuantizationType.Q2_K).astype(float)

    @cw.jit
    def layer(x, w, norm, picks):
        y = cw.quant.expert_linear(cw.nn.rms_norm(x, norm, 1e-2), w, picks)
        return cw.nn.silu(y[..., :21]) * y[..., 21:]

    y = np.einsum("tc,tkrc->tkr", x[:, 0], exact[picks]) / np.sqrt(
        np.mean(x * x, 2)[..., None] + 1e-2
    )
    args = cw.asarray(x), w, cw.ones(256, dtype=cw.float32), cw.asarray(picks)
    assert_close(layer(*args), y[..., :21] / (1 + np.exp(-y[..., :21])) * y[..., 21:])
    assert [entry.kernel for entry in layer.plan(*args).entries] == [f"{STREAMED}, by expert"]


@slow
def test_many_pairs_share_the_loads_of_float_experts(gpu_model, by_kernel, monkeypatch):
    monkeypatch.setattr("crosswire.gpu.quant.routes.SORTING_BYTES", 0)
    rng = np.random.default_rng(0)
    w, x = rng.normal(size=(5, 19, 70)), rng.normal(size=(21, 2, 70))
    picks, given = rng.integers(0, 4, (21, 2)), [cw.asarray(a, dtype=cw.float32) for a in (x, w)]
    got = by_kernel("sorted floats, by expert", cw.quant.expert_linear, *given, cw.asarray(picks))
    assert_close(cw.asarray(got), np.einsum("tkc,tkrc->tkr", x, w[picks]))
