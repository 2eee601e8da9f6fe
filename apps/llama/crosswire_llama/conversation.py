"""A chat of several turns, which forgets its oldest ones when the context is full."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from crosswire_llama.engine.loop import require_fit
from crosswire_llama.template import Message
from crosswire_llama.text import Vocabulary

KEPT_SHARE = 0.75
"""A full context is emptied down to this share. What stays has to be fed again, so making room for
just one more turn would make every turn slow."""


class Conversation:
    """``continued(prompt, most)`` gives up to ``most`` tokens, until a stop or the context's end.
    ``opening`` is the system message, if there is one. It is never dropped."""

    def __init__(
        self,
        continued: Callable[[list[int], int], Iterable[int]],
        context: int,
        vocabulary: Vocabulary,
        opening: Sequence[Message] = (),
    ) -> None:
        self._continued, self._context, self._vocabulary = continued, context, vocabulary
        self._opening = opening
        self._turns: list[tuple[Message, Message]] = []
        self.dropped = 0
        """The turns that were dropped for the latest reply."""

    def answer(self, text: str, most: int) -> Iterator[str]:
        """A reply of at most ``most`` tokens, as it comes. A refused message changes nothing."""
        question = {"role": "user", "content": text}
        needed = len(self._vocabulary.encode_chat([*self._opening, question]))
        require_fit(needed, self._context, "the message")
        return self._pieces(question, most)

    def _pieces(self, question: Message, most: int) -> Iterator[str]:
        self.dropped, reply = 0, ""
        for piece in self._vocabulary.stream_reply(self._tokens(question, most)):
            reply += piece
            yield piece
        self._turns.append((question, {"role": "assistant", "content": reply}))

    def _tokens(self, question: Message, most: int) -> Iterator[int]:
        """A reply that fills the context goes on after older turns have made room."""
        context, reply = self._context, list[int]()
        while True:
            prompt = self._prompt(question) + reply
            if len(prompt) > context:
                while self._turns and len(prompt) > KEPT_SHARE * context:
                    del self._turns[0]
                    self.dropped += 1
                    prompt = self._prompt(question) + reply
                if len(prompt) > context:
                    return
            before = len(prompt) - len(reply)
            for token in self._continued(prompt, most - len(reply)):
                reply.append(token)
                yield token
            if len(reply) == most or before + len(reply) <= context:
                return

    def _prompt(self, question: Message) -> list[int]:
        earlier = [message for turn in self._turns for message in turn]
        return self._vocabulary.encode_chat([*self._opening, *earlier, question])
