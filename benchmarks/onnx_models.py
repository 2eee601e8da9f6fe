"""The models that the ONNX benchmark and tests use: downloaded, or exported by PyTorch.

Exports need onnxscript. They are kept in the folder ``ONNX_MODELS``, by default a temporary one.
"""

import os
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from huggingface_hub import hf_hub_download

Feeds = dict[str, np.ndarray]


class Model(NamedTuple):
    repository: str
    source: str
    """A file of the repository, or the class of transformers that loads it for export."""
    feeds: Callable[[int, int], Feeds]
    """For a batch and a number of tokens."""


def _ids(batch: int, length: int, low: int = 1000, high: int = 9000) -> np.ndarray:
    return np.random.default_rng(0).integers(low, high, (batch, length))


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _text(batch: int, length: int) -> Feeds:
    mask = np.ones((batch, length), np.int64)
    mask[-1, length - length // 8 :] = 0
    return {"input_ids": _ids(batch, length), "attention_mask": mask, "token_type_ids": 0 * mask}


def _images(batch: int, length: int) -> Feeds:
    return {"pixel_values": _normal(batch, 3, 224, 224)}


def _speech(batch: int, length: int) -> Feeds:
    return {"input_features": _normal(batch, 80, 3000), "decoder_input_ids": _ids(batch, length)}


def _phonemes(batch: int, length: int) -> Feeds:
    """Without noise, so that the sound is the same at each run."""
    lengths, scales = np.full(batch, length), np.float32([0, 1, 0])
    return {"input": _ids(batch, length, 3, 60), "input_lengths": lengths, "scales": scales}


_MINILM, _CLASSIFIER = "Xenova/all-MiniLM-L6-v2", "AutoModelForImageClassification"
_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
MODELS = {
    "MiniLM": Model(_MINILM, "onnx/model.onnx", _text),
    "MiniLM int8": Model(_MINILM, "onnx/model_quantized.onnx", _text),
    "BERT": Model("google-bert/bert-base-uncased", "AutoModel", _text),
    "ViT": Model("google/vit-base-patch16-224", _CLASSIFIER, _images),
    "ResNet-50": Model("microsoft/resnet-50", _CLASSIFIER, _images),
    "Whisper-tiny": Model("openai/whisper-tiny", "WhisperForConditionalGeneration", _speech),
    "Piper": Model("rhasspy/piper-voices", _VOICE, _phonemes),
}


def path_of(name: str) -> str:
    model = MODELS[name]
    if model.source.endswith(".onnx"):
        return hf_hub_download(model.repository, model.source)
    folder = Path(os.environ.get("ONNX_MODELS") or Path(tempfile.gettempdir(), "onnx-models"))
    if not (path := folder / f"{name}.onnx").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with warnings.catch_warnings(action="ignore"):
            _export(model, path)
    return str(path)


def _export(model: Model, path: Path) -> None:
    import transformers

    network = getattr(transformers, model.source).from_pretrained(model.repository)
    export(network, model.feeds(2, 16), path)


def positional(network: Any, names: list[str]) -> Any:
    """A module that takes these inputs of one of transformers', and gives its first output."""
    import torch

    class FirstOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = network
            self.network.config.use_cache = False

        def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
            return self.network(**dict(zip(names, inputs, strict=True)))[0]

    return FirstOutput().eval()


def export(network: Any, feeds: Feeds, path: Path) -> None:
    """For any batch and any number of tokens."""
    import torch

    axes = [{0: "batch", 1: "tokens"} if x.ndim == 2 else {0: "batch"} for x in feeds.values()]
    inputs = tuple(map(torch.from_numpy, feeds.values()))
    how = {"input_names": list(feeds), "dynamic_shapes": (tuple(axes),), "verbose": False}
    torch.onnx.export(positional(network, list(feeds)), inputs, path, **how)
