"""Holds a reply to a grammar, through llguidance."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from crosswire_llama.reply import last_reasoning_mark
from crosswire_llama.server.bodies import Chat
from crosswire_llama.server.errors import ApiError
from crosswire_llama.server.rules import needs_grammar, reply_grammar
from crosswire_llama.server.schemas import SchemaError
from crosswire_llama.text import Vocabulary

_LIMITS = LLParserLimits(verbose_errors=False)
"""The library's defaults bound the work for one token, which the engine's thread has to do."""


@dataclass(frozen=True)
class Matcher:
    """A `Constraint`. If the grammar runs into a limit, it allows only a stop token."""

    _matcher: LLMatcher
    _stops: Collection[int]

    def allowed(self) -> npt.NDArray[np.int32]:
        return np.frombuffer(self._matcher.compute_bitmask(), np.int32)

    def accept(self, token: int) -> None:
        if token not in self._stops:
            self._matcher.consume_token(token)

    def copy(self) -> "Matcher":
        return Matcher(self._matcher.deep_copy(), self._stops)

    def check(self) -> None:
        """Raises `ApiError` if the grammar has failed."""
        if self._matcher.is_error():
            raise _unenforceable(" ".join(self._matcher.get_error().split("\n")[0].split())[:500])


class Grammars:
    """Compiles grammars for one vocabulary. Making it takes a second for a large one."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._tokenizer = _Tokens(vocabulary).compiled if vocabulary.stops else None

    def matcher(self, chat: Chat, prompt: Sequence[int]) -> Matcher | None:
        """What a request asks of its reply, if anything."""
        dialect, decoder = self._vocabulary.dialect, self._vocabulary.decoder
        if not needs_grammar(chat, dialect):
            return None
        if chat.ignore_eos or self._tokenizer is None:
            raise ApiError("a reply that follows a grammar needs a token to end with", "ignore_eos")
        try:
            grammar = reply_grammar(chat, dialect, last_reasoning_mark(dialect, decoder, prompt))
        except SchemaError as error:
            raise _unenforceable(str(error)) from error
        except (TypeError, ValueError, LookupError, AttributeError, RecursionError) as error:
            raise _unenforceable(f"a keyword has a value of the wrong kind ({error})") from error
        compiled = LLMatcher(self._tokenizer, grammar, log_level=0, limits=_LIMITS)
        matcher = Matcher(compiled, self._vocabulary.stops)
        matcher.allowed()  # The first mask is the slowest, and shows a grammar that allows nothing.
        matcher.check()
        return matcher


def _unenforceable(reason: str) -> ApiError:
    return ApiError(f"a schema of the request cannot be enforced: {reason}", code="invalid_schema")


class _Tokens:
    """A vocabulary as llguidance reads it. Marks count as special, so no text can contain one."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        decoder, stops = vocabulary.decoder, sorted(vocabulary.stops)
        ids = range(max(*vocabulary.tokenizer.get_vocab().values(), *stops) + 1)
        marks = {*stops, *vocabulary.dialect.tokens.values()}
        self.tokens = [decoder.spelling(token) or b"<unused>" for token in ids]
        self.special_token_ids = [t for t in ids if t in marks or not decoder.bytes_of(t)]
        self.eos_token_id, self.bos_token_id = stops[0], None
        self.compiled = LLTokenizer(TokenizerWrapper(self), eos_token=stops)

    def __call__(self, text: str) -> list[int]:
        """Only a grammar that forces tokens needs this, and ours leave every choice open."""
        return self.compiled.greedy_tokenize(text)
