"""A real server on a free port, in front of an engine that writes what a test tells it to."""

import threading
import time
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest

openai = pytest.importorskip("openai")
uvicorn = pytest.importorskip("uvicorn")

from openai.lib.streaming.chat import ChatCompletionStreamState  # noqa: E402
from tokenizers import Tokenizer, decoders, models, pre_tokenizers  # noqa: E402

from crosswire_llama import server  # noqa: E402
from crosswire_llama.engine.loop import Statistics, require_fit  # noqa: E402
from crosswire_llama.requests import Token, Update  # noqa: E402
from crosswire_llama.text import Vocabulary  # noqa: E402

TEMPLATE = (
    "{% if tools %}<s>tools:{{ tools | tojson }}</s>{% endif %}"
    "{% for m in messages %}<s>{{ m.role }}:{{ m.content }}"
    "{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}</s>"
    "{% endfor %}{% if add_generation_prompt %}<s>assistant:"
    "{% if enable_thinking is false %}<think></think>{% elif open %}<think>\n{% endif %}{% endif %}"
)
MARKS = ("<tool_call>", "</tool_call>", "<think>", "</think>")


def vocabulary_of(template=TEMPLATE, marks=MARKS, special=()):
    names = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "th", "}}", '":', '{"']
    merges = [tuple(name) for name in names[256:]]
    tokenizer = Tokenizer(models.BPE({name: i for i, name in enumerate(names)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "</s>", *special])
    tokenizer.add_tokens(list(marks))
    return Vocabulary(tokenizer, (), template, {"eos_token": "</s>"})


class ScriptedEngine:
    """Writes ``script`` in bursts of three tokens. Where a constraint forbids the script's next
    token, and from then on, it draws among those that are allowed."""

    context = 4000

    def __init__(self, vocabulary):
        self.vocabulary, self.script = vocabulary, "Hello there"
        self.requests, self.live, self.diverted = [], set(), False
        self.go, self.failure = threading.Event(), None
        self.go.set()

    def submit(self, *requests):
        for request in requests:
            require_fit(len(request.prompt), self.context, "the prompt")
        self.requests += requests
        self.live.update(requests)
        for request in requests:
            request.reused = 2
            threading.Thread(target=self._run, args=(request,), daemon=True).start()

    def cancel(self, request):
        self.live.discard(request)

    def statistics(self):
        prompts = sum(len(request.prompt) for request in self.requests)
        return Statistics(len(self.live), 0, 0, 0, prompts, 0, 0, 0)

    def prompt(self):
        return self.vocabulary.tokenizer.decode(self.requests[-1].prompt, skip_special_tokens=False)

    def _run(self, request):
        burst, end, wanted = [], "length", request.sampling.logprobs
        for _, id in zip(range(request.sampling.max_tokens), self._tokens(request), strict=False):
            if id in request.stops:
                end = "stop"
                break
            others = [(id, -0.5), (0, -2.0), (1, -np.inf)][:wanted]
            burst.append(Token(id) if wanted is None else Token(id, -0.5, others))
            if len(burst) == 3:
                request.listener(Update(burst))
                burst = []
                while request in self.live and not self.go.wait(0.005):
                    pass
            if request not in self.live:
                end = "cancelled"
                break
        self.live.discard(request)
        request.listener(Update(burst, self.failure or end))

    def _tokens(self, request):
        tokenizer, constraint = self.vocabulary.tokenizer, request.constraint
        script = tokenizer.encode(self.script + "</s>").ids
        rng = np.random.default_rng(request.sampling.seed or 0)
        # Marks and closing characters are favoured, so that a random reply comes to an end.
        weights = np.where(np.arange(tokenizer.get_vocab_size()) < 260, 1.0, 30.0)
        weights[tokenizer.encode('"]},').ids] = 30
        closing_tag = tokenizer.encode("\n</parameter>\n").ids
        while script or constraint:
            wanted = script.pop(0) if script else None
            if constraint:
                mask = np.unpackbits(constraint.allowed().view(np.uint8), bitorder="little")
                if wanted is None or not mask[wanted]:
                    self.diverted, script = True, closing_tag[:] if rng.random() < 0.2 else []
                    chances = weights * mask[: len(weights)]
                    wanted = int(rng.choice(len(weights), p=chances / chances.sum()))
                constraint.accept(wanted)
            yield wanted


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture(name="wait_until", scope="session")
def _wait_until():
    return wait_until


@pytest.fixture(name="vocabulary_of", scope="session")
def _vocabulary_of():
    return vocabulary_of


@pytest.fixture(scope="session")
def http():
    with openai.DefaultHttpxClient(trust_env=False, timeout=30) as client:
        yield client


@pytest.fixture
def start(http, monkeypatch):
    """Starts a server, and gives its ``engine``, its ``url`` and an OpenAI ``client``."""
    monkeypatch.delenv("CROSSWIRE_LLAMA_API_KEY", raising=False)

    def start(vocabulary=None, **settings):
        vocabulary, options = vocabulary or vocabulary_of(), server.Options(port=0, **settings)
        engine, listener = ScriptedEngine(vocabulary), options.listen()
        model = SimpleNamespace(name="maker/tiny", engine=engine, vocabulary=vocabulary)
        app = server.application(model, options)
        running = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None, ws="none"))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        threading.Thread(target=running.run, args=([listener],), daemon=True).start()
        cleanup.callback(setattr, running, "should_exit", True)
        cleanup.callback(engine.go.set)
        key = options.api_key or "none"
        client = openai.OpenAI(base_url=f"{url}/v1", api_key=key, http_client=http, max_retries=0)

        def chat(text="Hi", stream=False, **more):
            """A whole reply, or the one that the client puts together from a stream."""
            more = {"model": "tiny", "messages": [{"role": "user", "content": text}], **more}
            if not stream:
                return client.chat.completions.create(**more)
            state = ChatCompletionStreamState()
            usage = {"include_usage": True}
            for chunk in client.chat.completions.create(stream=True, stream_options=usage, **more):
                state.handle_chunk(chunk)
            return state.current_completion_snapshot

        return SimpleNamespace(engine=engine, url=url, client=client, chat=chat)

    with ExitStack() as cleanup:
        yield start


@pytest.fixture
def served(start):
    return start()


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param
