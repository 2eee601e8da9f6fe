"""Reads the JSON schema of a function's parameters, for formats whose arguments are not JSON."""

from collections.abc import Mapping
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
