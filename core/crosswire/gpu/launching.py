"""Binds a group-level kernel to its arguments, as a function that `Kernel.run` can be."""

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from crosswire.gpu import compiling
from crosswire.kernels.launches import Extent, Run, in_turn, three
from crosswire.lang.dialects import Dialect
from crosswire.lang.render import Source, layout
from crosswire.lang.signature import Constant, passed_as
from crosswire.lang.signature import Operand as Operand
from crosswire.plugin import Call, Device, DType, Kernel, Spec, dtypes, journal

REPORT = Operand(-1, dtypes.int64)
"""Where a kernel of `journal.TAKE_INDICES` leaves an index out of range, and the axis's length."""
ARRIVALS = Operand(-2, dtypes.uint32)
"""`ARRIVAL_COUNTERS` zeros, which a kernel must leave as zeros. Groups count themselves in there to
find the last of them, on a target that has ``fence``."""
ARRIVAL_COUNTERS = 1 << 16
GRIDS_KEPT = 16
"""For each kernel, as a loop over growing sizes launches the same groups many times."""

# Written out for each list of operands, as a loop over them would add a fifth to a launch.
_BINDER = """
def bind(launch, pack, device, {constants}):
    {fixed}
    def run(*handles):
        {pointers}
        return launch(({names}), {numbers})
    return run
"""


class Bound(NamedTuple):
    """A loaded kernel, and what passes its arguments."""

    device: Device
    enqueuer: Callable[[Extent], Callable[..., None]]
    """The backend's ``launcher`` for some groups."""
    bind: Callable[..., Run]
    pack: Callable[..., bytes]

    def launcher(self, groups: Extent, numbers: Sequence[Any]) -> Run:
        """``numbers`` are those of the arguments that are the same at each call."""
        return self.bind(self.enqueuer(groups), self.pack, self.device, *numbers)


def operands(call: Call, *scratch: Spec) -> list[Any]:
    """The inputs, the outputs and the scratch arrays of a call, in that order.

    The output of a product that has an epilogue is a `Finishing`, which applies that.
    """
    around, count = call.params.get("neighbours"), len(call.inputs)
    specs = (*call.inputs, *((*around.inputs, around.out) if around else call.outputs), *scratch)
    found: list[Any] = [Operand(k, spec.dtype, spec.scalar) for k, spec in enumerate(specs)]
    if around:
        end = count + len(around.inputs)
        if around.epilogue:
            from crosswire.gpu.epilogues import finishing  # It imports this package.

            found[end] = finishing(around, found[end], found[end - len(around.others) : end])
        del found[count:end]
    return found


def launch(
    device: Device,
    kernel: Callable[..., None],
    groups: Extent,
    group_size: int,
    /,
    *args: Any,
    index: DType = dtypes.int32,
    contract: bool = False,
    **constants: Any,
) -> Run:
    """What enqueues ``kernel(*args, **constants)``, given all the arguments of ``Kernel.run``.

    An `Operand` among ``args`` arrives as a `Pointer` or a `Value`. An ``int`` arrives as a value
    of the ``index`` dtype, and a NumPy scalar as one of its own. Tuples of these keep their type,
    and None stays None. The kernel is compiled for each set of ``constants``, which are hashable
    and told apart by their ``repr``. ``contract`` lets the compiler round ``a * b + c`` once.
    """
    found, numbers = prepare(device, kernel, group_size, args, index, contract, constants)
    return found.launcher(groups, numbers)


def prepare(
    device: Device,
    kernel: Callable[..., None],
    group_size: int,
    args: tuple[Any, ...],
    index: DType,
    contract: bool,
    constants: dict[str, Any],
) -> tuple[Bound, list[Any]]:
    """The first half of `launch`: the loaded kernel, and the numbers among ``args`` in order.

    A `Kernel.resize` keeps the first, and asks its `Bound.launcher` with other groups and numbers.
    """
    numbers: list[Any] = []
    forms = _form(args, numbers, index)[1:]
    found = _bound(device, kernel, forms, tuple(constants.items()), group_size, index, contract)
    return found, numbers


def source(
    device: Device,
    kernel: Callable[..., None],
    groups: Extent,
    group_size: int,
    /,
    *args: Any,
    index: DType = dtypes.int32,
    contract: bool = False,
    **constants: Any,
) -> Source:
    """The code that `launch` compiles for the same arguments."""
    forms, fixed = _form(args, [], index)[1:], tuple(constants.items())
    return compiling.source_of(device, kernel, forms, fixed, group_size, index, contract)


def embedded(
    device: Device,
    dialect: Dialect,
    function: Callable[..., None],
    group_size: int,
    /,
    *args: Any,
    **constants: Any,
) -> tuple[Source, Callable[..., Any]]:
    """The text of a function that a plugin's own kernel calls, and what gives its arguments.

    That takes the arguments of ``Kernel.run``, and gives the pointers and the bytes of the numbers.
    """
    numbers: list[Any] = []
    form, how = _form(args, numbers, dtypes.int32), (group_size, dtypes.int32, False, dialect)
    text = compiling.source_of(device, function, form[1:], tuple(constants.items()), *how)
    bind, pack = _binder(tuple(_leaves(form)), dialect.offsets)
    return text, bind(lambda *arguments: arguments, pack, device, *numbers)


def kernel(name: str, *launches: Run, scratch: tuple[Spec, ...] = ()) -> Kernel:
    """The kernel that makes these launches in turn."""
    return Kernel(in_turn(launches), name, capturable=True, scratch=scratch)


def _form(arg: Any, numbers: list[Any], index: DType) -> Any:
    """What `signature.traced` takes for an argument. Its numbers are added to the list."""
    kind = type(arg)
    if kind is int:
        numbers.append(arg)
        return index
    if kind is Operand or kind is Constant or arg is None:
        return arg
    if isinstance(arg, tuple | list):
        return kind, *[_form(item, numbers, index) for item in arg]
    if not isinstance(arg, np.generic | bool):
        raise TypeError(f"a launch takes operands, integers, NumPy scalars and tuples, not {arg!r}")
    numbers.append(arg)
    return dtypes.bool_ if isinstance(arg, bool) else arg.dtype


@lru_cache(maxsize=compiling.FUNCTIONS_KEPT)
def _bound(device: Device, kernel: Callable[..., None], forms: tuple[Any, ...], *how: Any) -> Bound:
    source = compiling.source_of(device, kernel, forms, *how)
    return bound(device, compiling.loaded(device, source), _leaves((tuple, *forms)))


def bound(device: Device, function: Any, parameters: Sequence[Operand | DType]) -> Bound:
    """A loaded kernel whose parameters are these operands and numbers."""
    backend: Any = device.runtime

    @lru_cache(maxsize=GRIDS_KEPT)
    def enqueuer(groups: Extent) -> Callable[..., None]:
        return backend.launcher(device, function, three(groups))

    return Bound(device, enqueuer, *_binder(tuple(parameters), backend.dialect(device).offsets))


def _leaves(form: Any) -> list[Any]:
    if type(form) is tuple:
        return [leaf for item in form[1:] for leaf in _leaves(item)]
    return [] if form is None or type(form) is Constant else [form]


@lru_cache(maxsize=1024)
def _binder(
    parameters: tuple[Operand | DType, ...], offsets: bool
) -> tuple[Callable[..., Run], Callable[..., bytes]]:
    special = {
        REPORT.number: "thread.report.handle",
        ARRIVALS.number: "device.runtime.arrivals(device)",
    }
    pointers, constants, values = list[str](), list[str](), list[str]()
    types, varies = list[DType](), offsets
    for each in parameters:
        if not isinstance(each, Operand):
            constants.append(value := f"number{len(constants)}")
        else:
            value = special.get(each.number, f"handles[{each.number}]")
            if not each.scalar:
                pointers.append(value)
                continue
            varies = True
        dtype = each.dtype if isinstance(each, Operand) else each
        types += passed_as(dtype)
        values += {"c": [f"{value}.real", f"{value}.imag"], "b": [f"int({value})"]}.get(
            dtype.kind, [value]
        )
    names = [f"pointer{k}" for k in range(len(pointers))]
    fields = [f"{name}.block.offset" for name in names] * offsets + values
    packed = f"pack({', '.join(fields) or 0})"
    text = _BINDER.format(
        constants=", ".join(constants),
        fixed="" if varies else f"numbers = {packed}",
        pointers="; ".join(
            f"{name} = {value}" for name, value in zip(names, pointers, strict=True)
        ),
        names="".join(f"{name}, " for name in names),
        numbers=packed if varies else "numbers",
    )
    scope: dict[str, Any] = {"thread": journal.thread, "__name__": __name__}
    exec(text, scope)
    return scope["bind"], struct.Struct(layout(types, len(pointers) * offsets)).pack
