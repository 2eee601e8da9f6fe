"""Records kernels as a CUDA graph, which one call then enqueues."""

from collections.abc import Callable, Sequence
from functools import partial

import cupy

from crosswire.plugin import Kernel
from crosswire.plugin.abilities import Launch
from crosswire_cuda.device.card import thread


def record(launches: Sequence[Launch]) -> Callable[[], None]:
    # On a stream of its own, so that other threads go on working and none of that is recorded.
    usual, stream = thread.stream, cupy.cuda.Stream(non_blocking=True)
    stream.begin_capture()
    try:
        thread.stream = stream
        for kernel, args in launches:
            kernel.run(*args)
    finally:
        thread.stream = usual
        graph = stream.end_capture()
    # The graph refers to the kernels' code, and does not keep that loaded.
    return partial(_launch, graph, usual, [kernel for kernel, _ in launches])


def _launch(graph: cupy.cuda.Graph, stream: cupy.cuda.Stream, kept_alive: list[Kernel]) -> None:
    graph.launch(stream)
