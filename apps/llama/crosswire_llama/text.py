"""Between text and tokens: which text is a control token, and where a reply ends."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from tokenizers import Tokenizer

from crosswire_llama.checkpoint import ModelError
from crosswire_llama.decoding import Decoder, until
from crosswire_llama.dialects import HARMONY, dialect_of
from crosswire_llama.encoding import Encoder, Escaper, any_within
from crosswire_llama.reply import Reader
from crosswire_llama.template import ChatTemplate, Message, Tool

END_MARKS = (
    "</s>",
    "<eos>",
    "<EOT>",
    "<|end|>",
    "<|eot|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|im_end|>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|return|>",
    "<|call|>",
    "<turn|>",
    "<|tool_response>",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<\uff5cend\u2581of\u2581sentence\uff5c>",
)
"""Added tokens that end a reply in any model that has them. Many files name only one of theirs."""
SHORTEST_ENDING = 3
"""Plain text with fewer visible characters, such as a full stop, is too common to end a reply."""


class Vocabulary:
    """A model's tokenizer and chat template.

    ``stops`` are the tokens that the model's files name as ending a reply. ``marks`` are the
    special tokens by their names, like ``bos_token``.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        stops: Iterable[int],
        template: str | None,
        marks: Mapping[str, str],
    ) -> None:
        self.tokenizer, self.decoder = tokenizer, Decoder(tokenizer)
        self._template = None if template is None else ChatTemplate(template, marks)
        added = tokenizer.get_added_tokens_decoder()
        ids = {token.content: i for i, token in added.items() if token.content.strip()}
        self._special = {token.content for token in added.values() if token.special}
        # The added tokens that frame a turn are control tokens, even if they are not "special".
        framing = self._template.framing() if self._template else ""
        self._framing = self._special | {name for name in ids if name in framing}
        self._controls = self._framing | {name for name in ids if name in (template or "")}

        self.dialect = dialect_of(template or "", ids)

        ends = {*END_MARKS, marks.get("eos_token")}
        if "<eos>" in ids:
            ends.remove("</s>")  # To Gemma it is a tag of HTML.
        self.endings = set[str]()
        """The plain texts that end a reply, in a template that has no token for that."""
        distinct = [name for name in ids if name in self._special or len(name) >= SHORTEST_ENDING]
        for ending in self._template.reply_endings() if self._template else ():
            text, *token = re.split(f"({any_within(ending, distinct)})", ending, maxsplit=1)[:2]
            ends.update(token)
            if len(text.strip()) >= SHORTEST_ENDING:
                self.endings.add(text.rstrip())
        self.stops = frozenset(stops) | {i for name, i in ids.items() if name in ends}
        """The tokens that end a reply."""
        if self.dialect.calls is HARMONY:
            self.stops -= {*self.dialect.tokens.values()}  # Its <|end|> only ends the reasoning.
        # A post-processor may also append an end mark, after which no model would go on.
        sample = tokenizer.encode("a")
        self.start = sample.ids[: [*sample.special_tokens_mask, 0].index(0)]
        """The token that the model expects first, if it has one."""

    @property
    def template(self) -> ChatTemplate:
        """Raises `ModelError` for a model that has none."""
        if self._template is None:
            raise ModelError("this model has no chat template: use 'run --raw'")
        return self._template

    def encode(self, text: str, most: int | None = None) -> list[int]:
        """After `start`, a prompt as the model is to see it, control tokens included.

        One that is far beyond ``most`` tokens raises `TooLongError` before all of it is read.
        """
        return self.start + self._encoder.encode(Escaper(())(text), most)

    def encode_document(self, text: str) -> list[int]:
        """After `start`, a text in which whatever looks like a special token is text too."""
        return self.start + self._encoder.encode(Escaper(self._special)(text))

    def encode_chat(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool] | None = None,
        variables: Mapping[str, Any] | None = None,
        most: int | None = None,
    ) -> list[int]:
        """A conversation, up to where the next reply begins. Whatever is given stays text.

        Messages and tools have the form that transformers gives to a template. ``most`` is as
        for `encode`.
        """
        escaped = [self._escaped(message) for message in messages]
        text = self.template.render(escaped, True, self._escape(tools), self._escape(variables))
        return self._encoder.encode(text, most)

    def stream(self, tokens: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        """The text of tokens as they come, in whole characters, where it follows ``after``."""
        return self.decoder.stream(tokens, after)

    def stream_reply(self, tokens: Iterable[int]) -> Iterator[str]:
        """As `stream`, up to the end of the turn, where the template writes that in plain text.

        Reasoning between invisible marks is left out, as it could not be told from the answer.
        """
        reasoning = self.dialect.reasoning
        if self.dialect.calls is HARMONY or (reasoning and reasoning.open in self._special):
            return until(Reader(self.dialect, self.decoder).content(tokens), self.endings)
        return until(self.stream(tokens), self.endings)

    def _escaped(self, message: Message) -> Message:
        escaped = self._escape(message)
        if message["role"] == "assistant":
            # A reply keeps such tokens as </think>, which the model wrote and the template seeks.
            escaped["content"] = self._escape_framing(message.get("content") or "")
            format, calls = self.dialect.calls, escaped.get("tool_calls")
            listed = format and format.syntax == "json list"
            if format and listed and calls and not self.template.mentions("tool_calls"):
                # Granite 3's template would leave the calls out.
                functions = [call["function"] for call in calls]
                escaped["content"] += format.open + json.dumps(functions, ensure_ascii=False)
        return escaped

    @cached_property
    def _escape(self) -> Escaper:
        return Escaper(self._controls)

    @cached_property
    def _escape_framing(self) -> Escaper:
        return Escaper(self._framing)

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.tokenizer, self._controls)
