"""A model's settings, under the names that the transformers library gives them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from crosswire_llama.checkpoint import ModelError


@dataclass(frozen=True)
class Settings:
    """Each value is checked as it is read. ``names`` has what a file of another kind calls them."""

    values: Mapping[str, Any]
    names: Mapping[str, str] = field(default_factory=dict)

    def __or__(self, changes: Mapping[str, Any]) -> "Settings":
        return Settings({**self.values, **changes}, self.names)

    def size(self, name: str, if_null: int | None = None) -> int:
        """A positive integer."""
        return self._positive(name, if_null, (int,), "integer")

    def number(self, name: str, if_null: float | None = None) -> float:
        """A finite number above 0."""
        return self._positive(name, if_null, (int, float), "number")

    def count(self, name: str) -> int:
        """A positive integer, or 0, which null means too."""
        return 0 if self.values.get(name) in (None, 0) else self.size(name)

    def amount(self, name: str) -> float:
        """A finite number above 0, or 0, which null means too."""
        return 0 if self.values.get(name) in (None, 0) else self.number(name)

    def of_kind(self, name: str, kind: type) -> Any:
        """Empty or false where it is absent or null."""
        value = self.values.get(name)
        if not isinstance(value, kind | None):
            raise self.refusal(name, f"a {kind.__name__}")
        return value or kind()

    def flag(self, name: str) -> bool:
        return self.of_kind(name, bool)

    def refusal(self, name: str, wanted: str) -> ModelError:
        stored = self.names.get(name, name)
        if name in self.names and name not in self.values:
            return ModelError(f"the model lacks the field {stored!r}")
        value = self.values.get(name)
        return ModelError(f"the model's {stored} must be {wanted}, not {value!r:.60}")

    def _positive(self, name: str, if_null: Any, kinds: tuple[type, ...], noun: str) -> Any:
        value = if_null if self.values.get(name) is None else self.values[name]
        if type(value) not in kinds or not 0 < value < math.inf:
            raise self.refusal(name, f"a positive {noun}")
        return value
