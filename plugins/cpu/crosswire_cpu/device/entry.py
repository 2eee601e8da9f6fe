"""The one built-in function through which Python runs kernels: it walks a `Plan`.

It reads its arguments' addresses itself, so that a call costs a tenth of one through ``ctypes``.
"""

import ctypes
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from crosswire.plugin.dtypes import bool_, int32, int64
from crosswire_cpu.common.code import Code, Variable, symbol
from crosswire_cpu.common.pointers import Pointer
from crosswire_cpu.common.values import Value, maximum, minimum, where
from crosswire_cpu.device import threads
from crosswire_cpu.device.compile import compiled, new_module
from crosswire_cpu.device.memory import PAYLOAD
from crosswire_cpu.device.threads import LINE, Job, Shared

PATIENCE_NS = 20_000_000
"""How much work is done between two looks for Ctrl-C."""

_METH_FASTCALL = 0x80
_NAME = b"kernel"


class Head(IntEnum):
    """The first words of a plan. Its stages follow."""

    OPERANDS = 0
    STAGES = 1
    MOST_WORDS = 2
    LONG = 3
    """Whether it releases the GIL and may use the pool."""
    END = 4


class Field(IntEnum):
    """The words of a stage, which start as a job's do. Pairs follow, one for each argument.

    An argument is a pair's second word plus the address of the operand that its first numbers.
    Operands count from 1, so that 0 stands for none.
    """

    CHUNK_NS = Job.WORKSPACE + 1
    ORDERED = CHUNK_NS + 1
    FAIL = ORDERED + 1
    """A Python function that raises the error for a status that is not 0."""
    PAIRS = FAIL + 1
    END = PAIRS + 1


def function(plan: bytes) -> Callable[..., None]:
    """What runs a plan on NumPy arrays and scalars. The plan is its ``__self__``."""
    return _new_function(_definition(), plan, None)


def _write(payload: int, name: str) -> Any:
    module = new_module()
    threads.write_work(module)
    code = Code(module, name, 3)
    own, given, count = code.args
    plan = Pointer.at(code.call("PyBytes_AsString", own), int64)
    with code.when(count != plan[Head.OPERANDS]):
        _raise(code, "refuse", count)
    addresses = _addresses(code, Pointer.at(given, int64), count, payload)
    long = plan[Head.LONG] != 0
    with code.when(long & (threads.pool(code)[Shared.THREADS] == 0)):
        result = code.call("PyObject_CallNoArgs", _object(code, "start"))
        with code.when(result == 0):
            code.leave()
        code.call("Py_DecRef", result, returns=None)
    team = where(long, threads.pool(code)[Shared.THREADS], 1)
    words, job = code.stack(plan[Head.MOST_WORDS] + 1) + 1, code.stack(Job.COUNTERS + team * LINE)
    job[Job.WORDS], words[threads.STATUS_WORD] = words.address, (job + Job.STATUS).address
    gil = _Gil(code, long)

    place = Variable(code.number(Head.END))
    with code.loop(0, plan[Head.STAGES]):
        stage = plan + place.value
        with code.loop(0, stage[Field.PAIRS]) as index:
            pair = stage + Field.END + 2 * index
            words[index] = addresses[pair[0]] + pair[1]
        _run_stage(code, stage, job, team, gil)
        place.value += Field.END + 2 * stage[Field.PAIRS]
    gil.take()
    code.call("Py_IncRef", _object(code, "none"), returns=None)
    code.leave(_object(code, "none"))
    return module


class _Gil:
    """The GIL, which a long plan gives up, and takes back now and then to run signal handlers."""

    def __init__(self, code: Code, long: Value) -> None:
        self._code, self._long = code, long
        self._thread = Variable(code.number(0))
        self.patience = Variable(code.number(PATIENCE_NS))
        self.release()

    def release(self) -> None:
        with self._code.when(self._long):
            self._thread.value = self._code.call("PyEval_SaveThread")

    def take(self) -> None:
        with self._code.when(self._long):
            self._code.call("PyEval_RestoreThread", self._thread.value, returns=None)

    def interrupted(self) -> Value:
        self.take()
        raised = self._code.call("PyErr_CheckSignals", returns=int32) != 0
        self.release()
        self.patience.value = self._code.number(PATIENCE_NS)
        return raised


def _run_stage(code: Code, stage: Pointer, job: Pointer, team: Value, gil: _Gil) -> None:
    for field in range(Field.CHUNK_NS):
        job[field] = stage[field]
    shares = where(stage[Field.ORDERED] != 0, 1, minimum(team, stage[Job.CHUNKS]))
    job[Job.SHARES], job[Job.STATUS] = shares, 0
    with code.loop(0, shares) as share:
        job[Job.COUNTERS + share * LINE] = 0
    offered, raised = (Variable(code.number(False, bool_)) for _ in range(2))
    outcome = Variable(code.number(0))
    with code.repeat() as until:
        with code.when((gil.patience.value <= 0) & (threads.read(job + Job.STATUS) == 0)):
            raised.value = gil.interrupted()
        until(raised.value)
        with code.when((shares > 1) & ~offered.value):
            offered.value = threads.offer(code, job)
        quota = maximum(gil.patience.value // stage[Field.CHUNK_NS], 1)
        outcome.value = code.call("work", job.address, 0, quota)
        until(outcome.value != 0)
        gil.patience.value = code.number(0)
    gil.patience.value -= stage[Job.CHUNKS] * stage[Field.CHUNK_NS]
    starved = outcome.value == threads.NO_MEMORY
    with code.when(raised.value | starved):
        threads.cancel(code, job)

    def look() -> None:
        with code.when(threads.read(job + Job.STATUS) == 0), code.when(gil.interrupted()):
            threads.cancel(code, job)

    with code.when(offered.value):
        threads.withdraw(code, look)
    with code.when(job[Job.STATUS] != 0):
        gil.take()
        with code.when(code.call("PyErr_Occurred") != 0):
            code.leave()
        with code.when(starved):
            code.leave(code.call("PyErr_NoMemory"))
        _raise(code, stage[Field.FAIL], job[Job.STATUS])


def _addresses(code: Code, given: Pointer, count: Value, offset: int) -> Pointer:
    addresses = code.stack(count + 1)
    addresses[0] = 0
    with code.loop(0, count) as index:
        payload = Pointer.at(given[index] + offset, int64)
        kind = payload[-1]

        def derives(base: str) -> Value:
            return code.call("PyType_IsSubtype", kind, _object(code, base), returns=int32) != 0

        with code.either(derives("array")) as (array, other):
            with array:
                addresses[index + 1] = payload[0]
            with other:
                with code.when(~derives("scalar")):
                    _raise(code, "refuse", count)
                addresses[index + 1] = payload.address
    return addresses


def _raise(code: Code, fail: Value | str, number: Value) -> None:
    """Leave with the error that a Python function raises for a number."""
    boxed = code.stack(1)
    boxed[0] = code.call("PyLong_FromLongLong", number)
    callee = _object(code, fail) if isinstance(fail, str) else fail
    result = code.call("PyObject_Vectorcall", callee, boxed.address, 1, 0)
    code.call("Py_DecRef", boxed[0], returns=None)
    code.leave(result)


def _object(code: Code, name: str) -> Value:
    return symbol(code.builder, f"crosswire_{name}").address


def _refuse(count: int) -> None:
    raise TypeError(f"these {count} operands are not the NumPy arrays and scalars of this kernel")


_OBJECTS = {
    "array": np.ndarray,
    "scalar": np.generic,
    "none": None,
    "refuse": _refuse,
    "start": threads.start,
}
_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_size_t, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


@cache
def _definition() -> int:
    """The address of a ``PyMethodDef``. It is never freed, as functions outlive this module."""
    for name, item in _OBJECTS.items():
        llvm.add_symbol(f"crosswire_{name}", id(item))
    name_address = threads.lasting(1)
    ctypes.memmove(name_address, _NAME, len(_NAME))
    address = threads.lasting(4)
    fields: Any = [name_address, compiled(_write, PAYLOAD), _METH_FASTCALL]
    (ctypes.c_int64 * 3).from_address(address)[:] = fields
    return address
