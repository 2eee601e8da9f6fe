"""Says how a call would run, without running it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from crosswire.errors import TraceError
from crosswire.plugin import Device, HostArray, Spec, dtypes
from crosswire.runtime.array import Abstract, Array
from crosswire.runtime.dispatch import Dispatcher
from crosswire.runtime.routing import Route
from crosswire.runtime.runners import Runner

_WORDS = {
    "convert": "inputs converted for {plugin}",
    "portable": "the portable definition",
    "constant": "no kernel is needed",
    "host": "on the host",
}


@dataclass
class Explanation:
    """The route of each op that a call is made of, in order. Print it."""

    routes: list[Route] = field(default_factory=list)
    complete: bool = True
    """False where the function went on to read values, so that its later ops are unknown."""

    def __repr__(self) -> str:
        lines = []
        for route in self.routes:
            how = _WORDS.get(route.kind, "{kind} {name}, from {plugin}")
            name = route.kernel.name if route.kernel else ""
            lines.append(
                f"{route.call}: {how.format(kind=route.kind, name=name, plugin=route.plugin)}"
            )
            lines += [f"  declined by {who}: {why}" for who, why in route.declined]
        if not self.complete:
            lines.append("what follows depends on the arrays' values")
        return "\n".join(lines) or "no kernel runs: the result is a view or a copy"


class Rehearsal(Dispatcher):
    """Follows calls on specs alone. Nothing is allocated, computed or written."""

    defers = True

    def empty(self, spec: Spec) -> Array:
        root = Abstract(spec.dense())
        return root if spec.contiguous else root._view(spec.shape, spec.strides)

    def from_host(self, host: HostArray, device: Device) -> Array:
        return self.empty(Spec(device, dtypes.as_dtype(host.dtype), host.shape))

    def to_host(self, x: Array) -> HostArray:
        raise TraceError(
            f"the values of a traced array ({x._spec}) are not known yet, so no branch or shape "
            "can depend on them: use where(), or leave out static=True"
        )

    def move(self, x: Array, device: Device) -> Array:
        return self.empty(Spec(device, x.dtype, x.shape))

    def raise_if(self, failed: Array, error: Callable[[], Exception]) -> None:
        """Without values, nothing can have failed."""

    def at_each_call(self, compute: Callable[[], int]) -> Any:
        return 0


class Explainer(Rehearsal):
    """Asks the plugins as an eager call would, and notes each route."""

    def __init__(self) -> None:
        super().__init__()
        self.explanation = Explanation()

    def constant(self, value: int, spec: Spec) -> Array:
        return self.empty(spec)

    def build(self, route: Route, in_place: bool) -> Runner:
        follow = route.kernel is None and route.kind != "host"
        composition = super().build(route, in_place) if follow else None

        def runner(*operands: Any) -> Any:
            self.explanation.routes.append(route)
            if composition is not None:
                return composition(*operands)
            outputs = tuple(self.empty(spec) for spec in route.call.outputs)
            return outputs[0] if len(outputs) == 1 else outputs

        return runner


def explain(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Explanation:
    """Which plugin and kernel would run ``function(*args, **kwargs)``; who declined, and why.

    >>> cw.explain(cw.negative, cw.ones(3, device="reference"))
    negative(float64[3]) on reference:0: library numpy.negative, from reference
    """
    with Explainer().installed() as explainer:
        try:
            function(*args, **kwargs)
        except TraceError:
            explainer.explanation.complete = False
    return explainer.explanation
