"""From a chat request to the tokens of its prompt."""

import hashlib
from typing import Any

from crosswire_llama.dialects import HARMONY
from crosswire_llama.server.bodies import Chat, Message
from crosswire_llama.server.errors import ApiError
from crosswire_llama.text import Vocabulary

ID_LENGTH = 9
"""Mistral's templates take no other length for the id of a call, and the rest do not care."""
_SET_BY_THE_SERVER = {"messages", "tools", "add_generation_prompt"}


def chat_prompt(chat: Chat, vocabulary: Vocabulary, context: int) -> list[int]:
    """Raises `ApiError` for anything that the model's template would leave out."""
    _require_template_support(chat, vocabulary)
    names: dict[str | None, str] = {}
    messages: list[dict[str, Any]] = []
    for place, message in enumerate(chat.messages):
        names |= {call.id: call.function.name for call in message.tool_calls}
        fields = _fields(message)
        if message.role == "tool":
            if message.tool_call_id is None or message.tool_call_id not in names:
                param = f"messages[{place}].tool_call_id"
                raise ApiError(f"{param} must be the id of an earlier tool call", param)
            fields["name"] = names[message.tool_call_id]
            fields["tool_call_id"] = _short_id(message.tool_call_id)
        elif fields["role"] == "system" and messages and messages[-1]["role"] == "system":
            messages[-1]["content"] += "\n\n" + fields["content"]  # Most templates take only one.
            continue
        messages.append(fields)
    for first in {place == 0 for place, m in enumerate(messages) if m["role"] == "system"}:
        if not vocabulary.template.shows_system_message(first):
            which = "a system message" if first else "a system message that does not come first"
            raise ApiError(f"this model's chat template would leave out {which}", "messages")
    tools = [
        {"type": "function", "function": function.model_dump(exclude={"strict"})}
        for function in chat.functions
    ]
    return vocabulary.encode_chat(messages, tools, _variables(chat, vocabulary), context)


def _require_template_support(chat: Chat, vocabulary: Vocabulary) -> None:
    format = vocabulary.dialect.calls
    most_calls = max(len(message.tool_calls) for message in chat.messages)
    if format is None and (chat.functions or most_calls):
        param = "tools" if chat.functions else "messages"
        raise ApiError("this model's chat template has no known format for tool calls", param)
    if format and most_calls > 1 and not format.parallel:
        raise ApiError("this model's chat template takes one tool call in a message", "messages")


def _fields(message: Message) -> dict[str, Any]:
    """Templates test whether a field is there, so those that are empty are left out."""
    role = "system" if message.role == "developer" else message.role
    reasoning = message.reasoning_content or message.reasoning
    calls = [{**call.model_dump(), "id": _short_id(call.id)} for call in message.tool_calls]
    optional = {"name": message.name, "tool_calls": calls, "reasoning_content": reasoning}
    if not message.content:
        optional["thinking"] = reasoning  # gpt-oss has this name for it, and refuses to have both.
    fields = {key: value for key, value in optional.items() if value}
    return {"role": role, "content": message.content or "", **fields}


def _short_id(id: str) -> str:
    return hashlib.sha256(id.encode()).hexdigest()[:ID_LENGTH]


def _variables(chat: Chat, vocabulary: Vocabulary) -> dict[str, Any]:
    template, dialect = vocabulary.template, vocabulary.dialect
    variables, harmony = dict(chat.chat_template_kwargs), dialect.calls is HARMONY
    if chat.reasoning_effort == "none" and (harmony or not template.mentions("reasoning_effort")):
        variables["enable_thinking"] = False
    elif chat.reasoning_effort:
        variables["reasoning_effort"] = chat.reasoning_effort
    for name, value in variables.items():
        param = "chat_template_kwargs" if name in chat.chat_template_kwargs else "reasoning_effort"
        if name in _SET_BY_THE_SERVER or name in template.marks:
            raise ApiError(f"{param} cannot set {name!r}", param)
        already_so = (name, value) == ("enable_thinking", False) and not dialect.reasoning
        if not template.mentions(name) and (harmony or not already_so):
            raise ApiError(f"this model's chat template has no option {name!r:.100}", param)
    return variables
