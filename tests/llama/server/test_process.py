"""``crosswire-llama serve`` as a process, with the real engine and a tiny model."""

import http.client
import json
import os
import random
import re
import signal
import statistics
import string
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import openai
import psutil
import pytest

SOAK_SECONDS = float(os.environ.get("SOAK_SECONDS", 600))
CLIENTS = 64
MIB = 2**20


@contextmanager
def serving(folder, *options):
    """Gives the process and its port. It must end with status 0, and without a complaint."""
    command = [sys.executable, "-m", "crosswire_llama", "serve", folder, "--port", "0", *options]
    environment = os.environ | {"CROSSWIRE_LLAMA_API_KEY": ""}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            port = next(m for line in process.stderr if (m := re.search(r":(\d+)/v1$", line)))[1]
            yield process, int(port)
            process.terminate()
            assert (process.communicate(timeout=60)[1], process.returncode) == ("", 0)
        finally:
            process.kill()


def token_of(letter):
    """The tiny model's vocabulary begins with the visible ASCII characters."""
    return ord(letter) - ord("!")


def test_the_command_refuses_another_address_before_it_reads_the_model(command, monkeypatch):
    monkeypatch.delenv("CROSSWIRE_LLAMA_API_KEY", raising=False)
    status, _, messages = command("serve", "missing.gguf", "--host", "0.0.0.0")
    assert status == 1 and "needs --api-key" in messages


def test_a_random_model_follows_a_schema_and_sigterm_lets_its_stream_end(folder, http):
    with serving(folder, "--name", "tiny", "--devices", "cpu", "--no-warm-up") as (process, port):
        url, messages = f"http://127.0.0.1:{port}/v1", [{"role": "user", "content": "Hi"}]
        client = openai.OpenAI(base_url=url, api_key="none", http_client=http, max_retries=0)
        create = client.chat.completions.create
        schema = {"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 2}
        format = {"type": "json_schema", "json_schema": {"name": "pair", "schema": schema}}
        answer = create(model="tiny", messages=messages, response_format=format, seed=0, n=2)
        for choice in answer.choices:
            assert [*map(type, json.loads(choice.message.content))] == [bool, bool]
        forced = {"logit_bias": {token_of("a"): 100}, "max_tokens": 400}
        chunks = create(model="tiny", messages=messages, stream=True, **forced)
        process.send_signal(signal.SIGTERM)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "a" * 400
        assert process.wait(30) == 0


class Client:
    """Makes requests of every kind, and checks each answer."""

    def __init__(self, port, seed):
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=300)
        self.rng, self.done = random.Random(seed), Counter()

    def run(self, deadline):
        kinds = [self.forced] * 4 + [self.sampled, self.schema, self.leaving, self.bad]
        with closing(self.connection):
            while time.monotonic() < deadline:
                (kind := self.rng.choice(kinds))()
                self.done[kind.__name__] += 1
        return self.done

    def post(self, **body):
        """Half of the prompts share a prefix with others."""
        shared = self.rng.choice(["", "Be brief. " * self.rng.randrange(12)])
        text = shared + "".join(self.rng.choices(string.printable, k=self.rng.randrange(1, 100)))
        body = {"messages": [{"role": "user", "content": text}], **body}
        self.connection.request("POST", "/v1/chat/completions", json.dumps(body).encode())

    def answer(self, **body):
        """The text and the finish reason of each reply, and the number of their tokens."""
        stream = self.rng.random() < 0.7
        self.post(stream=stream, stream_options={"include_usage": stream}, **body)
        response = self.connection.getresponse()
        data = response.read().decode()
        assert response.status == 200, data
        *events, done = (
            data.removesuffix("\n\n").split("\n\n") if stream else [data, "data: [DONE]"]
        )
        assert done == "data: [DONE]"
        chunks, replies = [json.loads(event.removeprefix("data: ")) for event in events], {}
        for choice in (choice for chunk in chunks for choice in chunk["choices"]):
            text, ended = replies.get(choice["index"], ("", None))
            assert ended is None
            text += choice["delta" if stream else "message"].get("content", "")
            replies[choice["index"]] = text, choice["finish_reason"]
        return list(replies.values()), chunks[-1]["usage"]["completion_tokens"]

    def forced(self):
        """A token that was lost, or that belongs to another reply, would show."""
        letter = self.rng.choice(string.ascii_letters)
        count, n = self.rng.randrange(1, 100), self.rng.choice([1, 1, 3])
        answer = self.answer(logit_bias={token_of(letter): 100}, max_tokens=count, n=n)
        assert answer == ([(letter * count, "length")] * n, count * n)

    def sampled(self):
        count, settings = self.rng.randrange(1, 100), {"top_p": 0.9, "frequency_penalty": 0.5}
        replies, tokens = self.answer(max_tokens=count, ignore_eos=True, logprobs=True, **settings)
        assert (replies[0][1], tokens) == ("length", count)

    def schema(self):
        least = self.rng.randrange(10**6)
        schema = {"type": "integer", "minimum": least, "maximum": least + 99}
        format = {"type": "json_schema", "json_schema": {"schema": schema}}
        ((text, reason),), _ = self.answer(response_format=format)
        assert reason == "stop" and least <= json.loads(text) <= least + 99

    def leaving(self):
        with ExitStack() as stack:
            stack.callback(self.connection.close)
            self.post(stream=(stream := self.rng.random() < 0.7), ignore_eos=True, n=2)
            if stream:
                stack.enter_context(self.connection.getresponse()).read(self.rng.randrange(1000))
            else:
                time.sleep(self.rng.random() / 5)

    def bad(self):
        unknown = {"type": "json_schema", "json_schema": {"schema": {"type": "thing"}}}
        changes, status = self.rng.choice(
            [
                ({"temperature": -1}, 400),
                ({"logit_bias": {"9999": 1}}, 400),
                ({"messages": [{"role": "user", "content": "a" * 2000}]}, 400),
                ({"response_format": unknown}, 400),
                ({"model": "other"}, 404),
                ({"user": "a" * 100_000}, 413),
            ]
        )
        self.post(**changes)
        response = self.connection.getresponse()
        assert (response.status, list(json.load(response))) == (status, ["error"])


@pytest.mark.soak
def test_many_clients_leave_memory_flat_and_every_answer_whole(folder, http, wait_until):
    def figure(name):
        text = http.get(f"http://127.0.0.1:{port}/metrics").text
        return float(re.search(rf"^crosswire_llama_{name} (\S+)", text, re.MULTILINE)[1])

    # The cache is too small for all the clients, so requests wait and are preempted.
    with serving(folder, "--max-body-bytes", "65536", "--cache-tokens", "2048") as (process, port):
        deadline, server = time.monotonic() + SOAK_SECONDS, psutil.Process(process.pid)
        memory, waiting = [], []
        with ThreadPoolExecutor(CLIENTS) as pool:
            runs = [pool.submit(Client(port, seed).run, deadline) for seed in range(CLIENTS)]
            while time.monotonic() < deadline:
                time.sleep(SOAK_SECONDS / 200)
                memory.append(server.memory_info().rss / MIB)
                waiting.append(figure("sequences_waiting"))
        done = sum((run.result() for run in runs), Counter())
        held = "places_taken", "sequences_running", "sequences_waiting", "cache_pages_used"
        wait_until(lambda: not any(map(figure, held)))
        size = len(memory) // 4
        quarters = [round(statistics.median(memory[i * size : (i + 1) * size])) for i in range(4)]
        print(f"\n{dict(done)}; MiB in each quarter {quarters}; at most {max(waiting):.0f} waiting")
        print({name: figure(f"{name}_total") for name in ("generated_tokens", "preemptions")})
        assert max(waiting) and figure("disconnects_total") and not figure("failures_total")
        assert quarters[-1] < quarters[1] + 16  # The first quarter compiles kernels.
