"""The question that a hook is asked, and its possible answers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from crosswire.plugin.device import Device
from crosswire.plugin.program import Program
from crosswire.plugin.spec import Shape, Spec

Handle: TypeAlias = Any
"""A backend's own object for one array or view. Only that backend's kernels look inside."""

Binder: TypeAlias = Callable[[Any, "Call"], Callable[..., Any]]
"""Given an array namespace and a call, gives the function of library arrays that computes it."""

OPS: dict[str, Op] = {}
"""Every op, by name."""


@dataclass(eq=False)
class Op:
    """An operation that a plugin can give a kernel for."""

    name: str
    family: str
    """The hook that is asked is ``crosswire_<family>``."""
    rule: Callable[..., Call]
    """``rule(op, device, *specs, **params)`` checks a call and types it. It accepts its own
    `Call.params` as ``params``."""
    library: str | Binder | None = None
    """Its dotted name in an array namespace, or a `Binder` where the calling convention differs."""
    portable: Callable[..., Any] | None = None
    """Its definition in terms of other ops."""
    exact: bool = False
    """It moves or compares values, so its inputs are never widened."""
    updates: bool = False
    """It writes into its first input, and has no outputs."""
    samples: Callable[[], Iterable[Any]] | None = None
    """Arguments for the conformance kit, for an op that the kit does not know."""
    resize: Callable[[Call, tuple[Spec, ...], Spec | None], Spec | None] | None = None
    """A quick ``rule`` for a call that differs from a typed one only in sizes. From the specs of
    its array inputs, and of its output if that is given, it gives the output's. For any call that
    is unusual or wrong it gives None."""
    writes: tuple[int, ...] = ()
    """The positions of the inputs that it writes into. With ``updates``, that is the first."""
    body: Any = None
    """For a user's kernel, its traced form."""

    def __post_init__(self) -> None:
        self.writes = (0,) if self.updates else self.writes
        # The first two hold code, and no name says what that does. No hook is asked for the third.
        if self.family in ("kernel", "loops", "factors"):
            return
        if self.name in OPS and OPS[self.name].family != "custom":
            raise ValueError(f"the op name {self.name!r} is taken by Crosswire: choose another")
        OPS[self.name] = self

    def __repr__(self) -> str:
        return self.name


@dataclass(eq=False, slots=True)
class Call:
    """One signature of an op: checked, typed, and the same for many calls.

    Outputs are never all empty. They are contiguous and apart from the inputs, except where there
    is a ``program`` without reductions: its output may have any strides, and may be the very same
    view as an input. That of a scan may leave gaps.
    """

    op: Op
    device: Device
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    params: Mapping[str, Any] = field(default_factory=dict)
    program: Program | None = None
    """What to compute at each element of ``shape``, for an op that can be said so. Row reductions
    run along ``params["axis"]``; an output that is the same all along it may have length 1 there.
    """
    shape: Shape = ()
    """What the inputs of ``program`` broadcast to."""
    operations: int = 0
    """Roughly how many arithmetic operations it takes."""
    constant: float | None = None
    """The value of every output element, where no kernel is needed (an empty sum)."""
    extended: bool = False
    """It goes beyond the contract of its family's hook, so a hook of its own is asked."""

    @property
    def hook(self) -> str:
        """The name of the hook that is asked, after ``crosswire_``."""
        return f"{self.op.family}_extended" if self.extended else self.op.family

    @property
    def nbytes(self) -> int:
        """The bytes read and written, at the least."""
        return sum([spec.nbytes for spec in (*self.inputs, *self.outputs)])

    def __repr__(self) -> str:
        params = (f"{key}={value}" for key, value in self.params.items() if key != "program")
        return f"{self.op}({', '.join((*map(repr, self.inputs), *params))}) on {self.device}"


@dataclass(eq=False, slots=True)
class Kernel:
    """Code for one `Call`.

    ``run(*inputs, *outputs, *scratch)`` gets a handle for each array and a NumPy scalar for each
    scalar spec. It writes every element of the outputs, and may return before the device is done.
    """

    run: Callable[..., object]
    name: str = "kernel"
    priority: int = 0
    """Among plugins the highest wins. Crosswire's own plugins answer with 0."""
    capturable: bool = False
    """``run`` only enqueues work on its arguments, so `Replayable.record` may take it."""
    scratch: tuple[Spec, ...] = ()
    """Contiguous workspace, which the caller allocates. It holds anything at first."""
    make: Callable[..., Handle] | None = None
    """A short cut for eager calls: ``make(*inputs)`` returns a new contiguous output, or a tuple
    of them."""
    library: bool = False
    """The work is done by the vendor's library, not by the plugin's own code."""
    resize: Callable[[tuple[Spec, ...], Spec], Kernel | None] | None = None
    """Saves asking the hook at each new shape. It gets the specs of the array inputs and of the
    output, for a call that differs from this one only in lengths and strides. It gives the kernel
    that the hook would, which is often this one, or None to have the hook asked."""
    reports: bool = False
    """It checks indices on the device, so each launch needs a report from the device's journal.
    Kernels of Crosswire's own ops that take indices get one without this."""
    source: Callable[..., str] | None = None
    """For a user's kernel: gives the generated code, from the scalars among the inputs."""


@dataclass(frozen=True)
class Unsupported:
    """A refusal, with the reason that ``explain`` shows."""

    reason: str


class Convert:
    """The answer "ask again with the inputs copied to these specs", each made by `Spec.dense`.

    An input whose spec is given unchanged is not copied. Results are rounded to the call's dtypes.
    """

    def __init__(self, *inputs: Spec, priority: int = 0) -> None:
        self.inputs = inputs
        self.priority = priority


Answer: TypeAlias = Kernel | Convert | Unsupported | None
