"""The four products of a layer of an 8B model, with their norms, gate and residuals.

``python benchmarks/quant_layer.py [--device D] [--format F] [TOKENS...]``. On ``cuda``, PyTorch's
bare products of bfloat16 weights are timed in turn with them, in a CUDA graph.
"""

import argparse
from functools import cache
from importlib.util import find_spec

import numpy as np

import crosswire as cw
from crosswire.bench.timing import Loop, in_turn

WIDTH, HEADS, HIDDEN = 4096, 6144, 14336
SHAPES = (HEADS, WIDTH), (WIDTH, WIDTH), (2 * HIDDEN, WIDTH), (WIDTH, HIDDEN)
LAYERS = 32
"""Each has weights of its own, so that no cache holds them."""
TOKENS = 1, 8, 16, 32, 64, 128, 256


@cw.jit(static=True)
def forward(x, attended, norm, layers):
    """``attended`` stands for the result of attention."""
    heads = []
    for query, output, up, down in layers:
        heads.append(cw.quant.linear(cw.nn.rms_norm(x, norm), query))
        x = x + cw.quant.linear(attended, output)
        both = cw.quant.linear(cw.nn.rms_norm(x, norm), up)
        x = x + cw.quant.linear(cw.nn.silu(both[:, :HIDDEN]) * both[:, HIDDEN:], down)
    return x, heads


@cache
def weights(format: str, device: cw.Device) -> list[list[cw.quant.QuantizedArray]]:
    blocks = [cw.quant.random_blocks(format, shape) for shape in SHAPES]
    first = [cw.quant.from_gguf(b, format, s, device) for b, s in zip(blocks, SHAPES, strict=True)]
    return [[cw.quant.concat([w]) for w in first] for _ in range(LAYERS)]


def ours(tokens: int, format: str, device: cw.Device) -> tuple:
    """The arguments of a `Loop`, whose kernels are compiled and recorded."""
    rows = np.random.default_rng(0).standard_normal((2, tokens, WIDTH), np.float32)
    x, attended = [cw.asarray(each, device=device) for each in rows]
    args = x, attended, cw.ones(WIDTH, dtype=cw.float32, device=device), weights(format, device)
    for _ in range(4):
        forward(*args)
    return forward, lambda _: cw.synchronize(device), [args]


def pytorch(tokens: int) -> tuple:
    import torch

    def normal(*shape: int):
        return torch.randn(shape, dtype=torch.bfloat16, device="cuda")

    pairs = [(normal(tokens, cols), normal(rows, cols)) for rows, cols in SHAPES]
    graph = torch.cuda.CUDAGraph()
    for x, w in pairs:
        x @ w.T
    with torch.cuda.graph(graph):
        for x, w in pairs * LAYERS:
            x @ w.T
    return lambda _: graph.replay(), lambda _: torch.cuda.synchronize(), [(pairs,)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokens", type=int, nargs="*", default=TOKENS)
    parser.add_argument("--device", type=cw.device, default=cw.device())
    parser.add_argument("--format", choices=cw.quant.PACKED_FORMATS, default="Q4_K")
    given = parser.parse_args()
    has_peer = given.device.backend == "cuda" and find_spec("torch")
    for count in given.tokens:
        loops = [Loop(*ours(count, given.format, given.device))]
        loops += [Loop(*pytorch(count))] if has_peer else []
        own, *peer = [f"{1e6 * seconds / LAYERS:.1f} µs" for seconds in in_turn(loops)]
        print(f"{count} tokens: {own}", *[f"(PyTorch in bfloat16: {each})" for each in peer])
