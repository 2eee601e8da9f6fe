"""Each tiny model is made and saved once."""

import shutil
from functools import cache
from typing import NamedTuple

import pytest

pytest.importorskip("crosswire_llama")

from .tiny_models import random_model, their_logits


class Saved(NamedTuple):
    model: object
    folder: object
    logits: object


@pytest.fixture(scope="session")
def save(tmp_path_factory, folder):
    """Saves a model of the transformers library with a tokenizer, and gives its logits too."""
    torch = pytest.importorskip("torch")
    pytest.importorskip("transformers")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # Its threads spin, which is very slow beside other tests.

    def save(model):
        model.save_pretrained(path := tmp_path_factory.mktemp("tiny"))
        shutil.copy(folder / "tokenizer.json", path)
        return Saved(model, path, their_logits(model))

    yield save
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def saved(save):
    return cache(lambda name: save(random_model(name)))


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    """The delta rule then cuts these short prompts too, and the reference runs it quickly."""
    monkeypatch.setattr("crosswire_llama.layers.recurrence.CHUNK", 8)
