"""One reply, from the engine's updates to text, tool calls and the reason for its end."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from crosswire_llama.decoding import Decoder, StopScanner, TextStream
from crosswire_llama.reply import Part
from crosswire_llama.requests import Token
from crosswire_llama.server.calls import Call

PROMPT_TAIL = 16
"""The last tokens of a prompt that are decoded, to know how its text goes on."""


@dataclass(slots=True)
class Delta:
    """What a reply has gained since it was last asked."""

    index: int
    content: str = ""
    reasoning: str = ""
    calls: list[tuple[int, Call]] = field(default_factory=list)
    """Each with its number within the reply."""
    tokens: list[tuple[int, Token]] = field(default_factory=list)
    """Each with its offset in the content. They are kept only with log probabilities."""
    finish_reason: str | None = None

    def __bool__(self) -> bool:
        return bool(
            self.content or self.reasoning or self.calls or self.tokens or self.finish_reason
        )


class Reading(Protocol):
    """Divides tokens into parts."""

    def push(self, token: int) -> list[Part]: ...

    def close(self) -> list[Part]: ...


class Continuation:
    """Reads all that follows a prompt as content."""

    def __init__(self, decoder: Decoder, prompt: Sequence[int]) -> None:
        self._text = TextStream(decoder, prompt[-PROMPT_TAIL:])

    def push(self, token: int) -> list[Part]:
        return [Part("content", self._text.push(token))]

    def close(self) -> list[Part]:
        return [Part("content", self._text.close())]


class Choice:
    """``stops`` end the content. A call that ``parse`` makes nothing of is content too."""

    def __init__(
        self,
        index: int,
        reader: Reading,
        stops: Collection[str],
        echo: str = "",
        parse: Callable[[str], list[Call]] = lambda text: [],
        several_calls: bool = True,
    ) -> None:
        self._reader, self._scanner = reader, StopScanner(stops)
        self._parse, self._several_calls = parse, several_calls
        self._delta = Delta(index, echo)
        self._unsent: deque[tuple[int, Token]] = deque()
        """Tokens whose text may yet turn out to be a stop string."""
        self._read = self._released = self._calls = 0
        self.tokens = self.reasoning_tokens = 0
        self.finished = False

    def push(self, tokens: Iterable[Token]) -> None:
        """Tokens after a stop string are dropped, so a reply does not depend on how they came."""
        for token in tokens:
            if self.finished:
                break
            self.tokens += 1
            if token.logprob is not None:
                self._unsent.append((self._read, token))
            self._add(self._reader.push(token.id))
            if self._scanner.found or (self._calls and not self._several_calls):
                self._finish("stop")
        self._release_tokens()

    def end(self, reason: str) -> None:
        """The engine has no more tokens."""
        if not self.finished:
            self._add(self._reader.close())
            self._delta.content += self._scanner.close()
            self._finish("stop" if self._scanner.found else reason)
            self._release_tokens()

    def take(self) -> Delta:
        delta, self._delta = self._delta, Delta(self._delta.index)
        return delta

    def _add(self, parts: list[Part]) -> None:
        for section, text in parts:
            if section == "reasoning":
                self._delta.reasoning += text
                self.reasoning_tokens += 1
            elif section == "call" and (calls := self._parse(text)):
                for call in calls if self._several_calls else calls[:1]:
                    self._delta.calls.append((self._calls, call))
                    self._calls += 1
            else:
                released = self._scanner.push(text)
                self._delta.content += released
                self._read += len(text)
                self._released += len(released)

    def _release_tokens(self) -> None:
        doubtful = self._scanner.found or self._scanner.held
        while self._unsent and not (doubtful and self._unsent[0][0] >= self._released):
            self._delta.tokens.append(self._unsent.popleft())

    def _finish(self, reason: str) -> None:
        self.finished = True
        self._delta.finish_reason = "tool_calls" if self._calls and reason == "stop" else reason
