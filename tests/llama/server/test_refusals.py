"""Bad requests, uninvited callers, limits and clients that leave."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from crosswire_llama.checkpoint import ModelError
from crosswire_llama.server import Options

HI = {"messages": [{"role": "user", "content": "Hi"}]}
TOOL = {"type": "function", "function": {"name": "f"}}


def schema(definition):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": definition}}}


def user(content):
    return {"messages": [{"role": "user", "content": content}]}


BAD_CHATS = [
    ({"messages": []}, "messages"),
    ({"messages": [{"role": "king", "content": "a"}]}, "messages[0].role"),
    ({"messages": [{"role": "tool", "content": "a"}]}, "messages[0].tool_call_id"),
    (user(None), "messages[0].content"),
    (user([{"type": "image_url", "image_url": {"url": "data:,"}}]), "messages[0].content"),
    (user("a" * 5000), "messages"),
    ({"temperature": "1"}, "temperature"),
    ({"temperature": 2.5}, "temperature"),
    ({"max_tokens": -1}, "max_tokens"),
    ({"n": True}, "n"),
    ({"seed": 2**64}, "seed"),
    ({"stop": [""]}, "stop[0]"),
    ({"logit_bias": {"a": 1}}, "logit_bias"),
    ({"top_logprobs": 2}, "top_logprobs"),
    ({"min_p": 0.1}, "min_p"),
    ({"functions": [{"name": "f"}]}, "functions"),
    ({"modalities": ["audio"]}, "modalities"),
    ({"reasoning_effort": "high"}, "reasoning_effort"),
    ({"chat_template_kwargs": {"messages": []}}, "chat_template_kwargs"),
    ({"tool_choice": "required"}, "tool_choice"),
    ({"tools": [TOOL], "tool_choice": {**TOOL, "function": {"name": "g"}}}, "tool_choice"),
    ({"tools": [TOOL, TOOL]}, "tools"),
    ({"tools": [{**TOOL, "function": {"name": "a b"}}]}, "tools[0].function.name"),
    ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
    (schema({"type": "thing"}), None),
    (schema({"type": "array", "uniqueItems": True}), None),
    (schema({"$ref": "#/$defs/missing"}), None),
    (schema({"type": "integer", "minimum": 2, "maximum": 1}), None),
]
BAD_COMPLETIONS = [
    ({}, "prompt"),
    ({"prompt": ["a", ""]}, None),
    ({"prompt": [1, "a"]}, "prompt"),
    ({"prompt": "a" * 200_000}, "prompt"),
    ({"prompt": [-1]}, "prompt"),
    ({"prompt": [2**70]}, "prompt"),
    ({"prompt": ["a"] * 600}, "n"),
    ({"prompt": "a", "suffix": "b"}, "suffix"),
    ({"prompt": "a", "best_of": 2}, "best_of"),
    ({"prompt": "a", "echo": True, "logprobs": 1}, "echo"),
]


def refusal(response):
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"} and error["message"]
    return response.status_code, error["param"]


def figures(http, served):
    families = text_string_to_metric_families(http.get(f"{served.url}/metrics").text)
    return {
        " ".join(
            [sample.name.removeprefix("crosswire_llama_"), *sample.labels.values()]
        ): sample.value
        for family in families
        for sample in family.samples
    }


def test_a_bad_request_gets_an_error_that_names_its_parameter(served, http):
    chats, completions = f"{served.url}/v1/chat/completions", f"{served.url}/v1/completions"
    served.engine.go.clear()
    for changes, param in BAD_CHATS:
        assert refusal(http.post(chats, json=HI | changes)) == (400, param), changes
    for body, param in BAD_COMPLETIONS:
        assert refusal(http.post(completions, json=body)) == (400, param), body
    for text in b"", b"[]", b"\xff", b"[" * 9999, b'{"prompt": "\\ud800"}', b'{"top_p": NaN}':
        assert refusal(http.post(completions, content=text)) == (400, None), text
    assert refusal(http.post(chats, json=HI | {"model": "other"})) == (404, "model")
    assert refusal(http.get(chats)) == (405, None)
    assert refusal(http.post(f"{served.url}/v1/embeddings")) == (404, None)
    assert not served.engine.live
    served.engine.go.set()
    harmless = {"user": "a", "store": False, "min_p": 0.0, "audio": None, "tools": None}
    assert http.post(chats, json=HI | harmless).status_code == 200
    counted = figures(http, served)
    assert counted["responses_total 400"] == len(BAD_CHATS) + len(BAD_COMPLETIONS) + 6
    assert (counted["places_taken"], counted["first_token_seconds_count"]) == (0, 1)
    assert counted["prompt_tokens_total"] == 20


def test_what_a_template_would_leave_out_is_refused(start, vocabulary_of):
    served = start(vocabulary_of("{{ messages[-1].content }}", ()))
    with pytest.raises(openai.BadRequestError, match="no known format for tool calls"):
        served.chat(tools=[TOOL])
    with pytest.raises(openai.BadRequestError, match="leave out a system message"):
        served.chat(messages=[{"role": "system", "content": "S"}, *HI["messages"]])


def test_a_body_beyond_the_limit_is_refused_whether_or_not_it_states_its_length(start, http):
    url, body = start(max_body_bytes=100).url + "/v1/completions", b'{"prompt": "a"}'
    assert http.post(url, content=body.ljust(100)).status_code == 200
    assert refusal(http.post(url, content=body.ljust(101))) == (413, None)
    assert refusal(http.post(url, content=iter([body, b" " * 100]))) == (413, None)


def test_a_full_queue_refuses_a_request_and_loses_none(start, http, wait_until):
    served = start(max_requests=3)
    served.engine.go.clear()
    with ThreadPoolExecutor() as pool:
        first = pool.submit(served.chat, n=2)
        wait_until(lambda: len(served.engine.live) == 2)
        with pytest.raises(openai.RateLimitError, match="limit of 3"):
            served.chat(n=2)
        assert http.get(f"{served.url}/health").status_code == 200
        served.engine.go.set()
    assert [choice.message.content for choice in first.result().choices] == ["Hello there"] * 2
    assert len(served.chat(n=3).choices) == 3


def test_a_client_that_leaves_is_cancelled_without_waiting_for_a_token(
    served, http, stream, wait_until
):
    served.engine.go.clear()
    body = json.dumps(HI | {"stream": stream, "n": 2})
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
    with socket.create_connection(("127.0.0.1", int(served.url.split(":")[2]))) as connection:
        connection.sendall(f"{head}\r\n\r\n{body}".encode())
        wait_until(lambda: len(served.engine.live) == 2)
    wait_until(lambda: not served.engine.live and not figures(http, served)["places_taken"])
    assert figures(http, served)["disconnects_total"] == 1


@pytest.mark.filterwarnings("ignore:deprecated")
def test_large_requests_that_are_slow_to_tokenise_do_not_stall_a_small_one(served, monkeypatch):
    begun, done = threading.Event(), threading.Event()

    def encode(text, most):
        begun.set()
        assert done.wait(20)
        return [1]

    monkeypatch.setattr(served.engine.vocabulary, "encode", encode)
    create = served.client.completions.create
    with ThreadPoolExecutor(10) as pool:
        large = [pool.submit(create, model="tiny", prompt="a" * 200_000) for _ in range(10)]
        assert begun.wait(20)
        assert served.chat().choices[0].message.content == "Hello there"
        done.set()
    assert all(each.result().choices for each in large)


def test_pages_of_other_origins_and_other_host_names_are_refused(start, http):
    url, invited = start().url + "/v1/models", start(origins=["http://app.test"]).url + "/v1/models"
    for headers in {"Origin": "http://app.test"}, {"Origin": "null"}, {"Host": "app.test:80"}:
        assert refusal(http.get(url, headers=headers)) == (403, None)
    for host in "localhost:80", "[::1]:80", "127.0.0.1":
        assert http.get(url, headers={"Host": host}).status_code == 200
    asking = {"Origin": "http://app.test", "Access-Control-Request-Method": "POST"}
    assert "access-control-allow-origin" not in http.options(url, headers=asking).headers
    for response in http.options(invited, headers=asking), http.get(invited, headers=asking):
        assert response.status_code == 200
        assert response.headers["access-control-allow-origin"] == "http://app.test"
    assert refusal(http.get(invited, headers={"Origin": "http://other.test"})) == (403, None)


def test_a_key_guards_everything_but_health(start, http):
    served = start(api_key="secret")
    assert served.chat(extra_headers={"Host": "gpu.test"}).choices
    with pytest.raises(openai.AuthenticationError):
        served.client.with_options(api_key="secre").models.list()
    assert refusal(http.get(f"{served.url}/metrics")) == (401, None)
    assert http.get(f"{served.url}/health").json() == {"status": "ok"}


def test_another_address_needs_a_key_which_may_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("CROSSWIRE_LLAMA_API_KEY", "")
    for host in "0.0.0.0", "::", "", "localhost.test":
        with pytest.raises(ModelError, match="needs --api-key"):
            Options(host)
    with pytest.raises(ModelError, match="one or more"):
        Options("0.0.0.0", api_key="")
    monkeypatch.setenv("CROSSWIRE_LLAMA_API_KEY", "secret")
    assert Options("0.0.0.0").api_key == "secret" and "secret" not in repr(Options())


def test_a_port_that_is_taken_is_a_clear_error():
    with Options(port=0).listen() as first, pytest.raises(ModelError, match="already in use"):
        Options(port=first.getsockname()[1]).listen()
