"""The replies of one HTTP request, as requests to the engine."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from crosswire_llama.checkpoint import ModelError, TooLongError
from crosswire_llama.engine.loop import require_fit
from crosswire_llama.model import Model
from crosswire_llama.reply import Reader
from crosswire_llama.requests import Request, Sampling, Update
from crosswire_llama.server.answers import Answer, ChatAnswer, CompletionAnswer
from crosswire_llama.server.bodies import Chat, Completion, Generation
from crosswire_llama.server.calls import Call, parse_calls
from crosswire_llama.server.choice import Choice, Continuation
from crosswire_llama.server.errors import ApiError
from crosswire_llama.server.grammar import Grammars, Matcher
from crosswire_llama.server.prompts import chat_prompt


class Mailbox:
    """Carries updates from the engine's thread to the event loop, with one wake-up for a burst."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._letters: deque[tuple[Callable[[Update], None], Update]] = deque()
        self._woken = False

    def post(self, recipient: Callable[[Update], None], update: Update) -> None:
        self._letters.append((recipient, update))
        if not self._woken and not self._loop.is_closed():
            self._woken = True
            self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._woken = False
        while self._letters:
            recipient, update = self._letters.popleft()
            recipient(update)


@dataclass(frozen=True)
class Plan:
    """A prompt's tokens, and how to read each reply to it."""

    prompt: Sequence[int]
    choice: Callable[[int], Choice]
    matcher: Matcher | None = None


class Job:
    """`start` runs in a worker thread, and all else in the event loop."""

    def __init__(self, body: Generation, model: Model, name: str, mailbox: Mailbox) -> None:
        self._body, self._mailbox, self._engine = body, mailbox, model.engine
        self._vocabulary = model.vocabulary
        self._requests: list[Request] = []
        self._updates: deque[tuple[int, Update]] = deque()
        self._arrived = asyncio.Event()
        self._unfinished = body.replies
        self.choices: list[Choice] = []
        self.abandoned = False
        answer: type[Answer]
        if isinstance(body, Chat):
            most = body.max_completion_tokens or body.max_tokens or self._engine.context
            logprobs, answer = body.top_logprobs if body.logprobs else None, ChatAnswer
        else:
            assert isinstance(body, Completion)
            most, logprobs, answer = body.max_tokens, body.logprobs, CompletionAnswer
        self.answer = answer(body, name, self._vocabulary.decoder, logprobs is not None)
        self._sampling = partial(
            Sampling,
            max_tokens=min(most, self._engine.context),
            logprobs=logprobs,
            top_k=max(body.top_k, 0),
            logit_bias={int(token): bias for token, bias in body.logit_bias.items()},
            **body.model_dump(
                include={"temperature", "top_p", "presence_penalty", "frequency_penalty"}
            ),
        )

    def start(self, grammars: Grammars) -> None:
        """Tokenise the prompts, compile the grammar and submit each reply. Raises `ApiError`."""
        body = self._body
        try:
            if isinstance(body, Chat):
                plans = [self._chat_plan(body, grammars)]
            else:
                assert isinstance(body, Completion)
                plans = [self._completion_plan(prompt, body.echo) for prompt in body.prompt]
            for plan in plans:
                for number in range(body.n):
                    self._add(plan, number)
            self._engine.submit(*self._requests)
        except TooLongError as error:
            param = "messages" if isinstance(body, Chat) else "prompt"
            raise ApiError(str(error), param, code="context_length_exceeded") from error
        except ModelError as error:
            raise ApiError(str(error)) from error

    async def advance(self) -> list[Choice]:
        """Wait for tokens, and give the replies that got some. Raises `ApiError` if one failed."""
        await self._arrived.wait()
        self._arrived.clear()
        advanced = {}
        while self._updates and not self.abandoned:
            index, update = self._updates.popleft()
            if not self.choices[index].finished:
                self._apply(update, self.choices[index], self._requests[index])
                advanced[index] = self.choices[index]
        return list(advanced.values())

    @property
    def running(self) -> bool:
        return self._unfinished > 0 and not self.abandoned

    def abandon(self) -> None:
        """Free the cache of the replies that have not ended."""
        if self.running:
            self.abandoned = True
            self._arrived.set()
            for request in self._requests:
                self._engine.cancel(request)

    def release(self) -> None:
        """As `abandon`. The requests refer back to this job, and are dropped to break the cycle."""
        self.abandon()
        self._requests.clear()

    def usage(self) -> dict[str, Any]:
        """A prompt counts once, however many replies it has."""
        firsts = self._requests[:: self._body.n]
        prompt = sum(len(request.prompt) for request in firsts)
        completion = sum(choice.tokens for choice in self.choices)
        reasoning = sum(choice.reasoning_tokens for choice in self.choices)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": sum(request.reused for request in firsts)},
            "completion_tokens_details": {"reasoning_tokens": reasoning},
        }

    def _chat_plan(self, chat: Chat, grammars: Grammars) -> Plan:
        vocabulary, dialect = self._vocabulary, self._vocabulary.dialect
        prompt = self._fitting(chat_prompt(chat, vocabulary, self._engine.context))
        functions = {function.name: function.parameters for function in chat.functions}
        stops = {*chat.stop, *(() if chat.ignore_eos else vocabulary.endings)}

        def parse(text: str) -> list[Call]:
            return parse_calls(text, dialect.calls, functions) if dialect.calls else []

        def choice(index: int) -> Choice:
            reader = Reader(dialect, vocabulary.decoder, prompt, calls=bool(functions))
            return Choice(index, reader, stops, parse=parse, several_calls=chat.several_calls)

        return Plan(prompt, choice, grammars.matcher(chat, prompt))

    def _completion_plan(self, given: str | list[int], echo: bool) -> Plan:
        vocabulary, stops = self._vocabulary, self._body.stop
        if isinstance(given, str):
            prompt = self._fitting(vocabulary.encode(given, self._engine.context))
            text = given if echo else ""
        else:
            prompt = self._fitting(given)
            # The engine checks them against its vocabulary, but these would overflow before that.
            if unknown := [token for token in prompt if not 0 <= token < 2**31]:
                raise ApiError(f"the token {unknown[0]} is not in the vocabulary", "prompt")
            text = "".join(vocabulary.stream(prompt)) if echo else ""
        return Plan(
            prompt, lambda i: Choice(i, Continuation(vocabulary.decoder, prompt), stops, text)
        )

    def _fitting(self, prompt: list[int]) -> list[int]:
        require_fit(len(prompt), self._engine.context, "the prompt")
        return prompt

    def _add(self, plan: Plan, number: int) -> None:
        """The replies to one prompt have consecutive seeds."""
        body, index = self._body, len(self.choices)
        seed = body.seed if body.seed is None or not number else (body.seed + number) % 2**64
        request = Request(
            plan.prompt,
            self._sampling(seed=seed),
            partial(self._mailbox.post, partial(self._receive, index)),
            () if body.ignore_eos else self._vocabulary.stops,
            plan.matcher.copy() if plan.matcher else None,
        )
        self.choices.append(plan.choice(index))
        self._requests.append(request)

    def _receive(self, index: int, update: Update) -> None:
        self._updates.append((index, update))
        self._arrived.set()

    def _apply(self, update: Update, choice: Choice, request: Request) -> None:
        choice.push(update.tokens)
        if update.end is None:
            if choice.finished:
                self._engine.cancel(request)
        elif not choice.finished:
            if isinstance(request.constraint, Matcher):
                request.constraint.check()
            if isinstance(update.end, Exception):
                raise ApiError(f"the model failed: {update.end}", status=500) from update.end
            if update.end == "cancelled":
                raise ApiError("the server is shutting down", status=503)
            choice.end(update.end)
        self._unfinished -= choice.finished
