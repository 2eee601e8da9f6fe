"""From tokens to text, as they come."""

import codecs
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from gguf.vocab import bytes_to_unicode
from tokenizers import Tokenizer

from crosswire_llama.encoding import any_of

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

    def stream(self, tokens: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        """Whole characters, with U+FFFD for bytes that make none. Special tokens give no text."""
        utf8, first = codecs.getincrementaldecoder("utf-8")("replace"), True

        def step(token: int) -> str:
            nonlocal first
            name, added = self._tokenizer.id_to_token(token), self._added.get(token)
            if name is None or (added and added.special):
                return ""
            data = name.encode() if added and self._byte_level else self._bytes(name, first)
            first = False
            return utf8.decode(data)

        for token in after:
            step(token)
        yield from filter(None, map(step, tokens))
        if unfinished := utf8.decode(b"", final=True):
            yield unfinished

    def _bytes(self, name: str, first: bool) -> bytes:
        if self._byte_level:
            return b"".join(_BYTES.get(character) or character.encode() for character in name)
        if self._byte_tokens and (match := _BYTE_TOKEN.fullmatch(name)):
            return bytes.fromhex(match[1])
        # SentencePiece drops the space before the first word of a text, and before no other.
        return (self._join([name]) if first else self._join(["a", name])[1:]).encode()


def until(pieces: Iterable[str], endings: Collection[str]) -> Iterator[str]:
    """The text before the first of ``endings``. What may be the start of one is held back."""
    whole = re.compile(any_of(endings))
    starts = {ending[:size] for ending in endings for size in range(1, len(ending))}
    begun, held = re.compile(rf"(?:{any_of(starts)})?\Z"), ""
    for piece in pieces:
        held += piece
        if match := whole.search(held):
            held = held[: match.start()]
            break
        cut = next(begun.finditer(held)).start()
        if cut:
            yield held[:cut]
        held = held[cut:]
    if held:
        yield held
