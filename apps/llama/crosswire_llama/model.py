"""The Python API: a model on its devices, with its tokenizer."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any, overload

import numpy as np
from tqdm import tqdm

import crosswire as cw
from crosswire_llama import sources
from crosswire_llama.checkpoint import FLOATS, Checkpoint, ModelError
from crosswire_llama.decoding import until
from crosswire_llama.engine import Engine, TokenStream
from crosswire_llama.network import Network
from crosswire_llama.placement import Placement, Wishes, place
from crosswire_llama.requests import Sampling
from crosswire_llama.template import Message
from crosswire_llama.text import Vocabulary

Stop = str | Sequence[str] | None
SETTINGS = [field.name for field in fields(Sampling) if field.name != "logprobs"]


def load(
    name: str | os.PathLike[str],
    devices: str | cw.Device | Sequence[str | cw.Device] | None = None,
    quantize: str | None = None,
    *,
    context: int | None = None,
    parallel: int | None = None,
    cache_tokens: int | None = None,
    dtype: Any = None,
    split: Sequence[float] | None = None,
    experts: str | cw.Device | None = None,
) -> "Model":
    """Load a GGUF file, a folder of safetensors, or either of those by its name on Hugging Face.

    The model goes to ``devices``, by default all, fastest first. ``split`` gives each a share of
    the layers instead, and ``experts`` names the device for all of a mixture's experts.
    ``quantize`` is a format such as "Q4_K" for weights that are stored as floats, and ``dtype`` is
    that of the cache and of weights that stay floats.

    One sequence has at most ``context`` tokens, a batch at most ``parallel`` sequences, and the
    cache ``cache_tokens`` tokens in all. By default they follow from the memory that is free.
    """
    if isinstance(devices, cw.Device):
        devices = [devices]
    elif isinstance(devices, str):
        devices = [part.strip() for part in devices.split(",")]
    if dtype is not None and (dtype := np.dtype(dtype)) not in FLOATS.values():
        raise ModelError(f"dtype must be float32, float16 or bfloat16, not {dtype}")
    wishes = Wishes(devices, split, experts, context, parallel, cache_tokens, dtype)
    checkpoint, vocabulary = sources.read(os.fspath(name), quantize)
    placement = place(checkpoint, wishes)
    return Model(os.fspath(name), engine_for(checkpoint, placement), vocabulary, placement)


def network_for(checkpoint: Checkpoint, placement: Placement) -> Network:
    """Load the weights, with a progress bar on a terminal."""
    for caveat in checkpoint.caveats:
        warnings.warn(caveat, stacklevel=4)
    total = sum(tensor.nbytes for tensor in checkpoint.tensors.values())
    with tqdm(None, "loading", total, False, unit="B", unit_scale=True, disable=None) as bar:
        how = placement.layers, placement.experts, placement.size, placement.dtype
        return Network(checkpoint, *how, bar.update)


def engine_for(checkpoint: Checkpoint, placement: Placement) -> Engine:
    network = network_for(checkpoint, placement)
    return Engine(network, placement.size, placement.context, placement.on_gpus)


class Model:
    """What `load` gives. Several threads may use it at once, and their requests share batches.

    Each method takes ``stop``, one or several strings before which the text ends, and the settings
    ``max_tokens``, ``temperature``, ``top_k``, ``top_p``, ``seed``, ``presence_penalty``,
    ``frequency_penalty`` and ``logit_bias``. By default it takes the likeliest token, 512 times at
    most.
    """

    def __init__(
        self, name: str, engine: Engine, vocabulary: Vocabulary, placement: Placement
    ) -> None:
        self.name, self.engine, self.vocabulary = name, engine, vocabulary
        self.placement = placement
        """Which device holds what. Print it to see."""

    @overload
    def generate(self, prompts: str, *, stop: Stop = None, **settings: Any) -> str: ...
    @overload
    def generate(
        self, prompts: Iterable[str], *, stop: Stop = None, **settings: Any
    ) -> list[str]: ...
    def generate(
        self, prompts: str | Iterable[str], *, stop: Stop = None, **settings: Any
    ) -> str | list[str]:
        """The text that follows one prompt, or each of several, without the chat template."""
        if isinstance(prompts, str | bytes | Mapping) or not isinstance(prompts, Iterable):
            return "".join(self.stream(_text(prompts), stop=stop, **settings))
        endings, sampling, vocabulary = _endings(stop), _sampling(settings), self.vocabulary
        encoded = [vocabulary.encode(_text(prompt)) for prompt in prompts]
        replies = [TokenStream(self.engine, p, sampling, vocabulary.stops) for p in encoded]
        try:
            TokenStream.start(*replies)
            texts = (vocabulary.stream(reply, reply.request.prompt) for reply in replies)
            return ["".join(until(pieces, endings)) for pieces in texts]
        finally:
            for reply in replies:
                reply.cancel()

    def chat(self, messages: str | Sequence[Message], *, stop: Stop = None, **settings: Any) -> str:
        """The reply to a conversation, or to a single message from the user."""
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        return "".join(self.stream(messages, stop=stop, **settings))

    def stream(
        self, prompt: str | Sequence[Message], *, stop: Stop = None, **settings: Any
    ) -> Iterator[str]:
        """What `generate` gives for a text, or `chat` for messages, in pieces as they come.

        Closing the iterator, or dropping it, cancels the request.
        """
        vocabulary, raw = self.vocabulary, isinstance(prompt, str)
        if isinstance(prompt, str):
            tokens = vocabulary.encode(prompt)
        else:
            tokens = vocabulary.encode_chat(_messages(prompt))
        reply = TokenStream(self.engine, tokens, _sampling(settings), vocabulary.stops)
        pieces = vocabulary.stream(reply, tokens) if raw else vocabulary.stream_reply(reply)
        return until(pieces, _endings(stop))


def _sampling(settings: Mapping[str, Any]) -> Sampling:
    if unknown := settings.keys() - SETTINGS:
        raise TypeError(f"{min(unknown)!r} is no setting: there are stop, {', '.join(SETTINGS)}")
    return Sampling(**{name: value for name, value in settings.items() if value is not None})


def _endings(stop: Stop) -> list[str]:
    endings = [stop] if isinstance(stop, str) else list(stop or ())
    if not all(isinstance(ending, str) and ending for ending in endings):
        raise ModelError(f"stop must be one or several strings that are not empty: {stop!r:.60}")
    return endings


def _text(prompt: object) -> str:
    if not isinstance(prompt, str):
        raise ModelError(f"a prompt is a string, not {prompt!r:.60}. For messages, call chat")
    return prompt


def _messages(messages: Sequence[Message]) -> Sequence[Message]:
    if not isinstance(messages, Sequence) or not messages:
        raise ModelError(f"a conversation is a list of one or more messages, not {messages!r:.60}")
    for message in messages:
        if not isinstance(message, Mapping) or not all(
            isinstance(message.get(key), str) for key in ("role", "content")
        ):
            raise ModelError(f"a message has the strings 'role' and 'content': {message!r:.60}")
    return messages
