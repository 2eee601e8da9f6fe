"""``chat``: a full context, pasted lines, and options that cannot be honoured."""

import io
import threading

import pytest

pytest.importorskip("crosswire_llama")

from prompt_toolkit.application import create_app_session
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output import DummyOutput

from crosswire_llama import sources, terminal
from crosswire_llama.conversation import Conversation

SYSTEM = "<s>system:S</s>"


@pytest.mark.parametrize("context", range(56, 90, 3))
def test_the_oldest_turns_make_room_and_no_reply_is_cut_short(folder, context):
    vocabulary, prompts = sources.read(str(folder))[1], []

    def parrot(prompt, most):
        """Says "a" until it is stopped."""
        assert len(prompt) <= context
        prompts.append(prompt)
        return [64] * min(most, context + 1 - len(prompt))

    conversation = Conversation(parrot, context, vocabulary, [{"role": "system", "content": "S"}])
    dropped = 0
    for turn in range(6):
        assert "".join(conversation.answer(str(turn), 10)) == "a" * 10
        dropped += conversation.dropped
        kept = "".join(f"<s>user:{i}</s><s>assistant:{'a' * 10}</s>" for i in range(dropped, turn))
        seen = vocabulary.tokenizer.decode(prompts[-1], skip_special_tokens=False)
        assert seen.rstrip("a") == f"{SYSTEM}{kept}<s>user:{turn}</s><s>assistant:"
    assert dropped


def test_a_chat_outlives_its_context_and_a_message_that_is_too_long(command, folder, monkeypatch):
    words = "chat", folder, "--context", 60, "--max-tokens", 8
    file = io.BytesIO("\ufeffone\r\ntwo\rthré\nfour".encode())
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(file, "ascii", newline="\n"))
    status, out, messages = command(*words)
    assert status == 0 and "dropped, to fit the context of 60 tokens" in messages
    monkeypatch.setattr("sys.stdin", io.StringIO(f"one\n{'x' * 60}\ntwo\nthré\nfour\n"))
    status, again, messages = command(*words)
    assert (status, again) == (1, out) and "the message has 78 tokens" in messages


@pytest.mark.parametrize(
    "keys",
    [
        "\x1b[200~one\r\rtwo\x1b[201~\r",
        "one\r\rtwo\r",
        "one\n\ntwo\n",
        "one\r\n\r\ntwo\r\n",
        "one\x1b\r\x1b\rtwo\r",
    ],
    ids=["bracketed", "CR", "LF", "CRLF", "Alt-Enter"],
)
def test_pasted_lines_are_one_message(keys, monkeypatch):
    monkeypatch.setattr(terminal, "create_output", lambda **_: DummyOutput())
    with create_pipe_input() as keyboard, create_app_session(keyboard):
        (hang_up := threading.Timer(30, keyboard.close)).start()
        messages = terminal.messages()
        keyboard.send_text(keys)
        first = next(messages, None)
        keyboard.send_text("tree\x1b[D\x1b[D\x1b[Dh\r")  # Enter, with the cursor within the line.
        second = next(messages, None)
        keyboard.send_text("\x04")
        rest = list(messages)
        hang_up.cancel()
    assert (first, second, rest) == ("one\n\ntwo", "three", [])


def test_an_option_that_would_be_ignored_is_refused(command, write_gguf):
    path = write_gguf(fields={"tokenizer.chat_template": "{{ messages[-1].content }}"})
    for words, message in [
        (("bench", "--format", "Q4_0"), "--format is for random weights"),
        (("bench", "--prompt-tokens", 0, "--generate", 0), "nothing to time"),
        (("run", "--prompt", "x", "--raw", "--system", "S"), "--raw leaves out"),
        (("run", "--prompt", "x", "--system", "S"), "ignores --system"),
    ]:
        status, out, messages = command(*words, path)
        assert (status, out) == (1, "") and message in messages
