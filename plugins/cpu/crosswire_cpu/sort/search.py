"""``searchsorted`` of many values: one in each lane, so that no branch is mispredicted."""

from typing import Any

from crosswire.plugin import Answer, Call, Convert, DType
from crosswire.plugin.dtypes import int64
from crosswire_cpu.common.code import Variable
from crosswire_cpu.common.frame import Frame
from crosswire_cpu.common.values import Value, where
from crosswire_cpu.device.compile import compiled
from crosswire_cpu.device.launch import Argument, Stage, native_kernel, operands

TOGETHER = 32
"""Searches that a core runs side by side, so that each hides the others' loads."""
STEP_NS = 0.7


def kernel(call: Call) -> Answer:
    table, values = call.inputs
    if not values.contiguous:
        return Convert(table, values.dense())
    args: list[Argument] = [*operands(call), table.size, table.strides[0]]
    function = compiled(_write, table.dtype, call.params["side"] == "right")
    stage = Stage(function, args, values.size, STEP_NS * table.size.bit_length(), multiple=TOGETHER)
    return native_kernel("search", call, stage)


def _write(dtype: DType, right: bool, name: str) -> Any:
    frame = Frame(name, (dtype, dtype, int64))
    code, (table, values, out) = frame.code, frame.pointers
    length, stride = frame.word(), frame.word()

    def passes(wanted: Value, places: Value) -> Value:
        entries = (table + places * stride).gather()
        return ~_below(wanted, entries) if right else _below(entries, wanted)

    def search(first: Value, lanes: int, count: Value | None) -> None:
        mask = frame.mask(count, lanes)
        wanted = (values + first).load(lanes, mask)
        low, left = Variable(code.number(0).splat(lanes)), Variable(length)
        with code.repeat() as until:
            until(left.value <= 1)
            half = left.value >> 1
            middle = low.value + half
            low.value = where(passes(wanted, middle - 1), middle, low.value)
            left.value -= half
        (out + first).store(low.value + passes(wanted, low.value).to(int64), mask)

    frame.sweep(frame.start, frame.stop, TOGETHER, 1, search)
    code.leave()
    return frame.module


def _below(a: Value, b: Value) -> Value:
    """NaN is greatest."""
    return (a < b) | ((b != b) & (a == a))
