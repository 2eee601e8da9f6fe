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
    ("tokens", "dtype", "width", "expected", "on_hopper"),
    [
        (1, "float16", 128, "in fragments, split keys", None),
        (1024, "bfloat16", 64, "in fragments", "pipelined"),
        (1024, "float32", 64, "tiled", "pipelined in planes"),
        pytest.param(
            16, "float16", 80, "in fragments, split keys", "pipelined, split keys", marks=slow
        ),
        pytest.param(1024, "float16", 256, "in fragments", "pipelined", marks=slow),
        pytest.param(1024, "float16", 100, "in fragments", "pipelined in planes", marks=slow),
        pytest.param(1024, "float32", 256, "tiled", "pipelined in planes", marks=slow),
        pytest.param(1, "float32", 80, "streamed, split keys", None, marks=slow),
    ],
)
def test_attention_takes_the_kernel_for_its_work(
    paper_card, blank, compiled, tokens, dtype, width, expected, on_hopper
):
    q, cache = blank((32, tokens, width), dtype), blank((8, 4096, width), dtype)
    names = compiled(cw.nn.attention, q, cache, cache, True, kv_length=blank((), "int32"))
    architecture = paper_card.info.architecture
    if architecture == "sm_90" and on_hopper:
        expected = on_hopper
    elif architecture == "sm_75" and dtype == "bfloat16":
        expected = "tiled"
    assert names == [f"attention, {expected}"]


@slow
@pytest.mark.parametrize("paper_card", ["sm_90"], indirect=True)
def test_hopper_has_kernels_for_a_paged_batch_and_for_short_float32_sequences(blank, compiled):
    q, pool = blank((32, 32, 1, 128), "float16"), blank((999, 8, 64, 128), "float16")
    paged = {"kv_length": blank((32,), "int32"), "pages": blank((32, 128), "int32")}
    assert compiled(cw.nn.attention, q, pool, pool, **paged) == ["attention, pipelined, split keys"]
    x = blank((16, 100, 256))
    assert compiled(cw.nn.attention, x, x, x) == ["attention, in planes"]


def test_attention_over_all_keys_is_one_launch(blank, compiled):
    x = blank((4, 50, 64), "float16")
    assert compiled(cw.nn.attention, x, x, x) == ["attention, in fragments"]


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
    own = {"sm_75": "weights in fragments", "sm_90": "weights on tiles"}
    many = own.get(paper_card.info.architecture, "widened for cuBLAS")
    assert compiled(cw.quant.linear, blank((1, 14336)), w) == ["streamed weights"]
    (several,) = compiled(cw.quant.linear, blank((16, 14336)), w)
    assert several.startswith("held tokens")
    assert compiled(cw.quant.linear, blank((512, 14336), "float16"), w) == [many]


@pytest.mark.parametrize("paper_card", ["sm_120"], indirect=True)
def test_streamed_weights_import_no_call_of_the_driver(paper_card, blank, weights, monkeypatch):
    """With one, the driver of an RTX 50 card reserves gigabytes."""
    built, load = [], paper_card.runtime.load
    monkeypatch.setattr(paper_card.runtime, "load", lambda *a: built.append(a[1]) or load(*a))
    cw.explain(cw.quant.linear, blank((1, 2048)), weights("Q4_K", 4096, 2048))
    (binary,) = built
    assert b"__cuda_syscall" not in binary
