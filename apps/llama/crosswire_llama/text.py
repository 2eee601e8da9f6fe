"""Between text and tokens: the tokenizer and the chat template."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NoReturn

from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from crosswire_llama.checkpoint import ModelError


@dataclass(frozen=True)
class Vocabulary:
    """``stops`` end a reply. ``marks`` are the names that a template uses, like ``bos_token``."""

    tokenizer: Tokenizer
    stops: frozenset[int]
    template: str | None
    marks: Mapping[str, str]

    def encode(self, text: str, start: bool = True) -> list[int]:
        """With ``start``, after the token that the model expects first, if it has one."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ModelError(f"the text is not valid UTF-8, at character {error.start}") from None
        return self.tokenizer.encode(text, add_special_tokens=start).ids

    def encode_chat(self, messages: Sequence[Mapping[str, str]]) -> list[int]:
        """A conversation, up to where the model's next reply begins."""
        if self.template is None:
            raise ModelError("this model has no chat template: use 'run --raw'")
        # The template is a program from a stranger's file.
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = lambda x, **how: json.dumps(x, **{"ensure_ascii": False, **how})
        sandbox.globals.update(raise_exception=_refuse, strftime_now=datetime.now().strftime)
        try:
            template = sandbox.from_string(self.template)
            text = template.render(messages=messages, add_generation_prompt=True, **self.marks)
        except Exception as error:
            raise ModelError(f"the model's chat template failed: {error}") from error
        return self.encode(text, start=False)

    def stream(self, tokens: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        """The text of tokens as they come, in whole characters, where it follows ``after``."""
        decoder = DecodeStream(list(after), skip_special_tokens=True)
        return filter(None, (decoder.step(self.tokenizer, token) for token in tokens))


def _refuse(message: str) -> NoReturn:
    raise ModelError(message)
