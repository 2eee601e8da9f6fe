"""RNN, GRU and LSTM. The inputs of all times are projected at once, and `jit` records the loop."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import crosswire as cw
from crosswire_onnx.operators.indexing import reverse_sequence
from crosswire_onnx.operators.table import choice, operator
from crosswire_onnx.values import cast, widened

Activation = Callable[[cw.Array], cw.Array]
States = tuple[cw.Array, ...]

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


class _Direction(NamedTuple):
    """What a cell needs for one direction."""

    recurrence: cw.Array
    """(hidden, gates × hidden)."""
    bias: cw.Array
    """The recurrence's."""
    activations: list[Activation]
    limit: Activation
    position: int


Cell = Callable[[_Direction, cw.Array, States], States]


def _activations(names: Sequence[str], *given: Iterator[float]) -> Iterator[Activation]:
    for name in names:
        function, defaults = choice(_ACTIVATIONS, name.lower(), "an activation")
        yield partial(
            function, *(next(values, x) for values, x in zip(given, defaults, strict=False))
        )


def _padded(operands: Sequence[Any], count: int) -> list[Any]:
    return [*operands, *[None] * (count - len(operands))]


def _gates(x: cw.Array, count: int) -> tuple[cw.Array, ...]:
    return cw.unstack(cw.reshape(x, (len(x), count, x.shape[1] // count)), axis=1)


@cw.jit
def _over_time(
    step: Callable[[cw.Array, States], States], inputs: cw.Array, states: States, lengths: Any
) -> tuple[cw.Array, States]:
    """Past its length, a sequence keeps its states and gives zeros."""
    outputs = cw.zeros((len(inputs), *states[0].shape), dtype=inputs.dtype)
    goes_on = None if lengths is None else (cw.arange(len(inputs))[:, None] < lengths)[..., None]
    for time in range(len(inputs)):
        new = step(inputs[time], states)
        if goes_on is None:
            outputs[time], states = new[0], new
        else:
            outputs[time] = cw.where(goes_on[time], new[0], 0)
            states = tuple(cw.where(goes_on[time], *pair) for pair in zip(new, states, strict=True))
    return outputs, states


def _layer(
    cell: Cell,
    usual: list[str],
    operands: Sequence[Any],
    initial: Sequence[Any],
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
        each if each is None else widened(each) for each in (*operands[:4], *initial)
    ]
    x, weight, recurrence, bias, *initial = wide
    ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    backwards = choice(ways, direction, "direction")
    if layout:
        x, *initial = (None if each is None else cw.moveaxis(each, 0, 1) for each in (x, *initial))
    names = activations or usual * len(backwards)
    functions = list(_activations(names, iter(activation_alpha), iter(activation_beta)))
    limit = (lambda x: x) if clip is None else partial(cw.clip, min=-clip, max=clip)
    zeros = cw.zeros((x.shape[1], recurrence.shape[2]), dtype=x.dtype)
    if bias is None:
        bias = cw.zeros((len(backwards), 2 * weight.shape[1]), dtype=x.dtype)

    def in_order(values: cw.Array, is_backward: bool) -> cw.Array:
        if is_backward and lengths is not None:
            return reverse_sequence(values, lengths, batch_axis=1, time_axis=0)
        return cw.flip(values, axis=0) if is_backward else values

    results = []
    for i, is_backward in enumerate(backwards):
        input_bias, own_bias = cw.unstack(cw.reshape(bias[i], (2, -1)))
        inputs = in_order(x @ weight[i].mT + input_bias, is_backward)
        own = functions[i * len(usual) : (i + 1) * len(usual)]
        step = partial(cell, _Direction(recurrence[i].mT, own_bias, own, limit, i))
        states = tuple(zeros if each is None else each[i] for each in initial)
        outputs, states = _over_time(step, inputs, states, lengths)
        if lengths is not None:
            states = tuple(cw.where(lengths[:, None] > 0, each, 0) for each in states)
        results.append((in_order(outputs, is_backward), *states))
    sequences, *finals = zip(*results, strict=True)
    joined = cw.stack(sequences, axis=1)
    joined = cw.moveaxis(joined, 2, 0) if layout else joined
    return tuple(cast(y, dtype) for y in (joined, *(cw.stack(f, axis=layout) for f in finals)))


@operator("RNN", cut=_LOOPS)
def rnn(*operands: Any, **attributes: Any) -> States:
    def cell(own: _Direction, x: cw.Array, states: States) -> States:
        return (own.activations[0](own.limit(x + states[0] @ own.recurrence + own.bias)),)

    *given, hidden = _padded(operands, 6)
    return _layer(cell, ["Tanh"], given, [hidden], **attributes)


@operator("GRU", cut=_LOOPS)
def gru(*operands: Any, linear_before_reset: int = 0, **attributes: Any) -> States:
    def cell(own: _Direction, x: cw.Array, states: States) -> States:
        (hidden,), (f, g) = states, own.activations
        cut = 2 * hidden.shape[1]
        first = slice(None if linear_before_reset else cut)
        mixed = hidden @ own.recurrence[:, first] + own.bias[first]
        update, reset = _gates(f(own.limit(x[:, :cut] + mixed[:, :cut])), 2)
        if linear_before_reset:
            recalled = reset * mixed[:, cut:]
        else:
            recalled = (reset * hidden) @ own.recurrence[:, cut:] + own.bias[cut:]
        return ((1 - update) * g(own.limit(x[:, cut:] + recalled)) + update * hidden,)

    *given, hidden = _padded(operands, 6)
    return _layer(cell, ["Sigmoid", "Tanh"], given, [hidden], **attributes)


@operator("LSTM", cut=_LOOPS)
def lstm(*operands: Any, input_forget: int, **attributes: Any) -> States:
    *given, hidden, memory, peepholes = _padded(operands, 8)

    def cell(own: _Direction, x: cw.Array, states: States) -> States:
        (hidden, memory), (f, g, h) = states, own.activations
        gates = _gates(x + hidden @ own.recurrence + own.bias, 4)

        def gate(which: int, seen: cw.Array) -> cw.Array:
            if peepholes is None:
                return f(own.limit(gates[which]))
            return f(
                own.limit(gates[which] + cw.reshape(peepholes[own.position], (3, -1))[which] * seen)
            )

        admitted = gate(0, memory)
        remembered = 1 - admitted if input_forget else gate(2, memory)
        memory = remembered * memory + admitted * g(own.limit(gates[3]))
        return gate(1, memory) * h(memory), memory

    return _layer(cell, ["Sigmoid", "Tanh", "Tanh"], given, [hidden, memory], **attributes)
