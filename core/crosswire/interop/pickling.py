"""The format of pickles: each object is one call of `unpickle`, with a version, a kind and fields.

Fields are NumPy arrays, Python's own types, and other such calls. No module or class of ours is
named, so any of them can move. A change to a kind's fields raises `FORMAT`, and keeps a loader for
the fields of before.
"""

import copy
import copyreg
import dataclasses
import sys
from collections.abc import Callable, Sequence
from operator import attrgetter
from pickle import UnpicklingError
from typing import Any

from crosswire import quant
from crosswire.errors import DeviceNotFoundError
from crosswire.functions import datatypes, decompositions, eigh, sets, sorting
from crosswire.functions.host import asarray, to_numpy
from crosswire.plugin import Device, DeviceInfo, HostArray, Shape
from crosswire.plugin.device import Memory
from crosswire.quant import QuantizedArray
from crosswire.random import Generator
from crosswire.runtime import relocation, selection
from crosswire.runtime.array import Array
from crosswire.runtime.selection import DeviceLike
from crosswire.sparse import csr_array

FORMAT = 2
"""Format 1 had no number, and named private functions: see `crosswire.former_names`."""

RECORDS: dict[str, type] = {
    "DeviceInfo": DeviceInfo,
    "EigResult": decompositions.EigResult,
    "EighResult": eigh.EighResult,
    "FloatInfo": datatypes.FloatInfo,
    "IntegerInfo": datatypes.IntegerInfo,
    "Memory": Memory,
    "QRResult": decompositions.QRResult,
    "SVDResult": decompositions.SVDResult,
    "SlogdetResult": decompositions.SlogdetResult,
    "TopKResult": sorting.TopKResult,
    "UniqueAllResult": sets.UniqueAllResult,
    "UniqueCountsResult": sets.UniqueCountsResult,
    "UniqueInverseResult": sets.UniqueInverseResult,
}
"""The named tuples and dataclasses that public functions return, by their names in a pickle."""

Reduced = tuple[Callable[..., Any], tuple[Any, ...]]


def unpickle(version: int, /, *contents: Any) -> Any:
    """The one function of Crosswire that a pickle names. Only `pickle` needs to call it.

    >>> import pickle
    >>> b"unpickle" in pickle.dumps(cw.ones(2))
    True
    """
    if version > FORMAT:
        raise UnpicklingError(
            f"this pickle is in format {version}, but Crosswire {public('__version__')} reads "
            f"formats up to {FORMAT}: upgrade Crosswire to load it"
        )
    kind, *fields = contents
    if kind not in _LOADERS:
        raise UnpicklingError(
            f"this pickle holds an object of the kind {kind!r}, which Crosswire "
            f"{public('__version__')} does not know: upgrade Crosswire to load it"
        )
    return _LOADERS[kind](*fields)


unpickle.__module__ = "crosswire"


def reduced(kind: str, *fields: Any) -> Reduced:
    """What ``__reduce__`` returns for an object of one of the kinds in `_LOADERS`."""
    return unpickle, (FORMAT, kind, *fields)


def public(path: str) -> Any:
    """An object by its public name, such as ``linalg.eigh``, whichever layer it is in."""
    return attrgetter(path)(sys.modules["crosswire"])


def _place(name: str | None, what: str) -> Device:
    try:
        return relocation.target() or selection.device(name)
    except DeviceNotFoundError as error:
        raise DeviceNotFoundError(
            f"this pickle holds {what} {name}, but there is {error}. To load it on another device, "
            "unpickle it inside `with crosswire.load_on(device):`"
        ) from None


def _of_array(x: Array) -> Reduced:
    return reduced("array", to_numpy(x), relocation.stored_name(x.device))


def restore(values: HostArray, device: str | None) -> Array:
    """An array from its fields, which are those of format 1 too."""
    return asarray(values, device=_place(device, "an array of"))


def _of_csr(matrix: csr_array) -> Reduced:
    return reduced("csr", matrix._to_host(), matrix.shape, relocation.stored_name(matrix.device))


def _csr(parts: tuple[HostArray, ...], shape: Shape, device: str | None) -> csr_array:
    return csr_array(parts, shape, device=_place(device, "a sparse matrix of"))


def _of_quantized(weights: QuantizedArray) -> Reduced:
    return reduced("quantized", weights._data, weights.format, weights.shape)


def _of_generator(rng: Generator) -> Reduced:
    return reduced("generator", int(rng._state), relocation.stored_name(rng._device))


def _generator(state: int, device: str | None) -> Generator:
    return Generator(state, None if device is None else _place(device, "a generator of"))


def _of_record(record: Any) -> Reduced:
    name = next(name for name, kind in RECORDS.items() if kind is type(record))
    fields = getattr(record, "_fields", None) or [f.name for f in dataclasses.fields(record)]
    return reduced("record", name, {field: getattr(record, field) for field in fields})


def of_jitted(
    function: Callable[..., Any], devices: Sequence[DeviceLike] | None, **options: Any
) -> Reduced:
    """For ``jit(function, devices=devices, **options)``."""
    names = None if devices is None else [str(device) for device in devices]
    return reduced("jitted", _public_name(function) or function, names, options)


def _public_name(function: Callable[..., Any]) -> str | None:
    name = getattr(function, "__name__", "")
    for module in "fft", "linalg", "nn", "quant", "random":
        if getattr(public(module), name, None) is function and name in public(module).__all__:
            return f"{module}.{name}"
    return name if name in public("__all__") and public(name) is function else None


def _jitted(function: Any, devices: list[DeviceLike] | None, options: dict[str, Any]) -> Any:
    if devices and (target := relocation.target()):
        devices = [target]
    function = public(function) if isinstance(function, str) else function
    return public("jit")(function, devices=devices, **options)


_LOADERS: dict[str, Callable[..., Any]] = {
    "array": restore,
    "csr": _csr,
    "device": lambda name: _place(name, "the device"),
    "generator": _generator,
    "jitted": _jitted,
    "quantized": quant.from_stored,
    "record": lambda name, fields: RECORDS[name](**fields),
    "sharded": lambda parts, axis: public("ShardedArray")(parts, axis),
}


def _itself(immutable: Any, memo: object = None) -> Any:
    return immutable


def _twin(rng: Generator, memo: object = None) -> Generator:
    return Generator(copy.copy(rng._state), rng._device)


def bind() -> None:
    """Teach `pickle` and `copy` about each kind."""
    # Without methods of its own, `copy` would use the pickle, whose device `load_on` replaces.
    for kind, reduce, duplicate in (
        (Device, lambda device: reduced("device", str(device)), _itself),
        (csr_array, _of_csr, _itself),
        (QuantizedArray, _of_quantized, _itself),
        (Generator, _of_generator, _twin),
    ):
        for name, method in (
            ("__reduce__", reduce),
            ("__copy__", duplicate),
            ("__deepcopy__", duplicate),
        ):
            setattr(kind, name, method)
    Array.__reduce__ = _of_array  # type: ignore[method-assign, assignment]
    for record in RECORDS.values():
        copyreg.pickle(record, _of_record)
