"""What a run does, and where."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import crosswire as cw


class PlannedStage(NamedTuple):
    device: cw.Device
    operators: tuple[str, ...]
    """The type of each node, after the rewrites."""
    cut: str
    """Why it runs outside a trace, if it does."""
    kernels: Any
    """The plan that `jit` has for it, or None."""

    def __repr__(self) -> str:
        counts = ", ".join(f"{n} {name}" for name, n in Counter(self.operators).most_common())
        if self.kernels is None:
            return f"{self.device}, outside a trace, as {self.cut}"
        table = repr(self.kernels).splitlines()[:-1] if self.kernels.entries else []
        return "\n".join([f"{self.device}: {counts}", *(f"  {line}" for line in table)])


@dataclass(frozen=True)
class Plan:
    """Print it, or read its ``stages``."""

    stages: list[PlannedStage]

    @property
    def entries(self) -> list[Any]:
        """The kernels of all traced stages, as `jit`'s plans describe them."""
        return [entry for stage in self.stages if stage.kernels for entry in stage.kernels.entries]

    def __repr__(self) -> str:
        return "\n".join(f"stage {i} on {stage!r}" for i, stage in enumerate(self.stages, 1))
