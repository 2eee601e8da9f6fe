"""Both endpoints, as the openai client sees them."""

import openai
import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # The client, of /v1/completions.


def test_a_chat_has_its_text_and_its_usage(served, stream):
    served.engine.script = " the né 😀"
    answer = served.chat(stream=stream)
    assert served.engine.prompt() == "<s>user:Hi</s><s>assistant:"
    (choice,) = answer.choices
    assert (choice.message.role, choice.message.content) == ("assistant", " the né 😀")
    assert (choice.finish_reason, answer.model) == ("stop", "maker/tiny")
    usage = answer.usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (20, 12, 32)
    assert usage.prompt_tokens_details.cached_tokens == 2


def test_answers_have_the_types_that_the_client_declares(served):
    options = {"logprobs": True, "top_logprobs": 3}
    ChatCompletion.model_validate(served.chat(**options).to_dict(), strict=True)
    create, messages = served.client.chat.completions.create, [{"role": "user", "content": "a"}]
    for chunk in create(model="tiny", messages=messages, stream=True, **options):
        ChatCompletionChunk.model_validate(chunk.to_dict(), strict=True)
    completion = served.client.completions.create(model="tiny", prompt="a", logprobs=3)
    Completion.model_validate(completion.to_dict(), strict=True)
    assert [model.id for model in served.client.models.list()] == ["maker/tiny"]
    assert served.client.models.retrieve("maker/tiny").max_model_len == 4000


def test_the_settings_reach_the_engine_and_each_reply_has_its_own_seed(served, stream):
    settings = {"temperature": 0.5, "top_p": 0.9, "presence_penalty": 1, "frequency_penalty": -1}
    more = {"logit_bias": {"7": -100}, "extra_body": {"top_k": 4}, "max_completion_tokens": 5}
    answer = served.chat(stream=stream, n=3, seed=10, **settings, **more)
    replies = [(c.index, c.message.content, c.finish_reason) for c in answer.choices]
    assert replies == [(index, "Hello", "length") for index in range(3)]
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (20, 15)
    assert [request.sampling.seed for request in served.engine.requests] == [10, 11, 12]
    sampling = vars(served.engine.requests[0].sampling)
    assert (settings | {"top_k": 4, "logit_bias": {7: -100}}).items() <= sampling.items()


@pytest.mark.parametrize(
    ("stop", "text", "tokens"),
    [("lo t", "Hel", 7), (["re", "ell"], "H", 4), ("H", "", 1), ("ere!", "Hello there", 10)],
)
def test_a_stop_string_ends_the_text_and_its_log_probabilities(served, stream, stop, text, tokens):
    answer = served.chat(stream=stream, stop=stop, logprobs=True)
    (choice,) = answer.choices
    assert (choice.message.content, choice.finish_reason) == (text, "stop")
    assert "".join(entry.token for entry in choice.logprobs.content) == text
    assert answer.usage.completion_tokens == tokens


def test_a_stop_string_cancels_the_rest(served):
    served.engine.go.clear()
    assert served.chat(stop="e").choices[0].message.content == "H"
    assert not served.engine.live


def test_log_probabilities_name_the_bytes_of_half_a_character(served, stream):
    served.engine.script = "aé"
    entries = served.chat(stream=stream, logprobs=True, top_logprobs=3).choices[0].logprobs.content
    assert [entry.token for entry in entries] == ["a", "bytes:\\xc3", "bytes:\\xa9"]
    assert bytes(byte for entry in entries for byte in entry.bytes).decode() == "aé"
    others = [(other.token, other.logprob) for other in entries[0].top_logprobs]
    assert others == [("a", -0.5), ("!", -2), ('"', -9999)]
    served.engine.script = "other"
    logprobs = served.client.completions.create(model="tiny", prompt="a", logprobs=0)
    logprobs = logprobs.choices[0].logprobs
    assert (logprobs.tokens, logprobs.text_offset) == (["o", "th", "e", "r"], [0, 1, 3, 4])
    assert (logprobs.token_logprobs, logprobs.top_logprobs[1]) == ([-0.5] * 4, {"th": -0.5})


@pytest.mark.parametrize(
    ("prompt", "texts"),
    [("ab", ["ab"]), (["a", "b"], "ab"), ([64, 65], ["ab"]), ([[64], [65]], "ab")],
)
def test_a_prompt_may_be_text_or_tokens_or_a_list_of_them(served, stream, prompt, texts):
    options = {"prompt": prompt, "n": 2, "echo": True, "max_tokens": 4, "stream": stream}
    answer, got = served.client.completions.create(model="tiny", **options), {}
    for part in answer if stream else [answer]:
        for choice in part.choices:
            got[choice.index] = got.get(choice.index, "") + choice.text
    assert got == dict(enumerate(f"{text}Hell" for text in texts for _ in range(2)))


def test_parts_and_the_developer_role_reach_the_template(served):
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    roles = [("developer", "S"), ("system", "T"), ("user", parts)]
    served.chat(messages=[{"role": role, "content": content} for role, content in roles])
    assert served.engine.prompt() == "<s>system:S\n\nT</s><s>user:a\nb</s><s>assistant:"


@pytest.mark.parametrize(
    ("script", "variables", "reasoning", "content"),
    [
        ("<think>\nHm, so\n</think>\n\nYes <think>", {}, "Hm, so", "Yes <think>"),
        ("Hm</think>Yes", {"open": True}, "Hm", "Yes"),
        ("<think>\n\n</think>\n\nYes", {}, None, "Yes"),
        ("<think>cut", {}, "cut", ""),
        ("Yes", {"enable_thinking": False}, None, "Yes"),
    ],
)
def test_reasoning_is_kept_apart(served, stream, script, variables, reasoning, content):
    served.engine.script = script
    answer = served.chat(stream=stream, stop="so", extra_body={"chat_template_kwargs": variables})
    message = answer.choices[0].message
    assert (getattr(message, "reasoning_content", None), message.content) == (reasoning, content)


def test_no_effort_turns_reasoning_off(served):
    served.chat(reasoning_effort="none")
    assert served.engine.prompt().endswith("<think></think>")


def test_a_failure_of_the_model_is_an_error_and_not_a_short_answer(served, stream):
    served.engine.failure = RuntimeError("the logits are not finite")
    with pytest.raises(openai.APIError, match="the logits are not finite"):
        served.chat(stream=stream)
    served.engine.failure = None
    assert served.chat().choices[0].message.content == "Hello there"
