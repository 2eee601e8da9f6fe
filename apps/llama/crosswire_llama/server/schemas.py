"""Reads the JSON schema of a function's parameters, for formats whose arguments are not JSON."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

Schema: TypeAlias = Mapping[str, Any]

DEEPEST_REFERENCE = 16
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
_IMPLIED_TYPES = {"properties": "object", "items": "array"}


class SchemaError(ValueError):
    """A schema is malformed, or asks for what cannot be enforced."""


def alternatives(schema: Any, root: Schema, depth: int = 0) -> Iterator[Schema]:
    """The schemas that one is the union of. Each has a single type, and perhaps a ``const``."""
    if schema is False:
        return
    schema = {} if schema is True else schema
    if not isinstance(schema, dict) or depth > DEEPEST_REFERENCE:
        raise SchemaError(f"{schema!r:.60} is no schema, or refers to itself")
    key = next((key for key in ("$ref", "anyOf", "oneOf", "enum") if key in schema), None)
    rest = {name: value for name, value in schema.items() if name != key}
    if key == "$ref":
        options = [_resolve(schema[key], root)]
    elif key:
        options = [{"const": value} for value in schema[key]] if key == "enum" else schema[key]
    elif "const" in schema:
        yield {**schema, "type": TYPES[type(schema["const"])]}
        return
    else:
        implied = [kind for name, kind in _IMPLIED_TYPES.items() if name in schema]
        kinds = schema.get("type", implied or list(TYPES.values()))
        yield from ({**schema, "type": k} for k in ([kinds] if isinstance(kinds, str) else kinds))
        return
    for option in options:
        yield from alternatives(
            rest | option if isinstance(option, dict) else option, root, depth + 1
        )


def _resolve(reference: str, root: Schema) -> Any:
    start, *steps = reference.split("/")
    target: Any = root
    for step in steps:
        name = step.replace("~1", "/").replace("~0", "~")
        target = target.get(name) if isinstance(target, dict) else None
    if start != "#" or target is None:
        raise SchemaError(f"the reference {reference!r:.100} leads nowhere in the schema")
    return target
