"""Sequences and optionals. A list is never changed, since others may hold it."""

from typing import Any

import numpy as np

import crosswire as cw
from crosswire_onnx.operators.shapes import pieces
from crosswire_onnx.operators.table import operator, single
from crosswire_onnx.values import Host, Tensor, Value, namespace, upload


def _position(given: Any, length: int, most: int) -> int:
    if not -length <= (position := single(given)) <= most:
        raise IndexError(f"position {position} is out of range for a sequence of {length}")
    return position + length if position < 0 else position


@operator("SequenceConstruct", "SequenceEmpty", runs="as given")
def construct(*tensors: Tensor, dtype: int = 1) -> list[Tensor]:
    return list(tensors)


@operator("SequenceLength", runs="anywhere", inspects="sequence")
def length_of(sequence: list[Tensor]) -> Host:
    return np.array(len(sequence), np.int64)


@operator("SequenceAt", runs="as given", reads="position")
def element_at(sequence: list[Tensor], position: Any) -> Tensor:
    return sequence[_position(position, len(sequence), len(sequence) - 1)]


@operator("SequenceInsert", runs="as given", reads="position")
def insert(sequence: list[Tensor], x: Tensor, position: Any = None) -> list[Tensor]:
    at = len(sequence) if position is None else _position(position, len(sequence), len(sequence))
    return [*sequence[:at], x, *sequence[at:]]


@operator("SequenceErase", runs="as given", reads="position")
def erase(sequence: list[Tensor], position: Any = -1) -> list[Tensor]:
    at = _position(position, len(sequence), len(sequence) - 1)
    return sequence[:at] + sequence[at + 1 :]


@operator("SplitToSequence", reads="split")
def split_to_sequence(x: cw.Array, split: Any = None, *, axis: int, keepdims: int) -> list[Tensor]:
    if split is None and not keepdims:
        return list(cw.unstack(x, axis=axis))
    if not isinstance(split, list):
        each, length = 1 if split is None else split, x.shape[axis]
        split = [min(each, length - start) for start in range(0, length, each)]
    return pieces(x, split, axis)


@operator("ConcatFromSequence", runs="as given")
def concat_sequence(sequence: list[Tensor], *, axis: int, new_axis: int) -> Tensor:
    tensors = upload(sequence)
    xp = namespace(*tensors)
    return (xp.stack if new_axis else xp.concat)(tensors, axis=axis)


@operator("Optional", runs="as given")
def optional(value: Value = None, *, type: Any = None) -> Value:
    return value


@operator("OptionalHasElement", runs="anywhere", inspects="value")
def has_element(value: Value = None) -> Host:
    return np.array(value is not None)


@operator("OptionalGetElement", runs="as given")
def get_element(value: Value) -> Value:
    if value is None:
        raise ValueError("the optional is empty")
    return value
