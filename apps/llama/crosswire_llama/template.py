"""A model's chat template, rendered as the transformers library renders it."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn, TypeAlias

from jinja2 import Template, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from crosswire_llama.checkpoint import ModelError

Message: TypeAlias = Mapping[str, Any]
Tool: TypeAlias = Mapping[str, Any]

_SYSTEM, _QUESTION, _ANSWER, _FOLLOW_UP = _SAMPLE = [
    {"role": role, "content": f"sample message {number}"}
    for number, role in enumerate(("system", "user", "assistant", "user"))
]


@dataclass(frozen=True)
class ChatTemplate:
    """``marks`` are the special tokens that the Jinja ``source`` may name, like ``bos_token``."""

    source: str
    marks: Mapping[str, str]

    def render(
        self,
        messages: Sequence[Message],
        open_reply: bool = True,
        tools: Sequence[Tool] | None = None,
        variables: Mapping[str, Any] | None = None,
    ) -> str:
        """A conversation's text. With ``open_reply``, it goes on to where a reply would begin.

        ``variables`` are the template's own options, like ``enable_thinking``.
        """
        given = {"messages": messages, "tools": tools or None, "add_generation_prompt": open_reply}
        options = {"documents": None, **(variables or {})}
        try:
            return self._compiled.render({**options, **self.marks, **given})
        except Exception as error:  # A template may raise anything.
            raise ModelError(f"the model's chat template failed: {error}") from error

    def mentions(self, name: str) -> bool:
        """Whether the template has a use for a variable, or for a field of a message."""
        return name in self._words

    def shows_system_message(self, first: bool = True) -> bool:
        """Some templates leave it out without a word, and more do if it does not come first."""
        earlier = [] if first else [_QUESTION, _ANSWER]
        return _SYSTEM["content"] in self.render([*earlier, _SYSTEM, _FOLLOW_UP])

    def framing(self) -> str:
        """Text with all that the template writes between the turns of a conversation."""
        return "\n".join(self._samples(_SAMPLE, _SAMPLE[1:]))

    def reply_endings(self) -> list[str]:
        """What follows a reply: at the end of a conversation, and before the user's next words."""
        return [
            text.partition(_ANSWER["content"])[2].partition(_FOLLOW_UP["content"])[0]
            for text in self._samples([_QUESTION, _ANSWER], [_QUESTION, _ANSWER, _FOLLOW_UP])
        ]

    def _samples(self, *conversations: Sequence[Message]) -> Iterator[str]:
        for messages in conversations:
            # A template may refuse a role, and a broken one must not stop plain text from running.
            with suppress(ModelError):
                yield self.render(messages, open_reply=False)

    @cached_property
    def _words(self) -> set[str]:
        return set(re.findall(r"\w+", self.source))

    @cached_property
    def _compiled(self) -> Template:
        # The template is a program from a stranger's file.
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        sandbox.filters["tojson"] = _to_json
        sandbox.globals.update(raise_exception=_refuse, strftime_now=_now)
        return sandbox.from_string(self.source)


def with_tool_template(default: str | None, tool_use: str | None) -> str | None:
    """One template for a model that keeps another for chats with tools, as Hermes does."""
    if default is None or tool_use is None:
        return default
    # Jinja drops the line break that ends a template, and the one that follows a tag.
    first, second = (source.removesuffix("\n") for source in (tool_use, default))
    return f"{{% if tools %}}\n{first}{{%+ else %}}\n{second}{{%+ endif %}}"


class _GenerationTag(Extension):
    """``{% generation %}`` marks the text that training scores. Here it only gives its body."""

    tags = {"generation"}  # noqa: RUF012 - Jinja declares it

    def parse(self, parser: Parser) -> nodes.Node:
        line = parser.stream.expect("name:generation").lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


def _to_json(value: Any, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
    """Jinja's own filter would escape the text for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


def _now(format: str) -> str:
    return datetime.now().strftime(format)


def _refuse(message: str) -> NoReturn:
    raise ModelError(message)
