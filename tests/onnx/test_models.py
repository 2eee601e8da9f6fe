"""Published models, and exports of others, against onnxruntime."""

import runpy
import wave
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import crosswire as cw
from crosswire_onnx import InferenceSession

pytestmark = pytest.mark.xdist_group("onnx models")

ROOT = Path(__file__).parent.parent.parent
SEARCH = runpy.run_path(str(ROOT / "examples/semantic_search.py"))
SPEAK = runpy.run_path(str(ROOT / "examples/speak.py"))
MODELS = runpy.run_path(str(ROOT / "benchmarks/onnx_models.py"))


def tokens(sentences):
    tokenizer = Tokenizer.from_file(hf_hub_download(SEARCH["MODEL"], "tokenizer.json"))
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(sentences)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.array([getattr(x, key) for x in encoded]) for name, key in fields.items()}


def test_minilm_runs_on_fused_kernels(agree, where):
    path, feeds = MODELS["path_of"]("MiniLM"), tokens(SEARCH["SENTENCES"])
    session = agree(path, feeds, tokens(["Yes."]), session=InferenceSession(path, where), runs=1)
    (stage,) = session.plan(feeds).stages
    assert {"Softmax", "Erf", "ReduceMean"}.isdisjoint(stage.operators)
    assert [entry.name for entry in stage.kernels.entries].count("attention") == 6


@pytest.mark.slow
def test_int8_minilm_is_as_near_to_float32_as_under_onnxruntime(oracle, where):
    """One value that rounds the other way changes all that follows, so no two runtimes agree."""
    path, feeds = MODELS["path_of"]("MiniLM int8"), tokens(SEARCH["SENTENCES"])
    (exact,) = oracle(MODELS["path_of"]("MiniLM")).run(None, feeds)
    with cw.fallback("error"):
        results = [s.run(None, feeds)[0] for s in (InferenceSession(path, where), oracle(path))]
    ours, theirs = (np.linalg.norm(y - exact) for y in results)
    assert ours < 1.1 * theirs


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Piper", "BERT", "ViT", "ResNet-50", "Whisper-tiny"])
def test_a_model_gives_onnxruntimes_results(agree, where, name):
    if name != "Piper":
        pytest.importorskip("onnxscript")
    path = MODELS["path_of"](name)
    feeds = [MODELS["MODELS"][name].feeds(batch, length) for batch, length in [(2, 24), (1, 37)]]
    # Piper's sound differs by 1e-4 of its peak between onnxruntime's own levels of optimisation.
    tolerance = 1e-3 if name == "Piper" else 1e-4
    agree(path, *feeds, session=InferenceSession(path, where), tolerance=tolerance)


@pytest.mark.slow
def test_the_search_finds_the_answer(where):
    with cw.fallback("error"):
        assert "Jupiter" in SEARCH["main"](str(where))


@pytest.mark.slow
def test_the_voice_fills_a_file_with_a_few_seconds_of_sound(where, tmp_path):
    with cw.fallback("error"):
        SPEAK["main"](str(where), file := str(tmp_path / "speech.wav"))
    with wave.open(file) as sound:
        samples = np.frombuffer(sound.readframes(-1), np.int16)
        assert 1 < len(samples) / sound.getframerate() < 5
    assert 500 < samples.std() < 10_000
