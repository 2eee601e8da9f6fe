"""The figures that Prometheus collects."""

from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from crosswire_llama.engine.loop import Statistics

PREFIX = "crosswire_llama"
SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 600)
_GAUGES = {
    "running": ("sequences_running", "Sequences in the engine's batch."),
    "waiting": ("sequences_waiting", "Sequences that wait for room in the batch or the cache."),
    "pages_used": ("cache_pages_used", "Pages of the cache that sequences hold."),
    "pages_total": ("cache_pages", "Pages of the cache."),
}
_COUNTERS = {
    "prompt_tokens": "Tokens of prompts.",
    "reused_tokens": "Tokens of prompts that the cache held already.",
    "generated_tokens": "Tokens that were generated.",
    "preemptions": "Times that a sequence gave up its cache, to go on later.",
}


class Metrics(Collector):
    """The server's own figures, and those that ``statistics`` gives of the engine."""

    def __init__(self, statistics: Callable[[], Statistics]) -> None:
        self._statistics, self.registry = statistics, CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        own: dict[str, Any] = {"namespace": PREFIX, "registry": self.registry}
        self.responses = Counter("responses", "Responses, by HTTP status.", ["status"], **own)
        self.disconnects = Counter("disconnects", "Requests whose client left early.", **own)
        self.failures = Counter("failures", "Requests that failed while they ran.", **own)
        self.places = Gauge("places_taken", "Replies that count towards --max-requests.", **own)
        timing = {"buckets": SECONDS, **own}
        self.first_token = Histogram("first_token_seconds", "Time to a first token.", **timing)
        self.duration = Histogram("request_seconds", "Time to a request's last token.", **timing)

    def collect(self) -> Iterator[Metric]:
        statistics = self._statistics()
        for field, (name, about) in _GAUGES.items():
            yield GaugeMetricFamily(f"{PREFIX}_{name}", about, getattr(statistics, field))
        for field, about in _COUNTERS.items():
            yield CounterMetricFamily(f"{PREFIX}_{field}", about, getattr(statistics, field))

    def counting(self, app: ASGIApp) -> ASGIApp:
        """ASGI middleware that counts the responses."""

        async def counted(scope: Scope, receive: Receive, send: Send) -> None:
            async def count(message: Message) -> None:
                if message["type"] == "http.response.start":
                    self.responses.labels(message["status"]).inc()
                await send(message)

            await app(scope, receive, count)

        return counted
