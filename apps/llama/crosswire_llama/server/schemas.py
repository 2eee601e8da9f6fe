"""Reads JSON schemas, where the grammar library cannot be given them as they are."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any, TypeAlias

Schema: TypeAlias = Mapping[str, Any]

TYPES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
"""The schema's name for each type of a decoded value."""
_UNIONS = ("$ref", "anyOf", "oneOf", "enum")
_IMPLIED_TYPES = {"properties": "object", "items": "array"}


class SchemaError(ValueError):
    """A schema is malformed, or asks for what cannot be enforced."""


def closed(schema: Schema) -> dict[str, Any]:
    """A schema whose objects have only the properties that they list, unless they say otherwise.

    JSON Schema allows any others by default, and a model then invents some. Whatever satisfies the
    result satisfies the original. A schema that intersects objects is left as it is, since each
    would forbid the properties of the others.
    """
    root = deepcopy(dict(schema))
    parts = [(part, part.keys()) for part in _parts(root)]
    for _, keys in parts:
        if keys & {"allOf", "oneOf"} or len(keys & {"properties", "$ref", "anyOf"}) > 1:
            return root
        if keys & {"$ref", "anyOf"} and keys & {"required", "minProperties"}:
            return root
    for part, keys in parts:
        listed, required = part.get("properties"), part.get("required", ())
        open_ended = keys & {"patternProperties", "minProperties", "const", "enum"}
        if listed and not open_ended and all(name in listed for name in required):
            part.setdefault("additionalProperties", False)
    return root


def _parts(schema: Any) -> Iterator[dict[str, Any]]:
    """A schema, and those within it."""
    if isinstance(schema, dict):
        yield schema
        inner = [schema.get("items"), schema.get("additionalProperties")]
        inner += [*schema.get("anyOf", ()), *schema.get("prefixItems", ())]
        for key in "properties", "$defs", "definitions":
            inner += schema.get(key, {}).values()
        for each in inner:
            yield from _parts(each)


class Unions:
    """Expands the unions and references within ``root``. They can multiply without end, so all
    calls together may take only so many ``steps``."""

    def __init__(self, root: Schema, steps: int) -> None:
        self.root, self.steps = root, steps

    def alternatives(self, schema: Any) -> list[Schema]:
        """The schemas that one is the union of. Each has one type, and perhaps a ``const``."""
        found, pending = list[Schema](), [schema]
        while pending:
            if (schema := pending.pop()) is False:
                continue
            if not isinstance(schema := {} if schema is True else schema, dict):
                raise SchemaError(f"{schema!r:.60} is not a schema")
            if key := next((key for key in _UNIONS if key in schema), None):
                options = self._options(key, schema[key])
                self._spend(len(options) * len(schema))
                rest = {name: value for name, value in schema.items() if name != key}
                pending += [rest | o if isinstance(o, dict) else o for o in reversed(options)]
            else:
                kinds = _types(schema)
                self._spend(len(kinds) * len(schema))
                found += [schema | {"type": kind} for kind in kinds]
        return found

    def _spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise SchemaError("it is too large, or is a union that contains itself")

    def _options(self, key: str, value: Any) -> list[Any]:
        if key != "$ref":
            return [{"const": each} for each in value] if key == "enum" else value
        start, *steps = value.split("/")
        target: Any = self.root
        for step in steps:
            name = step.replace("~1", "/").replace("~0", "~")
            target = target.get(name) if isinstance(target, dict) else None
        if start != "#" or target is None:
            raise SchemaError(f"the reference {value!r:.100} leads nowhere in the schema")
        return [target]


def _types(schema: Schema) -> list[str]:
    if "const" in schema:
        return [TYPES[type(schema["const"])]]
    implied = [kind for name, kind in _IMPLIED_TYPES.items() if name in schema]
    kinds = schema.get("type", implied or list(TYPES.values()))
    return [kinds] if isinstance(kinds, str) else kinds
