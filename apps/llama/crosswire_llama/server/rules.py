"""Writes the grammar of a reply, in llguidance's dialect of Lark."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from crosswire_llama.dialects import GEMMA_QUOTE, HARMONY, CallFormat, Dialect
from crosswire_llama.server.bodies import Chat, Function
from crosswire_llama.server.schemas import Schema, SchemaError, Unions, closed

MOST_STEPS, MOST_CHARACTERS = 200_000, 8 << 20
"""The work on a request's schemas, and the length of its grammar."""
SPACE = r" |\n[ \t]{0,24}"
"""White space within JSON is bounded, or a small model could go on with it for ever."""
_PRELUDE = r"""
%llguidance {"no_forcing": true}
TEXT: /(?s:.*)/
GAP: /[ \n]{1,2}/
"""
_ANNOTATIONS = {"title", "description", "default", "examples", "deprecated", "$comment", "$schema"}
_WORDS: dict[str, list[Any]] = {"boolean": [True, False], "null": [None]}
"""Some templates print these values as Python does."""
_DEFINITIONS = {"$defs", "definitions"}
_ENFORCED = {
    "string": {"minLength", "maxLength"},
    "array": {"items", "minItems", "maxItems"},
    "object": {"properties", "required", "additionalProperties"},
}
"""The keywords of each type that are enforced where a value is not written as JSON."""


def needs_grammar(chat: Chat, dialect: Dialect) -> bool:
    """Calls that are neither required nor strict are left to the model, which is faster."""
    if chat.response_format.definition is not None or chat.tool_choice.mode == "required":
        return True
    if chat.tools and dialect.calls and not chat.functions:
        return True
    return any(function.strict for function in chat.functions)


def reply_grammar(chat: Chat, dialect: Dialect, last_mark: str | None) -> str:
    """``last_mark`` is the mark of reasoning with which the prompt ends, if there is one."""
    rules = _Rules(dialect)
    schema, format = chat.response_format.definition, dialect.calls
    answer = "TEXT" if schema is None else f"GAP? {rules.json(closed(schema))}"
    if format is HARMONY:
        header = rules.spell("{channel} 'final' (' ' {constrain} 'json')? {message}")
        answer = f"{header} {answer}"
    options = [] if chat.tool_choice.mode == "required" else [answer]
    if format and chat.functions:
        calls = rules.calls(format, chat.functions, chat.several_calls and format.parallel)
        if options == ["TEXT"] and format.unmarked:
            # Text that opened like a call would be read as one, and so escape the grammar.
            openings = " | ".join(map(_literal, format.unmarked))
            options = [rules.terminal(rf"TEXT & ~(/\s*/ ({openings}) TEXT)") + "?"]
        elif options == ["TEXT"]:
            options.append(f"TEXT {calls}")
        options.append(calls if format is HARMONY else f"GAP? {calls}")
    return rules.grammar(f"{rules.reasoning(last_mark)} ({' | '.join(options)})")


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _parameters(function: Function) -> dict[str, Any]:
    """The arguments are an object. A function that describes no parameters takes none."""
    schema = closed({**function.parameters, "type": "object"})
    if not any(value for key, value in schema.items() if key not in {"type", *_ANNOTATIONS}):
        schema.setdefault("additionalProperties", False)
    return schema


class _Rules:
    """Collects the rules of a grammar. Each method returns an expression that refers to them."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect, self._lines = dialect, list[str]()
        self._marks = {mark: f"<[{token}]>" for mark, token in dialect.tokens.items()}
        self._unions, self._length = Unions({}, MOST_STEPS), 0
        self._values: dict[int, str] = {}
        self._strict = True

    def grammar(self, start: str) -> str:
        return "\n".join([_PRELUDE, f"start: {start}", *self._lines])

    def rule(self, *options: str, name: str = "rule_{}") -> str:
        self._length += sum(map(len, options))
        if not options or self._length > MOST_CHARACTERS:
            raise SchemaError("it is too large" if options else "no value can satisfy it")
        name = name.format(len(self._lines))
        self._lines.append(f"{name}: {' | '.join(options)}")
        return name

    def terminal(self, expression: str) -> str:
        return self.rule(expression, name="TERMINAL_{}")

    def spell(self, pattern: str) -> str:
        """An expression in which a name in braces stands for the mark ``<|name|>``."""
        marks = {mark.strip("<|>"): token for mark, token in self._marks.items()}
        return pattern.replace("'", '"').format_map(marks)

    def json(self, schema: Schema, strict: bool = True, spaced: bool = True) -> str:
        space = {"whitespace_pattern": SPACE} if spaced else {"whitespace_flexible": False}
        options = {"x-guidance": {**space, "lenient": not strict}}
        return self.rule(f"%json {json.dumps({**schema, **options})}")

    def reasoning(self, last_mark: str | None) -> str:
        if self._dialect.calls is HARMONY:
            return self.spell("({channel} 'analysis' {message} TEXT {end} {start} 'assistant')?")
        if not (format := self._dialect.reasoning) or last_mark == format.close:
            return ""
        rest = f"TEXT {self._marks[format.close]}"
        return rest if last_mark else f"({self._marks[format.open]} {rest})?"

    def calls(self, format: CallFormat, functions: Sequence[Function], several: bool) -> str:
        bodies = []
        for function in functions:
            self._unions.root, self._strict, self._values = (
                _parameters(function),
                function.strict,
                {},
            )
            bodies.append(_BODIES[format.syntax](self, format, function.name))
        body, open = self.rule(*bodies), self._marks[format.open]
        if format is HARMONY:
            return body
        if format.syntax == "json list":
            more = f'("," GAP? {body})*' if several else ""
            return self.rule(f'{open} GAP? "[" {body} {more} "]"')
        if "{" in format.unmarked:
            return self.rule(f"{open}? {body}")
        gap = "" if format.syntax in ("gemma", "named json") else "GAP?"
        close = f"{gap} {self._marks[format.close]}" if format.close else ""
        call = self.rule(f"{open} {gap} {body} {close}")
        return self.rule(f"{call} ({gap} {call})*") if several else call

    def _json_call(self, format: CallFormat, name: str) -> str:
        # An id of its own makes the parameters the root of the references within them.
        fields = {
            "name": {"const": name},
            format.arguments_key: {**self._unions.root, "$id": "urn:p"},
        }
        schema = {"type": "object", "properties": fields, "required": list(fields)}
        return self.json(schema | {"additionalProperties": False}, self._strict)

    def _named_call(self, format: CallFormat, name: str) -> str:
        marks = self._marks
        id = f"({marks['[CALL_ID]']} /[A-Za-z0-9]{{9}}/)?" if "[CALL_ID]" in marks else ""
        return (
            f"{_literal(name)} {id} {marks['[ARGS]']} {self.json(self._unions.root, self._strict)}"
        )

    def _harmony_call(self, format: CallFormat, name: str) -> str:
        to = f"' to=functions.{name}'"
        header = f"({to} {{channel}} 'commentary' | {{channel}} 'commentary' {to})"
        header = self.spell(header + " (' ' {constrain}? 'json')? {message}")
        return f"{header} {self.json(self._unions.root, self._strict)}"

    def _xml_call(self, format: CallFormat, name: str) -> str:
        def parameter(key: str, schema: Any) -> str:
            opening = _literal(f"<parameter={key}>\n")
            return f"{opening} {self._xml_value(schema)}"

        def parameters(schema: Schema) -> str:
            listed, required = self._members(schema)
            members = [
                f"({parameter(k, v)}){'' if k in required else '?'}" for k, v in listed.items()
            ]
            if not listed and (other := schema.get("additionalProperties", True)):
                members.append(rf"(/<parameter=[^>\n]+>\n/ {self._xml_value(other)})*")
            return " ".join([_literal(f"<function={name}>\n"), *members, '"</function>"'])

        return self.rule(*map(parameters, self._unions.alternatives(self._unions.root)))

    def _xml_value(self, schema: Any) -> str:
        """A value and the tag that closes it. Strings are written as they are, the rest as JSON."""
        end, options = _literal("\n</parameter>\n"), self._unions.alternatives(schema)
        free = [o for o in options if o["type"] == "string" and "const" not in o]
        if free:
            # The lexer could not tell such text from JSON, so the text stands for both.
            others = [o for o in options if o["type"] not in ("string", "null")]
            if self._strict and any(o.keys() - _ANNOTATIONS - {"type"} for o in others):
                raise SchemaError("in this model's format, a union with a string cannot be strict")
            text = " | ".join(self._string(option, "</parameter>") for option in free)
            return self.terminal(f"({text}) {end}")
        texts = [_literal(o["const"]) for o in options if o["type"] == "string"]
        values = [self._as_json(option) for option in options if option["type"] != "string"]
        return f"{self.rule(*texts, *values)} {end}"

    def _gemma_call(self, format: CallFormat, name: str) -> str:
        return f"{_literal(f'call:{name}')} {self._gemma_value(self._unions.root)}"

    def _gemma_value(self, schema: Any) -> str:
        key = id(schema)
        if key not in self._values:
            # The rule is named before it is written, as a schema may contain itself.
            place = len(self._lines)
            name = self._values[key] = self.rule("")
            options = self.rule(*map(self._gemma_option, self._unions.alternatives(schema)))
            self._lines[place] = f"{name}: {options}"
        return self._values[key]

    def _gemma_option(self, schema: Schema) -> str:
        kind, quote = schema["type"], self._marks[GEMMA_QUOTE]
        if kind == "string":
            if "const" in schema:
                return f"{quote} {_literal(schema['const']) if schema['const'] else ''} {quote}"
            return f"{quote} {self._string(schema, GEMMA_QUOTE)} {quote}"
        if kind == "object":
            return self._gemma_object(schema)
        if kind != "array":
            return self._as_json(schema, spaced=False)
        self._require_enforced(schema)
        item = self._gemma_value(schema.get("items", True))
        least, most = int(schema.get("minItems", 0)), schema.get("maxItems")
        if most == 0:
            return '"[" "]"'
        bounds = f"{max(least - 1, 0)},{'' if most is None else int(most) - 1}"
        more = "" if most == 1 else f'("," {item}){{{bounds}}}'
        return f'"[" ({item} {more}){"" if least else "?"} "]"'

    def _gemma_object(self, schema: Schema) -> str:
        listed, required = self._members(schema)
        if not listed and (other := schema.get("additionalProperties", True)):
            member = f"/[A-Za-z_][A-Za-z0-9_-]*:/ {self._gemma_value(other)}"
            return f'"{{" ({member} ("," {member})*)? "}}"'
        # Two rules cover the keys from each one on: with a member before them, and without.
        after_some = after_none = '"}"'
        for key in sorted(listed, key=str.lower, reverse=True):  # The template sorts them so.
            member = f"{_literal(f'{key}:')} {self._gemma_value(listed[key])} {after_some}"
            skipped = ([], []) if key in required else ([after_some], [after_none])
            after_some = self.rule(f'"," {member}', *skipped[0])
            after_none = self.rule(member, *skipped[1])
        return f'"{{" {after_none}'

    def _members(self, schema: Schema) -> tuple[dict[str, Any], Sequence[str]]:
        self._require_enforced(schema)
        listed, required = schema.get("properties", {}), schema.get("required", ())
        other = schema.get("additionalProperties", True)
        return listed | {key: other for key in required if key not in listed}, required

    def _string(self, schema: Schema, closing: str) -> str:
        self._require_enforced(schema)
        least, most = int(schema.get("minLength", 0)), schema.get("maxLength")
        length = f"/(?s:.{{{least},{'' if most is None else int(most)}}})/"
        return self.terminal(f"{length} & ~(TEXT {_literal(closing)} TEXT)")

    def _as_json(self, schema: Schema, spaced: bool = True) -> str:
        if words := _WORDS.get(schema["type"]):
            # To forbid the spelling that a model has learned could make it pick the opposite.
            values = [schema["const"]] if "const" in schema else words
            return self.rule(*(_literal(write(v)) for v in values for write in (json.dumps, str)))
        definitions = {
            key: self._unions.root[key] for key in _DEFINITIONS & self._unions.root.keys()
        }
        return self.json({**schema, **definitions}, self._strict, spaced)

    def _require_enforced(self, schema: Schema) -> None:
        others = schema.keys() - _ENFORCED[schema["type"]] - _ANNOTATIONS - _DEFINITIONS - {"type"}
        if self._strict and others:
            raise SchemaError(f"{min(others)!r} cannot be enforced in this model's call format")


_BODIES: dict[str, Callable[[_Rules, CallFormat, str], str]] = {
    "json": _Rules._json_call,
    "json list": _Rules._json_call,
    "named json": _Rules._named_call,
    "harmony": _Rules._harmony_call,
    "xml": _Rules._xml_call,
    "gemma": _Rules._gemma_call,
}
