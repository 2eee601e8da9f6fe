"""The kernels for attention and quantised weights compile, and are chosen where they should be."""

import pytest

import crosswire as cw
from crosswire.plugin.quant import Layout
from crosswire.plugin.quant_formats import FORMATS

slow = pytest.mark.slow


@pytest.fixture
def weights(blank):
    def make(format, rows, cols):
        layout = Layout(FORMATS[format].coding, rows, cols)
        return cw.quant.QuantizedArray(blank((rows, layout.words, 1), "uint32"), format, layout)

    return make


@pytest.mark.parametrize(
    ("tokens", "dtype", "width", "expected"),
    [
        (1, "float16", 128, "attention_thin"),
        (512, "bfloat16", 64, "attention_tiles"),
        (512, "float32", 64, "attention"),
        pytest.param(1, "float16", 80, "attention", marks=slow),
        pytest.param(3, "float64", 500, "attention", marks=slow),
    ],
)
def test_only_16_bit_attention_uses_tensor_cores(
    paper_card, blank, compiled, tokens, dtype, width, expected
):
    q, cache = blank((32, tokens, width), dtype), blank((8, 4096, width), dtype)
    names = compiled(cw.nn.attention, q, cache, cache, True, kv_length=blank((), "int32"))
    assert names == ["attention" if paper_card.info.architecture == "sm_75" else expected]


def test_attention_needs_no_memory_for_its_scores(blank):
    q, mask = blank((8, 2**16, 64), "float16"), blank((2**16, 2**16), "bool")
    explained = cw.explain(cw.nn.attention, q, q, q, mask=mask, kv_length=blank((), "int32"))
    (route,) = explained.routes
    assert sum(spec.nbytes for spec in route.kernel.scratch) <= q.nbytes


@pytest.mark.parametrize(
    "format", [f if f in ("Q4_K", "Q5_0") else pytest.param(f, marks=slow) for f in FORMATS]
)
def test_each_format_has_kernels(paper_card, blank, compiled, weights, format):
    w = weights(format, 4096, 14336)
    many = "weights on tiles" if paper_card.info.architecture == "sm_90" else "widened for cuBLAS"
    assert compiled(cw.quant.linear, blank((1, 14336)), w) == ["streamed weights"]
    assert compiled(cw.quant.linear, blank((512, 14336), "float16"), w) == [many]
    assert compiled(w.__getitem__, blank((3,), "int32")) == ["widened rows"]


def test_a_row_too_long_to_stream_still_has_a_kernel(blank, compiled, weights):
    names = compiled(cw.quant.linear, blank((1, 2**17), "float16"), weights("Q8_0", 64, 2**17))
    assert names in (["weights on tiles"], ["widened for cuBLAS"])


@pytest.mark.parametrize("paper_card", ["sm_120"], indirect=True)
def test_streamed_weights_import_no_call_of_the_driver(blank, weights, monkeypatch):
    """With one, the driver of an RTX 50 card reserves gigabytes."""
    from crosswire_cuda.quant import streamed

    built, launcher = [], streamed.launcher
    monkeypatch.setattr(
        streamed, "launcher", lambda code, *a, **k: built.append(code) or launcher(code, *a, **k)
    )
    cw.explain(cw.quant.linear, blank((1, 4096)), weights("Q4_K", 4096, 4096))
    (code,) = built
    assert b"__cuda_syscall" not in code.binary
