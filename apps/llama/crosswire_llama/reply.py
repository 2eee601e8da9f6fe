"""Divides a reply, token by token, into its reasoning, its content and its tool calls."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from crosswire_llama.decoding import Decoder, TextStream
from crosswire_llama.dialects import HARMONY, Dialect

PROMPT_TAIL = 8
"""If a template opens or closes the reasoning itself, it does so within this many last tokens."""

Section: TypeAlias = Literal["undecided", "reasoning", "content", "call", "header"]


class Part(NamedTuple):
    """A piece of reasoning or content, or the whole text of a call."""

    section: Section
    text: str


def last_reasoning_mark(dialect: Dialect, decoder: Decoder, prompt: Sequence[int]) -> str | None:
    """The mark with which a prompt ends, if it has opened or closed the reply's reasoning."""
    if format := dialect.reasoning:
        marks = {dialect.tokens[mark]: mark for mark in (format.open, format.close)}
        tail = prompt[-PROMPT_TAIL:]
        for place, token in enumerate(tail):
            rest = b"".join(map(decoder.spelling, tail[place + 1 :]))
            if token in marks and rest.strip() in (b"", format.label.encode()):
                return marks[token]
    return None


class Reader:
    """Reads the reply to ``prompt``. Unless ``calls`` are expected, their marks are only text."""

    def __init__(
        self, dialect: Dialect, decoder: Decoder, prompt: Sequence[int] = (), calls: bool = False
    ) -> None:
        self._text = TextStream(decoder)
        self._marks = {token: mark for mark, token in dialect.tokens.items()}
        self._reasoning, self._calls = dialect.reasoning, dialect.calls if calls else None
        self._harmony = dialect.calls is HARMONY
        self._section: Section = "undecided" if self._reasoning or self._calls else "content"
        self._held = self._label = ""
        self._trims = False
        """Whether white space at this point only separates a section from the mark before it."""
        mark = last_reasoning_mark(dialect, decoder, prompt)
        if self._harmony:
            self._enter("header")
        elif self._reasoning and mark == self._reasoning.open:
            self._enter("reasoning")

    def push(self, token: int) -> list[Part]:
        """The parts that a token adds."""
        text = self._text.push(token)
        if (mark := self._marks.get(token)) is None:
            return self._write(text)
        return self._follow_harmony(mark) if self._harmony else self._follow(mark, text)

    def close(self) -> list[Part]:
        """The parts that were held back."""
        parts = self._write(self._text.close())
        if self._section == "undecided":
            parts.append(Part("content", self._held.lstrip() if self._trims else self._held))
        return parts + self._enter("content")

    def content(self, tokens: Iterable[int]) -> Iterator[str]:
        """The content of a whole reply, as it comes."""
        for token in tokens:
            yield from _content(self.push(token))
        yield from _content(self.close())

    def _follow(self, mark: str, text: str) -> list[Part]:
        """``text`` is how the mark looks where it has no meaning. A special token has none."""
        reasoning, calls, section = self._reasoning, self._calls, self._section
        if reasoning and section == "reasoning":
            return self._enter("undecided") if mark == reasoning.close else self._write(text)
        if calls and mark == calls.open:
            return self._enter("call")
        if calls and section == "call":
            return self._enter("undecided") if mark == calls.close else self._write(mark)
        if reasoning and mark == reasoning.open and (section == "undecided" or not text):
            parts, self._label = self._enter("reasoning"), reasoning.label
            return parts
        return self._write(text)

    def _follow_harmony(self, mark: str) -> list[Part]:
        if self._section != "header":
            ends = mark in (HARMONY.open, HARMONY.close, "<|channel|>")
            return self._enter("header") if ends else []
        if mark != "<|message|>":
            return self._write(" ")
        header = self._held
        if self._calls and (recipient := re.search(r"to=(?:functions\.)?(\S+)", header)):
            self._enter("call")
            return self._write(f"{recipient[1]} ")
        return self._enter("reasoning" if "analysis" in header.split() else "content")

    def _enter(self, section: Section) -> list[Part]:
        parts = [Part("call", self._held)] if self._section == "call" else []
        self._section, self._held, self._trims = section, "", True
        return parts

    def _write(self, text: str) -> list[Part]:
        if self._section == "content":
            return [Part("content", text)]
        self._held += text
        if self._section == "reasoning":
            return self._release_reasoning()
        return self._decide() if self._section == "undecided" else []

    def _release_reasoning(self) -> list[Part]:
        """Reasoning loses its label, and the white space at both of its ends."""
        if self._trims:
            if self._label.startswith(self._held.lstrip()):
                return []
            self._held, self._label = self._held.lstrip().removeprefix(self._label).lstrip(), ""
            self._trims = not self._held
        text = self._held.rstrip()
        self._held = self._held[len(text) :]
        return [Part("reasoning", text)]

    def _decide(self) -> list[Part]:
        """Content begins with the first visible text that cannot be the start of a call."""
        visible, openings = self._held.lstrip(), self._calls.unmarked if self._calls else ()
        if visible.startswith(openings):
            self._section = "call"
        elif visible and not any(opening.startswith(visible) for opening in openings):
            text = visible if self._trims else self._held
            return [*self._enter("content"), Part("content", text)]
        return []


def _content(parts: Iterable[Part]) -> Iterator[str]:
    return (text for section, text in parts if section == "content" and text)
