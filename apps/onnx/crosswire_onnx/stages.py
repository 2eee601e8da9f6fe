"""A run of nodes on one device, which `jit` traces for the signatures that keep coming up.

A signature is the dtype and shape of each tensor on a device, and the value of each one that the
host knows. A trace holds no shape arithmetic, and replaying it runs none of this package's Python.
"""

import itertools
import threading
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

import numpy as np

import crosswire as cw
from crosswire_onnx.chains import Chain
from crosswire_onnx.plans import PlannedStage
from crosswire_onnx.steps import Env, Step
from crosswire_onnx.values import Narrow, Value, is_foldable, upload

FIRST_TRACES = 8
IN_A_ROW = 3
"""A stage traces so many signatures as soon as each comes so often in a row. The lengths of texts
often come twice in a row by chance."""
TRACE_COST = 64
COUNTED_CALLS = 1024
"""Any other is traced if it has `TRACE_COST` of so many calls. A trace of MiniLM takes about as
long as it would have saved by then, and lengths that are spread widely never stall for one."""
TRACES_KEPT = 32


class Stage:
    """Takes ``inputs`` from the values at hand, and adds ``outputs`` to them.

    ``known`` inputs stay on the host. ``cut`` says why the stage cannot be traced, if it cannot.
    """

    def __init__(
        self,
        steps: Sequence[tuple[Step | Chain, list[str]]],
        inputs: Sequence[str],
        outputs: Sequence[str],
        known: Collection[str],
        device: cw.Device,
        cut: str,
    ) -> None:
        self.device, self.cut, self._steps = device, cut, steps
        self._inputs, self._outputs = inputs, outputs
        self._known = [name in known for name in inputs]
        self._traces: dict[Hashable, Any] = {}
        self._seen: Counter[Hashable] = Counter()
        self._calls = itertools.count()
        self._last: Hashable = None
        self._made, self._lock = 0, threading.Lock()
        self.traces_first_call = False

    def __call__(
        self, env: Env, report: Callable[[PlannedStage], None] | None, repeats: int
    ) -> None:
        """``report`` is told what the stage does with these values.

        The program's inputs have had their shapes ``repeats`` times in a row, or 0 for no trace.
        """
        with cw.use(self.device):
            values = [
                env[name] if known and is_foldable(env[name]) else upload(env[name], self.device)
                for name, known in zip(self._inputs, self._known, strict=True)
            ]
            results = self._replayed(values, report, repeats) if repeats and not self.cut else None
            if results is None:
                with cw.varying_lengths():
                    results = self._run(values)
                if report:
                    report(self._planned(None))
        env.update(zip(self._outputs, results, strict=True))

    def _planned(self, kernels: Any) -> PlannedStage:
        groups = (each.steps if isinstance(each, Chain) else [each] for each, _ in self._steps)
        operators = tuple(step.node.op_type for group in groups for step in group)
        return PlannedStage(self.device, operators, self.cut, kernels)

    def _run(self, values: Sequence[Value]) -> tuple[Value, ...]:
        env = dict(zip(self._inputs, values, strict=True))
        with np.errstate(all="ignore"):
            for step, finished in self._steps:
                step(env)
                for name in finished:
                    del env[name]
        return tuple([env[name] for name in self._outputs])

    def _replayed(self, values: list[Value], report: Any, repeats: int) -> tuple[Value, ...] | None:
        signature = tuple(map(_signature, values))
        trace = self._traces.get(signature) or self._trace(signature, values, bool(report), repeats)
        if trace is None:
            return None
        arguments = [value for value in values if not _is_fixed(value)]
        try:
            if report:
                report(self._planned(trace.plan(*arguments)))
            return trace(*arguments)
        except cw.TraceError as error:
            self.cut = " ".join(["a value is read", *getattr(error, "__notes__", ())])
            return None

    def _trace(self, signature: Hashable, values: list[Value], forced: bool, repeats: int) -> Any:
        """A jitted function for this signature alone, if it has earned one."""
        with self._lock:
            if next(self._calls) % COUNTED_CALLS == 0:
                self._seen.clear()
            self._seen[signature] += 1
            is_repeated, self._last = signature == self._last and repeats >= IN_A_ROW, signature
            is_early = (is_repeated or self.traces_first_call) and self._made < FIRST_TRACES
            if not (forced or is_early or self._seen[signature] >= TRACE_COST):
                return None
            del self._seen[signature]
            self._made, self.traces_first_call = self._made + 1, False
            # Copies, since a feed's owner may write to it later.
            fixed = {i: _copied(value) for i, value in enumerate(values) if _is_fixed(value)}

            def stage(*arguments: Value) -> tuple[Value, ...]:
                given = iter(arguments)
                count = len(self._inputs)
                return self._run([fixed[i] if i in fixed else next(given) for i in range(count)])

            if len(self._traces) >= TRACES_KEPT:
                del self._traces[next(iter(self._traces))]
            self._traces[signature] = trace = cw.jit(stage, static=True)
            return trace


def _is_fixed(value: Value) -> bool:
    """Whether a value is on the host. A sequence is so as a whole, if it holds strings."""
    return type(value) is np.ndarray or (type(value) is list and any(map(_is_fixed, value)))


def _copied(value: Value) -> Value:
    return [*map(_copied, value)] if type(value) is list else value.copy()


def _signature(value: Value) -> Hashable:
    if isinstance(value, cw.Array | Narrow):
        return value.dtype, value.shape
    if isinstance(value, np.ndarray):
        contents = tuple(value.flat) if value.dtype.kind == "O" else value.tobytes()
        return value.dtype, value.shape, contents
    return None if value is None else tuple(map(_signature, value))
