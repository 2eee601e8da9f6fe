"""The life of a request for tokens, from its body to its last event."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import PurePath
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from crosswire_llama.model import Model
from crosswire_llama.server.answers import DONE, event
from crosswire_llama.server.bodies import Generation
from crosswire_llama.server.choice import Choice
from crosswire_llama.server.errors import ApiError
from crosswire_llama.server.grammar import Grammars
from crosswire_llama.server.jobs import Job, Mailbox
from crosswire_llama.server.metrics import Metrics
from crosswire_llama.server.options import PATIENCE_SECONDS, Options

LARGE_BODY_BYTES = 128 << 10
"""Larger bodies can take seconds to tokenise. They have threads of their own, so that any number
of them leaves the others free."""
THREADS_FOR_SMALL, THREADS_FOR_LARGE = 8, 2
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # Or nginx would hold the events back.
]

T = TypeVar("T")
log = logging.getLogger("uvicorn.error")


class Service:
    """What the requests to one model share."""

    def __init__(self, model: Model, options: Options) -> None:
        self.model, self.options, self.name = model, options, options.name or model.name
        self.grammars, self.metrics = Grammars(model.vocabulary), Metrics(model.engine.statistics)
        self._small = ThreadPoolExecutor(THREADS_FOR_SMALL, "request")
        self._large = ThreadPoolExecutor(THREADS_FOR_LARGE, "large request")
        self._taken = 0
        self.metrics.places.set_function(lambda: self._taken)

    @cached_property
    def mailbox(self) -> Mailbox:
        return Mailbox()

    def require_name(self, name: str | None) -> None:
        """The last part of a path or of a repository's name will do."""
        if name not in (None, self.name, PurePath(self.name).name):
            message = f"there is no model {name!r:.100}: this server has {self.name!r}"
            raise ApiError(message, "model", 404, "model_not_found")

    @contextmanager
    def places(self, count: int) -> Iterator[None]:
        """Hold places for some replies, among those that may be running or waiting."""
        most = self.options.max_requests
        if self._taken + count > most:
            message = f"the server is full, with its limit of {most} replies: try again later"
            raise ApiError(message, None, 429, "queue_full", {"Retry-After": "1"})
        self._taken += count
        try:
            yield
        finally:
            self._taken -= count

    async def in_thread(self, large: bool, work: Callable[..., T], *arguments: Any) -> T:
        threads = self._large if large else self._small
        return await asyncio.get_running_loop().run_in_executor(threads, work, *arguments)


class Endpoint:
    """An ASGI application for one kind of body.

    It watches the connection itself, as a framework would notice a client's leaving only at the
    next write, which for a waiting or unstreamed request is far off.
    """

    def __init__(self, service: Service, kind: type[Generation]) -> None:
        self._service, self._kind, self._metrics = service, kind, service.metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, began = self._service, time.perf_counter()
        with ExitStack() as cleanup:
            cleanup.enter_context(service.places(1))
            try:
                data = await self._read(Request(scope, receive))
            except ClientDisconnect:
                return self._metrics.disconnects.inc()
            large = len(data) > LARGE_BODY_BYTES
            body = await service.in_thread(large, self._kind.parse, data)
            service.require_name(body.model)
            if body.replies > (most := service.options.max_requests):
                raise ApiError(
                    f"{body.replies} replies are beyond the server's limit of {most}", "n"
                )
            cleanup.enter_context(service.places(body.replies - 1))

            job = Job(body, service.model, service.name, service.mailbox)
            cleanup.callback(job.release)
            await service.in_thread(large, job.start, service.grammars)
            cleanup.callback(asyncio.create_task(self._watch(receive, job)).cancel)
            if body.stream:
                await self._stream(job, began, send)
            else:
                async for _ in self._progress(job, began):
                    pass
                if not job.abandoned:
                    # Log probabilities can make an answer many megabytes long.
                    deltas = [choice.take() for choice in job.choices]
                    whole = await service.in_thread(large, job.answer.whole, deltas, job.usage())
                    await Response(whole, media_type="application/json")(scope, receive, send)

    async def _read(self, request: Request) -> bytes:
        most, data = self._service.options.max_body_bytes, bytearray()
        declared = int(request.headers.get("content-length", 0))
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                chunks = request.stream()
                while max(declared, len(data)) <= most:
                    if (chunk := await anext(chunks, None)) is None:
                        return bytes(data)
                    data += chunk
        except TimeoutError:
            message = f"the body did not arrive within {PATIENCE_SECONDS} seconds"
            raise ApiError(message, status=408, headers={"Connection": "close"}) from None
        message = f"the body is beyond the server's limit of {most} bytes"
        raise ApiError(message, status=413, code="request_too_large")

    async def _watch(self, receive: Receive, job: Job) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        if job.running:
            self._metrics.disconnects.inc()
            job.abandon()

    async def _progress(self, job: Job, began: float) -> AsyncIterator[list[Choice]]:
        first = True
        while job.running:
            try:
                choices = await job.advance()
            except ApiError as error:
                self._metrics.failures.inc()
                log.error("A request failed: %s", error.message)
                raise
            if first and choices:
                self._metrics.first_token.observe(time.perf_counter() - began)
                first = False
            yield choices
        if not job.abandoned:
            self._metrics.duration.observe(time.perf_counter() - began)

    async def _stream(self, job: Job, began: float, send: Send) -> None:
        async def write(data: bytes, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": data, "more_body": more})

        answer = job.answer
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS[:]})
        await write(answer.opening(len(job.choices)))
        try:
            async for choices in self._progress(job, began):
                if deltas := [delta for choice in choices if (delta := choice.take())]:
                    await write(b"".join(map(answer.chunk, deltas)))
        except ApiError as error:
            await write(event(error.body()) + DONE, more=False)
        else:
            await write(answer.closing(job.usage()), more=False)
