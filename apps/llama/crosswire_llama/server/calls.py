"""From the text of tool calls, in a model's own syntax, to names and JSON arguments."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from crosswire_llama.dialects import GEMMA_QUOTE, CallFormat
from crosswire_llama.server.schemas import TYPES, Schema, Unions

MOST_STEPS = 20_000
"""The work on a schema for one call, which takes about 10 ms of the event loop."""
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
"""Some templates print these, so their models have learned them."""

Functions: TypeAlias = Mapping[str, Schema]
"""The schema of each function's parameters, by its name."""
Found: TypeAlias = Iterator[tuple[Any, Any]]


class Call(NamedTuple):
    name: str
    arguments: str


def parse_calls(text: str, format: CallFormat, functions: Functions) -> list[Call]:
    """The calls in a text. There are none unless all are whole, and name given functions."""
    calls = []
    try:
        for name, arguments in _PARSERS[format.syntax](text.strip(), functions):
            if name not in functions or not isinstance(arguments, dict):
                return []
            encoded = json.dumps(arguments, ensure_ascii=False, allow_nan=False)
            calls.append(Call(name, encoded.encode().decode()))  # Half a surrogate pair raises.
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        return []  # A model may write anything.
    return calls


def _json(text: str, functions: Functions) -> Found:
    """Objects with a name and arguments, alone or in lists."""
    text = text.removeprefix("<tool_call>")
    while text := text.lstrip("; \n"):
        value, end = json.JSONDecoder(strict=False).raw_decode(text)
        for call in value if isinstance(value, list) else [value]:
            arguments = call["arguments"] if "arguments" in call else call["parameters"]
            yield call["name"], json.loads(arguments) if isinstance(arguments, str) else arguments
        text = text[end:]


def _named_json(text: str, functions: Functions) -> Found:
    """A name, perhaps some marks, and an object."""
    start = text.index("{")
    yield re.split(r"[\s\[]", text[:start])[0], json.loads(text[start:], strict=False)


def _xml(text: str, functions: Functions) -> Found:
    if not (match := re.fullmatch(r"(?s)<function=([^>]+)>(.*)</function>", text)):
        return
    *parameters, rest = match[2].split("</parameter>")
    arguments, unions = {}, Unions(functions[match[1]], MOST_STEPS)
    for parameter in parameters:
        key, value = parameter.lstrip().removeprefix("<parameter=").split(">", 1)
        schema = unions.root.get("properties", {}).get(key, {})
        arguments[key] = _typed(value.removeprefix("\n").removesuffix("\n"), schema, unions)
    if not rest.strip():
        yield match[1], arguments


def _typed(text: str, schema: Schema, unions: Unions) -> Any:
    """Strings have no quotes in XML, so only the schema can tell the number 7 from the text."""
    kinds = set(TYPES.values())
    with suppress(ValueError):
        kinds = {option["type"] for option in unions.alternatives(schema)}
    if "number" in kinds:
        kinds.add("integer")
    with suppress(ValueError):
        value = json.loads(_PYTHON_WORDS.get(text.strip(), text))
        if "string" not in kinds or TYPES[type(value)] in kinds - {"string"}:
            return value
    return text


def _gemma(text: str, functions: Functions) -> Found:
    """Like JSON, but keys are bare, and strings stand unescaped between two marks."""
    name, brace, rest = text.removeprefix("call:").partition("{")
    pieces = (brace + rest).split(GEMMA_QUOTE)
    pieces[1::2] = map(json.dumps, pieces[1::2])
    pieces[::2] = [re.sub(r"([^{}\[\],:]+)(:?)", _bare_word, piece) for piece in pieces[::2]]
    yield name, json.loads("".join(pieces))


def _bare_word(match: re.Match[str]) -> str:
    word = match[1].strip()
    return f"{json.dumps(word)}:" if word and match[2] else _PYTHON_WORDS.get(word, match[0])


_PARSERS: dict[str, Callable[[str, Functions], Found]] = {
    "json": _json,
    "json list": _json,
    "named json": _named_json,
    "harmony": _named_json,
    "xml": _xml,
    "gemma": _gemma,
}
