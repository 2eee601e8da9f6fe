"""Moves the channels of images to their last axis, where a backend's convolutions want that.

Such a convolution stores its result in a *twin*, whose channels come last. Pooling and elementwise
work on a twin give twins too, so a network changes its layout only at its ends. Each twin is also
copied to the array that it stands for, and that copy is pruned unless something else reads it.
"""

import math
import operator
from collections import Counter
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from crosswire.ops.fused import FUSED
from crosswire.ops.windows import AVG_POOL, CONV, CONV_CHANNELS_LAST, MAX_POOL
from crosswire.plugin import Call, Device, Op, Shape, Spec
from crosswire.plugin.layout import broadcast_strides, round_up
from crosswire.runtime.dispatch import SIGNATURES_KEPT
from crosswire.schedule.graph import Buffer, Compute, Graph, Node, Operand, Ref, Scalar, assignment
from crosswire.schedule.passes import products
from crosswire.schedule.passes.cheaper import cheaper
from crosswire.schedule.passes.fuse import Fusability
from crosswire.schedule.passes.simplify import simplify

FEW_CHANNELS = 16
"""With fewer, as in a colour image, the taps of a window's last axis become more channels."""
CHANNEL_BYTES, GATHERED_BYTES = 16, 32
"""The channels of a convolution's inputs are padded with zeros to a multiple of the first, or of
the second if it has several taps. An H200 gathers those twice as fast then."""


def with_channels_last(graph: Graph, fusable: Fusability) -> Graph:
    if not any(type(node) is Compute and node.call.op is CONV for node in graph.nodes):
        return graph
    rewriter = _Rewriter(graph, fusable)
    nodes = [new for node in graph.nodes for new in rewriter.rewritten(node)]
    return graph if nodes == graph.nodes else simplify(replace(graph, nodes=nodes))


class _Rewriter:
    def __init__(self, graph: Graph, fusable: Fusability) -> None:
        self._fusable, self._twins = fusable, dict[Buffer, Ref]()
        self._writes = Counter([buffer for node in graph.nodes for buffer in node.writes])
        self._copies: list[Node] = []

    def rewritten(self, node: Node) -> list[Node]:
        if type(node) is not Compute or len(node.outputs) != 1 or node.call.constant is not None:
            return [node]
        self._copies, (out,) = [], node.outputs
        if node.call.op is CONV:
            new = self._convolution(node)
        elif not any(self._twin(x) for x in node.inputs):
            new = None
        else:
            new = self._pool(node) if node.call.op in (MAX_POOL, AVG_POOL) else self._mapped(node)
        if new is None:
            return [node]
        twin = new.outputs[0].seen_as(_last(out).spec.dense())
        if out == out.buffer.whole and not out.buffer.external and self._writes[out.buffer] == 1:
            self._twins[out.buffer] = twin
        nodes = [*self._copies, new, assignment(out, _first(twin))]
        for each in nodes:
            each.source, each.why = node.source, node.why
        return nodes

    def _twin(self, x: Operand) -> Ref | None:
        return self._twins.get(x.buffer) if type(x) is Ref and x == x.buffer.whole else None

    def _convolution(self, node: Compute) -> Compute | None:
        x, weight, *bias = node.inputs
        assert type(x) is Ref and type(weight) is Ref
        params = dict(node.call.params)
        if params["groups"] > 1 or not products.is_worthwhile(node.call):
            return None
        x, weight = self._twin(x) or _last(x), _last(weight)
        folded = _folded_axes(node.call)
        kept = x.spec.ndim - 2 - folded
        if folded:
            x = self._windows(x, node.call, kept)
            for name, plain in ("padding", (0, 0)), ("stride", 1), ("dilation", 1):
                params[name] = *params[name][:kept], *[plain] * folded
            shape, strides = (
                (*numbers[: 1 + kept], *[1] * folded, *numbers[1 + kept :])
                for numbers in (weight.spec.shape, weight.spec.strides)
            )
            weight = _view(weight, shape, strides)
        multiple = (
            GATHERED_BYTES if math.prod(weight.spec.shape[1 : 1 + kept]) > 1 else CHANNEL_BYTES
        )
        inputs = *[self._packed(each, 1 + folded, multiple) for each in (x, weight)], *bias
        new = products.alone(_computed(CONV_CHANNELS_LAST, inputs, node, params))
        return new if new and self._fusable.is_unclaimed(node.call) else None

    def _windows(self, x: Ref, conv: Call, kept: int) -> Ref:
        """A view with axes of outputs and then of taps, in place of all but ``kept`` lengths."""
        padding = (*[(0, 0)] * (1 + kept), *conv.params["padding"][kept:], (0, 0))
        if any(map(any, padding)):
            sides = zip(x.spec.shape, padding, strict=True)
            padded = self._zeros(x, tuple([n + sum(pair) for n, pair in sides]))
            steps = padded.spec.strides
            start = sum([before * step for (before, _), step in zip(padding, steps, strict=True)])
            inside = _view(padded, x.spec.shape, steps)._replace(offset=start)
            self._copies.append(assignment(inside, x))
            x = padded
        shape, steps = x.spec.shape, x.spec.strides
        outputs, taps = conv.outputs[0].shape[2 + kept :], conv.inputs[1].shape[2 + kept :]
        sliding = [
            step * factor
            for name in ("stride", "dilation")
            for step, factor in zip(steps[1 + kept : -1], conv.params[name][kept:], strict=True)
        ]
        shape = *shape[: 1 + kept], *outputs, *taps, shape[-1]
        return _view(x, shape, (*steps[: 1 + kept], *sliding, steps[-1]))

    def _packed(self, x: Ref, axes: int, multiple: int) -> Ref:
        """A contiguous array, whose padded last axis holds so many of the last axes of a view."""
        outer, inner = x.spec.shape[:-axes], x.spec.shape[-axes:]
        shape = *outer, round_up(math.prod(inner), multiple // x.spec.itemsize)
        is_padded = shape[-1] > math.prod(inner)
        if x.spec.contiguous and not is_padded:
            return _view(x, shape)
        copy = self._zeros(x, shape) if is_padded else _new(x, shape)
        strides = *copy.spec.strides[:-1], *x.spec.dense().strides[-axes:]
        self._copies.append(assignment(_view(copy, x.spec.shape, strides), x))
        return copy

    def _zeros(self, like: Ref, shape: Shape) -> Ref:
        array, dtype = _new(like, shape), like.spec.dtype
        zero = Scalar(Spec(like.spec.device, dtype, (), None, True), np.zeros((), dtype).tobytes())
        self._copies.append(assignment(array, zero))
        return array

    def _pool(self, node: Compute) -> Compute | None:
        """The twin has one channel to a pool, and one more axis, along which the window is 1."""
        twin, params = self._twin(node.inputs[0]), node.call.params
        if twin is None or len(node.inputs) > 1 or twin.spec.ndim > 4:
            return None
        params = {name: (*x, (0, 0) if name == "padding" else 1) for name, x in params.items()}
        images, *others = twin.spec.shape
        return _computed(node.call.op, (_view(twin, (images, 1, *others)),), node, params)

    def _mapped(self, node: Compute) -> Compute | None:
        (out,), program, given = node.outputs, node.call.program, node.inputs
        if not program or program.reduces or program.counts or not self._fusable[node.call]:
            return None
        shape = out.spec.shape
        if out != out.buffer.whole or not any(
            self._twin(x) and x.spec.shape == shape for x in given
        ):
            return None
        if len(given) == 2 and (simpler := cheaper(node)):
            program, given = simpler, given[:1]
        given = tuple([_first(twin) if (twin := self._twin(x)) else x for x in given])
        inputs = [_last(_broadcast(x, shape)).narrowed if type(x) is Ref else x for x in given]
        params = {"program": program, "shape": _last(out).spec.shape}
        return _computed(FUSED, tuple(inputs), node, params)


def _folded_axes(conv: Call) -> int:
    """How many of the last axes have their taps copied side by side, as more channels."""
    _, channels, *window = conv.inputs[1].shape
    if channels >= FEW_CHANNELS:
        return 0
    # Windows that do not overlap, such as a transformer's patches, take no more memory that way.
    return len(window) if all(map(operator.le, window, conv.params["stride"])) else 1


def _computed(op: Op, inputs: tuple[Operand, ...], old: Compute, params: dict[str, Any]) -> Compute:
    """A node that takes the place of another, and stores into a new buffer."""
    call = _call(op, old.device, tuple([x.spec for x in inputs]), tuple(params.items()))
    names = old.fused or (old.call.op.name,)
    return Compute(inputs, (Buffer(call.outputs[0]).whole,), old.source, call, old.pinned, names)


@lru_cache(maxsize=SIGNATURES_KEPT)
def _call(op: Op, device: Device, inputs: tuple[Spec, ...], params: tuple[Any, ...]) -> Call:
    return op.rule(op, device, *inputs, **dict(params))


def _new(like: Ref, shape: Shape) -> Ref:
    return Buffer(Spec(like.spec.device, like.spec.dtype, shape)).whole


def _view(x: Ref, shape: Shape, strides: Shape | None = None) -> Ref:
    return x.seen_as(Spec(x.spec.device, x.spec.dtype, shape, strides))


def _broadcast(x: Ref, shape: Shape) -> Ref:
    return _view(x, shape, broadcast_strides(x.spec, shape))


def _last(x: Ref) -> Ref:
    """The view whose last axis is the second of this one."""
    return _view(
        x, *[(first, *rest, moved) for first, moved, *rest in (x.spec.shape, x.spec.strides)]
    )


def _first(x: Ref) -> Ref:
    """The inverse of `_last`."""
    return _view(
        x, *[(first, moved, *rest) for first, *rest, moved in (x.spec.shape, x.spec.strides)]
    )
