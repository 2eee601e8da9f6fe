"""From text to tokens, where a control token counts only if it was not escaped.

A tokenizer finds its control tokens anywhere in a text, so a message could end its own turn and
open another. `Escaper` marks those in a message before the chat template adds the real ones.
`Encoder` gives each unmarked one an alias, and its tokenizer knows control tokens by alias alone.
The marked ones are thus cut into ordinary tokens, together with the text around them.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

from tokenizers import AddedToken, Tokenizer

from crosswire_llama.checkpoint import ModelError, TooLongError

# Unicode sets these two noncharacters aside for a program's own use.
_ESCAPED, _ALIAS = "\ufdd0", "\ufdd1"
SUSPECT_CHARACTERS = 8
"""A text with more characters than this for each token that it may have is counted in pieces first.
Tokenising takes a hundred times a text's size in memory, which a huge one should not get."""
PIECE_CHARACTERS, SEAM_TOKENS = 1 << 16, 64
"""The size of such a piece, and a generous bound on the tokens that cutting it off can add."""
_RESERVED = re.compile(f"[{_ESCAPED}{_ALIAS}]")


def any_of(texts: Collection[str]) -> str:
    """A pattern for the longest of some texts that matches."""
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


def any_within(text: str, names: Collection[str]) -> str:
    """`any_of` the names that a text holds. A pattern for a thousand would be slow to compile."""
    return any_of([name for name in names if name in text])


class Escaper:
    """Marks text, so that `Encoder` finds none of ``controls`` in it."""

    def __init__(self, controls: Collection[str]) -> None:
        self._controls = controls
        self._initial = re.compile(any_of({name[0] for name in controls}))
        self._prefixes = {name[:size] for name in controls for size in range(1, len(name))}
        self._longest = max(map(len, controls), default=0)

    def __call__(self, value: Any) -> Any:
        """A text, or any JSON value with each of its keys and strings escaped."""
        if isinstance(value, Mapping):
            return {self(key): self(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self(item) for item in value]
        return self._text(value) if isinstance(value, str) else value

    def _text(self, text: str) -> str:
        text = _RESERVED.sub("\N{REPLACEMENT CHARACTER}", text)
        if not self._initial.search(text):
            return text
        # What the template writes next could complete a token with which the text breaks off.
        end = len(text.rstrip())
        starts = range(max(0, end - self._longest), end)
        for start in [start for start in reversed(starts) if text[start:end] in self._prefixes]:
            text = text[: start + 1] + _ESCAPED + text[start + 1 :]
        # Only the first character is consumed, so that overlapping tokens are found too.
        whole = f"(?s)(?:{self._initial.pattern})(?<=(?={any_within(text, self._controls)}).)"
        return re.sub(whole, rf"\g<0>{_ESCAPED}", text)


class Encoder:
    """Encodes as a tokenizer does, but for the escaped ones of its added tokens ``controls``."""

    def __init__(self, tokenizer: Tokenizer, controls: Collection[str]) -> None:
        self._tokenizer = Tokenizer(tokenizer.model)
        self._tokenizer.normalizer = tokenizer.normalizer
        self._tokenizer.pre_tokenizer = tokenizer.pre_tokenizer
        added = tokenizer.get_added_tokens_decoder()
        renamed = {i: _aliased(t) if t.content in controls else t for i, t in added.items()}
        self._tokenizer.add_tokens(list(renamed.values()))
        self._ids = {self._tokenizer.token_to_id(t.content): [i] for i, t in renamed.items()}
        # Merges may still build a control token out of plain text. It is then spelled out.
        unknown = getattr(tokenizer.model, "unk_token", None)
        for name in set(controls) - {unknown}:
            if (merged := tokenizer.model.token_to_id(name)) is not None:
                self._ids[merged] = [t.id for char in name for t in tokenizer.model.tokenize(char)]
        self._controls = controls
        self._strips = any(token.lstrip or token.rstrip for token in added.values())
        """Whether some token swallows the white space beside it, however long that is."""

    def encode(self, text: str, most: int | None = None) -> list[int]:
        """Without the token that a model may expect first. A text that is far beyond ``most``
        tokens raises `TooLongError` early."""
        if most is not None and len(text) > max(SUSPECT_CHARACTERS * most, PIECE_CHARACTERS):
            count = 0
            for start in range(0, len(text), PIECE_CHARACTERS):
                piece = text[start : start + PIECE_CHARACTERS]
                count += len(self.encode(piece.strip() if self._strips else piece)) - SEAM_TOKENS
                if count > most:
                    raise TooLongError(
                        f"the prompt has over {count} tokens, beyond the context of {most}"
                    )
        try:
            text.encode()
        except UnicodeEncodeError as error:
            near = text[max(0, error.start - 20) : error.start]
            raise ModelError(f"the text is not valid UTF-8, after {near!r}") from None
        unescaped = f"(?:{any_within(text, self._controls)})(?!{_ESCAPED})"
        text = re.sub(unescaped, rf"{_ALIAS}\g<0>", text).replace(_ESCAPED, "")
        # Unlike `encode`, this lets other threads run meanwhile.
        found = self._tokenizer.encode_batch_fast([text])[0].ids
        return [i for token in found for i in self._ids.get(token, (token,))]


def _aliased(token: AddedToken) -> AddedToken:
    alias = _ALIAS + token.content
    return AddedToken(alias, lstrip=token.lstrip, rstrip=token.rstrip, normalized=False)
