"""Answers in OpenAI's shapes: whole, or as the events of a stream."""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

from pydantic_core import to_json

from crosswire_llama.decoding import Decoder
from crosswire_llama.requests import Token
from crosswire_llama.server.bodies import Generation
from crosswire_llama.server.choice import Delta

LEAST_LOGPROB = -9999.0
"""JSON has no infinity, and OpenAI writes this for a token that cannot occur."""
DONE = b"data: [DONE]\n\n"


def event(data: object) -> bytes:
    """A server-sent event."""
    return b"data: %b\n\n" % to_json(data)


class Answer(ABC):
    """What the answers of both endpoints share."""

    prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, body: Generation, model: str, decoder: Decoder, logprobs: bool) -> None:
        self._decoder, self._logprobs = decoder, logprobs
        self._usage = body.stream_options.include_usage
        self._head: dict[str, Any] = {
            "id": f"{self.prefix}-{secrets.token_hex(12)}",
            "object": self.chunk_object if body.stream else self.whole_object,
            "created": int(time.time()),
            "model": model,
        }
        if self._usage:
            self._head["usage"] = None

    def whole(self, deltas: Iterable[Delta], usage: object) -> bytes:
        choices = [self._choice(delta, streamed=False) for delta in deltas]
        return to_json({**self._head, "choices": choices, "usage": usage})

    def opening(self, replies: int) -> bytes:
        """The events that come before any token."""
        return b""

    def chunk(self, delta: Delta) -> bytes:
        return event({**self._head, "choices": [self._choice(delta, streamed=True)]})

    def closing(self, usage: object) -> bytes:
        return (event({**self._head, "choices": [], "usage": usage}) if self._usage else b"") + DONE

    def _choice(self, delta: Delta, streamed: bool) -> dict[str, Any]:
        return {
            "index": delta.index,
            **self._text(delta, streamed),
            "logprobs": self._probabilities(delta.tokens) if self._logprobs else None,
            "finish_reason": delta.finish_reason,
        }

    def _name(self, token: int) -> str:
        """A token that is no whole text is shown by its bytes, so that no two look alike."""
        data = self._decoder.spelling(token)
        try:
            return data.decode()
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)

    @abstractmethod
    def _text(self, delta: Delta, streamed: bool) -> dict[str, Any]: ...

    @abstractmethod
    def _probabilities(self, tokens: list[tuple[int, Token]]) -> dict[str, Any]: ...


class CompletionAnswer(Answer):
    prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def _text(self, delta: Delta, streamed: bool) -> dict[str, Any]:
        return {"text": delta.content}

    def _probabilities(self, tokens: list[tuple[int, Token]]) -> dict[str, Any]:
        def likeliest(token: Token) -> dict[str, float]:
            """The token that was picked is always among them."""
            pairs = [*token.alternatives, (token.id, token.logprob)]
            return {self._name(id): _finite(logprob) for id, logprob in pairs}

        return {
            "tokens": [self._name(token.id) for _, token in tokens],
            "token_logprobs": [_finite(token.logprob) for _, token in tokens],
            "top_logprobs": [likeliest(token) for _, token in tokens],
            "text_offset": [offset for offset, _ in tokens],
        }


class ChatAnswer(Answer):
    prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def opening(self, replies: int) -> bytes:
        empty = {"delta": {"role": "assistant", "content": ""}, "finish_reason": None}
        choices = [{"index": index, **empty, "logprobs": None} for index in range(replies)]
        return b"".join(event({**self._head, "choices": [choice]}) for choice in choices)

    def _text(self, delta: Delta, streamed: bool) -> dict[str, Any]:
        message: dict[str, Any] = {}
        if not streamed:
            message = {"role": "assistant", "content": None if delta.calls else "", "refusal": None}
        if delta.content:
            message["content"] = delta.content
        if delta.reasoning:
            message["reasoning_content"] = delta.reasoning
        if delta.calls:
            message["tool_calls"] = [
                {
                    "id": f"call_{secrets.token_hex(12)}",
                    "type": "function",
                    "function": call._asdict(),
                }
                | ({"index": index} if streamed else {})
                for index, call in delta.calls
            ]
        return {"delta" if streamed else "message": message}

    def _probabilities(self, tokens: list[tuple[int, Token]]) -> dict[str, Any]:
        def entry(id: int, logprob: float | None) -> dict[str, Any]:
            data = list(self._decoder.spelling(id))
            return {"token": self._name(id), "logprob": _finite(logprob), "bytes": data}

        content = [
            entry(id, logprob) | {"top_logprobs": [entry(*other) for other in alternatives]}
            for _, (id, logprob, alternatives) in tokens
        ]
        return {"content": content, "refusal": None}


def _finite(logprob: float | None) -> float:
    return LEAST_LOGPROB if logprob is None else max(LEAST_LOGPROB, logprob)
