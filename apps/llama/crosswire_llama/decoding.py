"""From tokens to text, as they come."""

import codecs
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from gguf.vocab import bytes_to_unicode
from tokenizers import Tokenizer

_BYTES = {character: bytes([byte]) for byte, character in bytes_to_unicode().items()}
"""The byte that each character of a byte-level vocabulary stands for."""
_BYTE_TOKEN = re.compile("<0x([0-9A-Fa-f]{2})>")


class Decoder:
    """Turns each token into bytes, and those into text.

    The tokenizer's own stream decodes a run of byte tokens as a whole. One bad byte then spoils the
    characters before it, which have been printed already, and the stream raises.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._added = tokenizer, tokenizer.get_added_tokens_decoder()
        self._join = tokenizer.decoder.decode if tokenizer.decoder else " ".join
        self._byte_level = self._join(["a", "Ġ"]) == "a "
        self._byte_tokens = self._join(["<0x41>"]) == "A"
        self._known: dict[int, bytes | None] = {}

    def bytes_of(self, token: int, first: bool = False) -> bytes | None:
        """What a token adds to a text, or begins it with. A special or unknown token gives None."""
        if first:
            return self._look_up(token, first)
        if token not in self._known:
            self._known[token] = self._look_up(token, first)
        return self._known[token]

    def spelling(self, token: int) -> bytes:
        """As `bytes_of`, but a special token gives its name."""
        return self.bytes_of(token) or (self._tokenizer.id_to_token(token) or "").encode()

    def stream(self, tokens: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        """The pieces of a `TextStream` that are not empty."""
        text = TextStream(self, after)
        yield from filter(None, map(text.push, tokens))
        if unfinished := text.close():
            yield unfinished

    def _look_up(self, token: int, first: bool) -> bytes | None:
        name, added = self._tokenizer.id_to_token(token), self._added.get(token)
        if name is None or (added and added.special):
            return None
        if self._byte_level:
            if added:
                return name.encode()
            return b"".join([_BYTES.get(character) or character.encode() for character in name])
        if self._byte_tokens and (match := _BYTE_TOKEN.fullmatch(name)):
            return bytes.fromhex(match[1])
        # SentencePiece drops the space before the first word of a text, and before no other.
        return (self._join([name]) if first else self._join(["a", name])[1:]).encode()


class TextStream:
    """The text that follows the tokens ``after``, in whole characters. Bytes that make none give
    U+FFFD, and special tokens give no text."""

    def __init__(self, decoder: Decoder, after: Sequence[int] = ()) -> None:
        self._decoder, self._first = decoder, True
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        for token in after:
            self.push(token)

    def push(self, token: int) -> str:
        """The characters that a token completes."""
        if (data := self._decoder.bytes_of(token, self._first)) is None:
            return ""
        self._first = False
        return self._utf8.decode(data)

    def close(self) -> str:
        """U+FFFD if the last character is unfinished."""
        return self._utf8.decode(b"", final=True)


class StopScanner:
    """Passes on the text before the first of ``endings``, and holds back what may begin one."""

    def __init__(self, endings: Collection[str]) -> None:
        self._endings = endings
        self.held = ""
        self.found = False

    def push(self, piece: str) -> str:
        """The text that is now known to come before any ending."""
        if not self._endings:
            return piece
        if self.found:
            return ""
        text = self.held + piece
        if starts := [start for ending in self._endings if (start := text.find(ending)) >= 0]:
            self.held, self.found = "", True
            return text[: min(starts)]
        cut = min(_partial_start(text, ending) for ending in self._endings)
        self.held = text[cut:]
        return text[:cut]

    def close(self) -> str:
        """What was held back in vain."""
        held, self.held = self.held, ""
        return held


def _partial_start(text: str, ending: str) -> int:
    """Where the longest suffix of a text begins that is a prefix of ``ending``."""
    start = max(len(text) - len(ending), -1)
    while (start := text.find(ending[0], start + 1)) >= 0:
        if ending.startswith(text[start:]):
            return start
    return len(text)


def until(pieces: Iterable[str], endings: Collection[str]) -> Iterator[str]:
    """The text before the first of ``endings``. What may be the start of one is held back."""
    scanner = StopScanner(endings)
    for piece in pieces:
        if text := scanner.push(piece):
            yield text
        if scanner.found:
            return
    if held := scanner.close():
        yield held
