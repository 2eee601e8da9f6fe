"""The kernels for tensor cores, against NumPy in float64. On a CPU, shuffles stand in for those."""

import numpy as np
import pytest

import crosswire as cw
from crosswire import gpu, lang, testing
from crosswire.gpu.common import nests
from crosswire.gpu.quant import routes
from crosswire.lang import fragments
from crosswire.plugin.dtypes import bfloat16, bool_, float16, float32, int32
from crosswire.quant import PACKED_FORMATS
from crosswire.testing.families.attention import _attention, _extended
from crosswire.testing.families.quant import _experts, _layer, _linear
from crosswire.testing.samples import Sample

slow = pytest.mark.slow


def assert_passes(case, device, name):
    outcome = testing.check(case, device)
    assert outcome.status == "passed", str(outcome)
    assert {r.kernel.name for r in outcome.routes if r.call.op.name == case.op} == {name}


def chained(x, out):
    """``(a @ b.T) @ b``, for two matrices of 16 by 16 that follow each other."""
    memory, own = lang.shared(x.dtype, 512), lang.local_id() * 8
    for skip in 0, 256:
        (memory + own + skip).start_copy(x + own + skip)
    lang.await_copies()
    a, b = fragments.load(memory, 16), fragments.load(memory, 16, 256, right=True)
    first = fragments.rounded(fragments.multiply_add(a, b, fragments.zeros()), x.dtype)
    b = fragments.load(memory, 16, 256, right=True, transposed=True)
    sums, (row, column) = fragments.multiply_add(first, b, fragments.zeros()), fragments.corner()
    for (down, across), value in zip(fragments.PLACES, sums, strict=True):
        out[(row + down) * 16 + column + across] = value


def test_sums_lie_at_the_stated_places_and_can_become_an_operand(tensor_gpu):
    device, (a, b) = tensor_gpu(), np.random.default_rng(0).integers(-9, 10, (2, 16, 16))
    x, out = cw.asarray(np.stack([a, b]), dtype=float16), cw.zeros((16, 16), dtype=float32)
    run = gpu.launch(device, chained, 1, 32, gpu.Operand(0, float16), gpu.Operand(1, float32))
    run(x._handle, out._handle)
    np.testing.assert_array_equal(cw.to_numpy(out), a @ b.T @ b)


# The sizes are heads, key heads, tokens, keys, the keys in use, and the width.
ATTENTION, SPLIT = "attention, in fragments", "attention, in fragments, split keys"


def test_decoding_shares_the_keys_among_sub_groups_and_groups(tensor_gpu):
    device = tensor_gpu(compute_units=5)
    for used in (0, 1, 129, 700):
        assert_passes(_attention((3, 1, 1, 700, used, 32), float16), device, SPLIT)


@pytest.mark.parametrize(
    ("sizes", "dtype", "layout"),
    [
        ((2, 1, 131, 200, 190, 16), bfloat16, "dense"),
        pytest.param((2, 2, 50, 100, 70, 24), float16, "padded", marks=slow),
        pytest.param((2, 2, 25, 100, 70, 19), float16, "offset", marks=slow),
        pytest.param((4, 2, 6, 100, 4, 80), float16, "dense", marks=slow),
        pytest.param((2, 2, 40, 50, 45, 256), float16, "dense", marks=slow),
    ],
)
def test_prompts_of_any_width_and_alignment(tensor_gpu, sizes, dtype, layout):
    assert_passes(_attention(sizes, dtype, layout=layout), tensor_gpu(compute_units=1), ATTENTION)


@slow
@pytest.mark.parametrize("mask", [bool_, float32])
def test_a_chunk_takes_a_mask_lengths_and_values_of_another_width(tensor_gpu, mask):
    # The first head sees nothing.
    shown = "(rng.random(shape) < 0.5) & (np.arange(2) > 0)[:, None, None]"
    values = shown if mask == bool_ else f"np.where({shown}, rng.normal(size=shape), -np.inf)"
    changed = {
        "v": Sample(float16, (3, 1, 300, 40)),
        "mask": Sample(mask, (2, 20, 300), values),
        "length": Sample(int32, (3,), [300, 0, 12]),
    }
    case = _attention((2, 1, 20, 300, 300, 16), float16, batch=(3,), **changed)
    assert_passes(case, tensor_gpu(compute_units=4), SPLIT)


@pytest.mark.parametrize(
    ("sizes", "page_size", "options", "name"),
    [
        ((2, 1, 1, 32), 64, {"window": 900}, SPLIT),
        pytest.param((2, 1, 1, 64), 16, {"window": 900, "softcap": 2.0}, SPLIT, marks=slow),
        pytest.param((2, 1, 40, 32), 64, {"window": 70}, ATTENTION, marks=slow),
        pytest.param((2, 1, 40, 32), 0, {"window": 70}, ATTENTION, marks=slow),
        pytest.param((2, 1, 9, 20), 24, {"window": 70}, ATTENTION, marks=slow),
        pytest.param((2, 1, 1, 272), 128, {"window": 70}, ATTENTION, marks=slow),
    ],
)
def test_pages_and_windows_hide_what_lies_outside_them(tensor_gpu, sizes, page_size, options, name):
    case = _extended(sizes, [100, 1100, 0], float16, page_size, **options)
    assert_passes(case, tensor_gpu(compute_units=4), name)


def assert_product(name, a, b, **named):
    (route,) = cw.explain(cw.matmul, a, b, **named).routes
    assert route.kernel.name == name
    expected = cw.to_numpy(a).astype(float) @ cw.to_numpy(b).astype(float)
    got = cw.to_numpy(cw.matmul(a, b, **named))
    np.testing.assert_array_equal(got.astype(float), expected.astype(got.dtype).astype(float))


def whole_numbers(dtype, *shape):
    """Their products add up exactly in float32."""
    return cw.asarray(np.random.default_rng(shape).integers(-9, 10, shape), dtype=dtype)


@pytest.mark.parametrize(
    ("dtype", "transposed"), [(float16, False), pytest.param(bfloat16, True, marks=slow)]
)
def test_matrices_may_have_ragged_edges_and_any_alignment(tensor_gpu, dtype, transposed):
    tensor_gpu(compute_units=4)
    a, b = whole_numbers(dtype, 2, 104, 104), whole_numbers(dtype, 104, 104)
    a, b = (a.mT, b.mT) if transposed else (a, b)
    assert_product("matmul in fragments", a[:, :88], b[:, :72])
    assert_product("matmul in fragments", a[:, 1:90, 3:], b[3:, :71])


@slow
def test_large_tiles_and_parts_of_a_long_inner_axis(tensor_gpu):
    tensor_gpu(compute_units=2)
    a, b = whole_numbers(float16, 200, 72), whole_numbers(float16, 72, 232)
    assert_product("matmul in fragments", a, b, out_dtype=cw.float32)
    a, b = whole_numbers(float16, 40, 1000), whole_numbers(float16, 1000, 48)
    assert_product("matmul in fragments and in parts", a, b)


WEIGHTS, HELD = "weights in fragments", "held tokens"
ROOMY = 112 << 10
"""Shared memory that lets Q4_K be multiplied in bytes."""


@pytest.fixture
def roomy_gpu(tensor_gpu, described_gpu):
    device = tensor_gpu(compute_units=2, local_memory=ROOMY)
    real = described_gpu("plain").info
    has_room = real.local_memory >= ROOMY or real.kind != "gpu"  # A CPU has more than it says.
    if not (has_room and fragments.multiplies_bytes(gpu.limits(device).target)):
        pytest.skip("needs tensor cores for int8, and more shared memory")
    return device


@slow
@pytest.mark.parametrize("format", PACKED_FORMATS)
@pytest.mark.parametrize(("tokens", "name"), [(7, HELD), (19, HELD), (40, WEIGHTS)])
def test_every_format_is_decoded_into_fragments(tensor_gpu, format, tokens, name):
    cols = 256 if tokens == 7 or format.endswith(("K", "XS")) else 160
    assert_passes(_linear(format, (tokens, 137, cols)), tensor_gpu(local_memory=32 << 10), name)


@pytest.mark.parametrize(
    ("format", "sizes", "name"),
    [
        ("Q6_K", (7, 150, 4352), f"{HELD}, in parts"),
        pytest.param("Q4_K", (33, 70, 1280), f"{WEIGHTS}, in parts", marks=slow),
    ],
)
def test_a_layer_takes_in_its_norm_gate_and_residual(tensor_gpu, format, sizes, name):
    case = _layer(format, sizes, normed=True, gated=True, added=True)
    assert_passes(case, tensor_gpu(compute_units=2), name)


@pytest.mark.parametrize("tokens", [13, pytest.param(5, marks=slow)])
def test_codes_of_four_bits_meet_tokens_of_bytes(roomy_gpu, tokens):
    case = _layer("Q4_K", (tokens, 275, 1280), normed=True, gated=False, added=True)
    assert_passes(case, roomy_gpu, f"{HELD} in bytes")


@slow
@pytest.mark.parametrize("size", ["1e36", "1e-25", "0"])
def test_tokens_of_bytes_may_have_any_size(roomy_gpu, size):
    case = _linear("Q4_K", (13, 37, 256), values=f"{size} * rng.normal(size=shape)")
    assert_passes(case, roomy_gpu, f"{HELD} in bytes")


@pytest.mark.parametrize(
    ("weights", "tokens", "name"),
    [
        ("MXFP4", 60, WEIGHTS),
        pytest.param("Q4_1", 14, HELD, marks=slow),
        pytest.param(
            Sample(bfloat16, (4, 40, 96), "0.1 * rng.normal(size=shape)"), 14, HELD, marks=slow
        ),
        pytest.param(
            Sample(float16, (4, 40, 96), "0.1 * rng.normal(size=shape)", "offset"),
            60,
            WEIGHTS,
            marks=slow,
        ),
    ],
)
def test_pairs_are_sorted_into_tiles_by_expert(tensor_gpu, monkeypatch, weights, tokens, name):
    """The first expert gets several tiles, and the last one none."""
    monkeypatch.setattr(routes, "SORTING_BYTES", 0)
    picks = "rng.choice(3, shape, p=[0.7, 0.2, 0.1])"
    case = _experts(weights, (tokens, 2, 4, 40, 96), tokens == 60, picks)
    assert_passes(case, tensor_gpu(), f"{name}, by expert")


@slow
def test_many_tokens_take_several_tiles_with_64_bit_indices(tensor_gpu, monkeypatch):
    monkeypatch.setattr(nests, "fits_int32", lambda call: False)
    for tokens, name in (70, WEIGHTS), (9, HELD):
        case = _layer("Q5_0", (tokens, 150, 96), normed=True, gated=True, added=True)
        assert_passes(case, tensor_gpu(), name)


@slow
@pytest.mark.parametrize("size", ["1e30", "1e-25", "0"])
@pytest.mark.parametrize(("tokens", "name"), [(13, HELD), (33, WEIGHTS)])
def test_tokens_are_scaled_into_the_range_of_float16(tensor_gpu, size, tokens, name):
    case = _linear("Q5_K", (tokens, 37, 256), values=f"{size} * rng.normal(size=shape)")
    assert_passes(case, tensor_gpu(), name)
