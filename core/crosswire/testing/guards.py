"""Dispatchers that watch what kernels do."""

from typing import Any

from crosswire.plugin import Spec
from crosswire.runtime import runners
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import Dispatcher
from crosswire.runtime.routing import Route
from crosswire.runtime.runners import Runner
from crosswire.testing.samples import Fenced


class Watching(Dispatcher):
    """Runs calls as eager code does, through `Kernel.make` where there is one, and notes routes."""

    def __init__(self) -> None:
        super().__init__()
        self.routes: list[Route] = []

    def build(self, route: Route, in_place: bool) -> Runner:
        self.routes.append(route)
        return super().build(route, in_place)


class Guarding(Dispatcher):
    """Calls `Kernel.run` on outputs and scratch that ``poison`` fills and surrounds."""

    def __init__(self) -> None:
        super().__init__()
        self.poison = 0
        self.fenced: list[Fenced] = []

    def empty(self, spec: Spec) -> Array:
        self.fenced.append(Fenced(spec, self.poison))
        return self.fenced[-1].array

    def build(self, route: Route, in_place: bool) -> Runner:
        call, kernel = route.call, route.kernel
        if kernel is None:
            return super().build(route, in_place)

        def runner(*operands: Any) -> Any:
            args = [runners.argument(s)(x) for s, x in zip(call.inputs, operands, strict=False)]
            outputs = operands[-1:] if in_place else tuple(map(self.empty, call.outputs))
            kernel.run(*args, *(x._handle for x in (*outputs, *map(self.empty, kernel.scratch))))
            return outputs[0] if len(outputs) == 1 else outputs

        return runner
