"""How each family of models marks its reasoning and its tool calls.

A mark is an added token. The same characters in ordinary tokens are text, and mark nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class ReasoningFormat:
    """The marks around a model's reasoning. ``label`` is a word that follows the first."""

    open: str
    close: str
    label: str = ""


@dataclass(frozen=True)
class CallFormat:
    """How a model writes a call of a function."""

    sign: str
    """The text by which a chat template of this format is known."""
    syntax: Literal["json", "json list", "named json", "xml", "gemma", "harmony"]
    open: str
    close: str | None = None
    """Without this mark, a call ends where the next one opens, or with the reply."""
    inner: tuple[str, ...] = ()
    """The other marks of the format."""
    unmarked: tuple[str, ...] = ()
    """A reply that begins with one of these texts may be a call too."""
    arguments_key: str = "arguments"
    parallel: bool = True
    """Whether one reply may hold several calls."""

    @property
    def marks(self) -> list[str]:
        return [mark for mark in (self.open, self.close, *self.inner) if mark]


GEMMA_QUOTE = '<|"|>'
HARMONY = CallFormat(
    "<|channel|>",
    "harmony",
    "<|start|>",
    "<|end|>",
    ("<|channel|>", "<|constrain|>", "<|message|>"),
    parallel=False,
)
"""gpt-oss writes a reply as messages. Each has a header, which says whether it is reasoning, a call
or the answer."""
CALL_FORMATS = {
    "gpt-oss": HARMONY,
    "Gemma 4": CallFormat("<|tool_call>", "gemma", "<|tool_call>", "<tool_call|>", (GEMMA_QUOTE,)),
    "Qwen 3.5": CallFormat("<parameter=", "xml", "<tool_call>", "</tool_call>"),
    "Hermes": CallFormat("<tool_call>", "json", "<tool_call>", "</tool_call>"),
    "Granite 3": CallFormat(
        "<|tool_call|>", "json list", "<|tool_call|>", unmarked=("<tool_call>", "[{")
    ),
    "Mistral Small 3.2": CallFormat(
        "[CALL_ID]", "named json", "[TOOL_CALLS]", inner=("[ARGS]", "[CALL_ID]")
    ),
    "Mistral 3": CallFormat("[ARGS]", "named json", "[TOOL_CALLS]", inner=("[ARGS]",)),
    "Mistral": CallFormat("[TOOL_CALLS]", "json list", "[TOOL_CALLS]"),
    "Llama 3": CallFormat(
        "ipython",
        "json",
        "<|python_tag|>",
        unmarked=("{",),
        arguments_key="parameters",
        parallel=False,
    ),
}
"""A model has the first of these whose sign is in its template, and whose marks it has."""
REASONING_FORMATS = (
    ReasoningFormat("<|channel>", "<channel|>", "thought"),
    ReasoningFormat("<think>", "</think>"),
    ReasoningFormat("[THINK]", "[/THINK]"),
)


@dataclass(frozen=True)
class Dialect:
    """One model's formats, and the token of each of their marks. The default is plain text."""

    calls: CallFormat | None = None
    reasoning: ReasoningFormat | None = None
    tokens: Mapping[str, int] = field(default_factory=dict)


def dialect_of(template: str, added: Mapping[str, int]) -> Dialect:
    """The dialect of a model, from the source of its chat template and its added tokens."""
    signed = [format for format in CALL_FORMATS.values() if format.sign in template]
    calls = next((f for f in signed if all(mark in added for mark in f.marks)), None)
    reasoning = next((f for f in REASONING_FORMATS if f.open in added and f.close in added), None)
    marks = (calls.marks if calls else []) + (
        [reasoning.open, reasoning.close] if reasoning else []
    )
    return Dialect(calls, reasoning, {mark: added[mark] for mark in marks})
