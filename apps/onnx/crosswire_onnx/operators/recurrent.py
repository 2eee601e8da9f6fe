"""RNN, GRU and LSTM. The inputs of all times are projected at once, and traced pieces run the loop.

Both directions advance together, along the first axis of the states and the weights.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import crosswire as cw
from crosswire_onnx.operators.indexing import reverse_sequence
from crosswire_onnx.operators.table import choice, operator
from crosswire_onnx.values import cast, widened

States = tuple[cw.Array, ...]

PIECES = 16, 4, 1
"""The times that one trace takes. A sequence of any length is made of these."""
KINDS_KEPT = 64

_LOOPS = "loops over time"
_ACTIVATIONS: dict[str, tuple[Callable[..., cw.Array], tuple[float, ...]]] = {
    "relu": (cw.nn.relu, ()),
    "tanh": (cw.tanh, ()),
    "sigmoid": (cw.nn.sigmoid, ()),
    "affine": (lambda a, b, x: a * x + b, (1, 0)),
    "leakyrelu": (lambda a, x: cw.where(x < 0, a * x, x), (0.01,)),
    "thresholdedrelu": (lambda a, x: cw.where(x > a, x, 0), (1,)),
    "scaledtanh": (lambda a, b, x: a * cw.tanh(b * x), (1, 1)),
    "hardsigmoid": (lambda a, b, x: cw.clip(a * x + b, 0, 1), (0.2, 0.5)),
    "elu": (lambda a, x: cw.where(x < 0, a * cw.expm1(x), x), (1,)),
    "softsign": (lambda x: x / (1 + cw.abs(x)), ()),
    "softplus": (lambda x: cw.logaddexp(x, 0), ()),
}
"""Each function, and the defaults of the alpha and beta that it takes before its input."""


class _Weights(NamedTuple):
    recurrence: cw.Array
    """(directions, gates × hidden, hidden)."""
    bias: cw.Array
    """The recurrence's, as (directions, 1, gates × hidden)."""
    peepholes: cw.Array | None


class _Kind(NamedTuple):
    """All that the trace of a cell depends on, besides shapes."""

    cell: Callable[["_Kind", _Weights, cw.Array, States], States]
    activations: tuple[tuple[str, tuple[float, ...]], ...]
    """Each one's name, and its alpha and beta."""
    clip: float | None
    variant: bool
    """``linear_before_reset`` or ``input_forget``."""

    def activated(self, which: int, x: cw.Array, clips: bool = True) -> cw.Array:
        name, numbers = self.activations[which]
        x = cw.clip(x, -self.clip, self.clip) if clips and self.clip is not None else x
        return _ACTIVATIONS[name][0](*numbers, x)


def _activations(
    names: Sequence[str], *given: Iterator[float]
) -> Iterator[tuple[str, tuple[float, ...]]]:
    for name in map(str.lower, names):
        _, defaults = choice(_ACTIVATIONS, name, "an activation")
        yield name, tuple(next(values, x) for values, x in zip(given, defaults, strict=False))


def _padded(operands: Sequence[Any], count: int) -> list[Any]:
    return [*operands, *[None] * (count - len(operands))]


def _gates(x: cw.Array, count: int) -> tuple[cw.Array, ...]:
    return cw.unstack(cw.reshape(x, (*x.shape[:-1], count, x.shape[-1] // count)), axis=-2)


@lru_cache(maxsize=KINDS_KEPT)
def _piece(kind: _Kind) -> Callable[..., tuple[cw.Array, States]]:
    def piece(
        weights: _Weights, inputs: cw.Array, states: States, goes_on: cw.Array | None
    ) -> tuple[cw.Array, States]:
        outputs = []
        for time in range(len(inputs)):
            new = kind.cell(kind, weights, inputs[time], states)
            if goes_on is None:
                outputs.append(new[0])
            else:
                outputs.append(cw.where(goes_on[time], new[0], 0))
                new = tuple(
                    cw.where(goes_on[time], *pair) for pair in zip(new, states, strict=True)
                )
            states = new
        return cw.stack(outputs), states

    return cw.jit(piece, static=True)


def _over_time(
    kind: _Kind, weights: _Weights, inputs: cw.Array, states: States, lengths: Any
) -> States:
    """The outputs and the last states. Past its length, a sequence keeps its states and gives 0."""
    outputs = cw.empty((len(inputs), *states[0].shape), dtype=inputs.dtype)
    goes_on = None if lengths is None else (cw.arange(len(inputs))[:, None] < lengths)[..., None]
    start, piece = 0, _piece(kind)
    for size in PIECES:
        while start + size <= len(inputs):
            times, start = slice(start, start + size), start + size
            alive = None if goes_on is None else goes_on[times]
            outputs[times], states = piece(weights, inputs[times], states, alive)
    if lengths is not None:
        states = tuple(cw.where(lengths[:, None] > 0, each, 0) for each in states)
    return outputs, *states


def _layer(
    usual: _Kind,
    operands: Sequence[Any],
    initial: Sequence[Any],
    peepholes: cw.Array | None = None,
    *,
    direction: str,
    hidden_size: int = 0,
    layout: int = 0,
    clip: float | None = None,
    activations: list[str] | None = None,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    output_sequence: int = 0,
) -> States:
    dtype, lengths = operands[0].dtype, operands[4]
    wide: list[Any] = [
        each if each is None else widened(each) for each in (*operands[:4], peepholes, *initial)
    ]
    x, weight, recurrence, bias, peepholes, *initial = wide
    ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    backwards = choice(ways, direction, "direction")
    count, each = len(backwards), len(usual.activations)
    if layout:
        x, *initial = (None if y is None else cw.moveaxis(y, 0, 1) for y in (x, *initial))
    named = _activations(activations or (), iter(activation_alpha), iter(activation_beta))
    functions = tuple(named) or usual.activations * count
    if len(functions) < each * count:
        raise ValueError(f"it needs {each * count} activations, not {len(functions)}")
    kinds = [
        usual._replace(activations=functions[i * each : (i + 1) * each], clip=clip)
        for i in range(count)
    ]
    zeros = cw.zeros((count, x.shape[1], recurrence.shape[2]), dtype=x.dtype)
    if bias is None:
        bias = cw.zeros((count, 2 * weight.shape[1]), dtype=x.dtype)
    input_bias, own_bias = _gates(bias[:, None], 2)

    def in_order(parts: Sequence[cw.Array]) -> cw.Array:
        """Joins the directions, each with its times in the order in which it takes them."""
        turn = partial(cw.flip, axis=0)
        if lengths is not None:
            turn = partial(reverse_sequence, lengths=lengths, batch_axis=1, time_axis=0)
        pairs = zip(parts, backwards, strict=True)
        return cw.stack(
            [turn(part) if is_backward else part for part, is_backward in pairs], axis=1
        )

    inputs = in_order([x @ weight[i].mT + input_bias[i] for i in range(count)])
    results = []
    for own in [slice(0, count)] if kinds[0] == kinds[-1] else [slice(0, 1), slice(1, 2)]:
        weights = _Weights(
            recurrence[own], own_bias[own], None if peepholes is None else peepholes[own, None]
        )
        states = tuple((zeros if y is None else y)[own] for y in initial)
        results.append(_over_time(kinds[own.start], weights, inputs[:, own], states, lengths))
    sequences, *finals = (cw.concat(parts, axis=-3) for parts in zip(*results, strict=True))
    sequences = in_order(cw.unstack(sequences, axis=1))
    if layout:
        sequences, *finals = (cw.moveaxis(y, -2, 0) for y in (sequences, *finals))
    return tuple(cast(y, dtype) for y in (sequences, *finals))


def _usual(cell: Any, names: str, variant: int = 0) -> _Kind:
    return _Kind(cell, tuple(_activations(names.split())), None, bool(variant))


def _rnn_cell(kind: _Kind, own: _Weights, x: cw.Array, states: States) -> States:
    return (kind.activated(0, x + states[0] @ own.recurrence.mT + own.bias),)


@operator("RNN", cut=_LOOPS)
def rnn(*operands: Any, **attributes: Any) -> States:
    *given, hidden = _padded(operands, 6)
    return _layer(_usual(_rnn_cell, "tanh"), given, [hidden], **attributes)


def _gru_cell(kind: _Kind, own: _Weights, x: cw.Array, states: States) -> States:
    (hidden,), recurrence = states, own.recurrence.mT
    cut = 2 * hidden.shape[-1]
    first = slice(None if kind.variant else cut)
    mixed = hidden @ recurrence[..., first] + own.bias[..., first]
    update, reset = _gates(kind.activated(0, x[..., :cut] + mixed[..., :cut]), 2)
    if kind.variant:
        recalled = reset * mixed[..., cut:]
    else:
        recalled = (reset * hidden) @ recurrence[..., cut:] + own.bias[..., cut:]
    return ((1 - update) * kind.activated(1, x[..., cut:] + recalled) + update * hidden,)


@operator("GRU", cut=_LOOPS)
def gru(*operands: Any, linear_before_reset: int = 0, **attributes: Any) -> States:
    *given, hidden = _padded(operands, 6)
    usual = _usual(_gru_cell, "sigmoid tanh", linear_before_reset)
    return _layer(usual, given, [hidden], **attributes)


def _lstm_cell(kind: _Kind, own: _Weights, x: cw.Array, states: States) -> States:
    hidden, memory = states
    # Each term is cut apart first, so that the sums fuse with the gates.
    terms = [_gates(y, 4) for y in (x, hidden @ own.recurrence.mT, own.bias)]
    gates = [given + recalled + bias for given, recalled, bias in zip(*terms, strict=True)]

    def gate(which: int, seen: cw.Array) -> cw.Array:
        if own.peepholes is None:
            return kind.activated(0, gates[which])
        return kind.activated(0, gates[which] + _gates(own.peepholes, 3)[which] * seen)

    admitted = gate(0, memory)
    remembered = 1 - admitted if kind.variant else gate(2, memory)
    memory = remembered * memory + admitted * kind.activated(1, gates[3])
    return gate(1, memory) * kind.activated(2, memory, clips=False), memory


@operator("LSTM", cut=_LOOPS)
def lstm(*operands: Any, input_forget: int, **attributes: Any) -> States:
    *given, hidden, memory, peepholes = _padded(operands, 8)
    usual = _usual(_lstm_cell, "sigmoid tanh tanh", input_forget)
    return _layer(usual, given, [hidden, memory], peepholes, **attributes)
