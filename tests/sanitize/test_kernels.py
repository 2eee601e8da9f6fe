"""Each shared kernel function, in each schedule that needs no sub-groups, gives no report.

Oclgrind is slow, so the inputs are about the smallest that reach a schedule and leave it a ragged
edge. The results are checked elsewhere.
"""

import ast
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import crosswire as cw
from crosswire import gpu
from crosswire.functions import packing
from crosswire.gpu import compiling
from crosswire.gpu.linalg import eigh
from crosswire.plugin import dtypes
from crosswire.scipy.linalg import lu_factor  # noqa: F401  A trial's text calls it.
from crosswire.testing import Sample

LAUNCHER = re.compile(r"\b(launch|launch_alone|prepare|over_tiles)$")


def noise(*shape, dtype="float32", layout="dense"):
    return Sample(dtype, shape, layout=layout).array()


def indices(count, length):
    return cw.asarray(np.random.default_rng(0).integers(-length, length, count))


def positive(n, dtype="float32"):
    x = Sample(dtype, (n, 2 * n)).host()
    return cw.asarray(x @ x.conj().T)


def scattered(length, count):
    cw.zeros(length, dtype=cw.float32)[indices(count, length)] = noise(count)


def attention(tokens, keys, width):
    k = noise(1, keys, width)
    cw.nn.attention(noise(2, tokens, width), k, k, causal=True, kv_length=keys - 3)


def paged_attention():
    """Each entry lies outside the pool, and the first length past the table."""
    q, pool, lengths = noise(3, 1, 1, 8), noise(2, 1, 48, 8), cw.asarray([9999, 3, -1])
    cw.nn.attention(q, pool, pool, True, kv_length=lengths, pages=[[-1, 2] * 8] * 3, window=700)


def picks(tokens, experts):
    return cw.reshape(cw.arange(2 * tokens) % experts, (tokens, 2))


def weights(format, *shape):
    return cw.quant.from_gguf(cw.quant.random_blocks(format, shape), format, shape)


def ragged(dtype="float32"):
    """A sparse matrix with empty rows, short ones, and one that spans several tiles."""
    indptr = np.cumsum([0, 0, 5000, 0, 0, 1, *range(40), 0])
    columns = np.random.default_rng(0).integers(0, 50, indptr[-1])
    arrays = noise(int(indptr[-1]), dtype=dtype), cw.asarray(columns), cw.asarray(indptr)
    return cw.sparse.csr_array(arrays, shape=(len(indptr) - 1, 50))


def laid_out_on_device():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packing, "_ON_DEVICE_FROM", 0)
        ragged()


def blocked_eigh(x, in_registers):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(eigh, "_fits_group", lambda sizes: False)
        if not in_registers:
            patch.setattr(eigh.reflect, "LARGEST", 0)
        cw.linalg.eigh(x)


@cw.kernel
def normalise(x, scale):
    total, most = x.dtype.type(0), x.dtype.type(0)
    for i in cw.parallel(len(x)):
        total += x[i]
        most = max(most, x[i])
    scale[0] = total / most
    for i in cw.parallel(len(x)):
        x[i] *= scale[0]


@cw.kernel
def histogram(keys, x, counts, most):
    for i in cw.parallel(len(keys)):
        cw.atomic_add(counts, keys[i], 1)
        cw.atomic_max(most, keys[i], x[i])


def binned(dtype):
    """The bins fill whole words: a narrow atomic takes one, for which a pool's block has room."""
    histogram(indices(300, 8), noise(300, dtype=dtype), *[cw.zeros(8, dtype=dtype) for _ in "ab"])


class Trial(NamedTuple):
    code: str
    functions: str
    """The kernel functions that it must reach."""
    facts: dict | None = None
    """Changes to the device."""


MANY_UNITS = {"compute_units": 16}
LARGE_GROUPS = {"work_group_size": 256, "local_memory": 32 << 10}
NO_FLOAT64 = {"dtypes": tuple(d for d in dtypes.ALL if dtypes.real_of(d) != dtypes.float64)}
TRIALS = [
    Trial("noise(1001, dtype='int8') + noise(1001, dtype='int8', layout='offset')", "elementwise"),
    Trial("noise(9, 13, layout='reversed') * noise(13)", "elementwise"),
    Trial("noise(70, 67) + noise(70, 67, layout='transposed')", "tiled"),
    Trial("cw.nn.softmax(noise(77, 5))", "rows_in_registers"),
    Trial("cw.nn.rms_norm(noise(3, 301, dtype='float16'), noise(301))", "rows_in_registers"),
    Trial(
        "cw.nn.layer_norm(noise(3, 1024), noise(1024), noise(1024))",
        "rows_in_registers",
        LARGE_GROUPS,
    ),
    Trial("cw.nn.softmax(noise(50, 21), axis=0)", "rows_in_registers"),
    Trial("cw.nn.softmax(noise(4, 4101))", "rows_streamed", {"compute_units": 1}),
    Trial("cw.nn.softmax(noise(1, 20001, dtype='float16'))", "rows_streamed"),
    Trial("cw.nn.softmax(noise(2001, 7), axis=0)", "rows_streamed"),
    Trial("cw.sum(noise(2001, 3), axis=1)", "reduce"),
    Trial("cw.std(noise(5, 1021), axis=1)", "reduce", LARGE_GROUPS),
    Trial("cw.max(noise(101, 70), axis=0)", "reduce"),
    Trial("cw.argmax(noise(40003))", "reduce join_parts"),
    Trial("cw.var(noise(6001, 6), axis=0)", "reduce join_parts"),
    Trial("cw.cumulative_sum(noise(5, 1001), axis=1)", "scan", LARGE_GROUPS),
    Trial("cw.cumulative_sum(noise(20003))", "scan total_parts", NO_FLOAT64),
    Trial("cw.cumulative_prod(noise(3001, 3), axis=0)", "scan total_parts"),
    Trial("cw.argsort(noise(3, 21))", "by_rank"),
    Trial("cw.sort(noise(2, 301))", "bitonic"),
    Trial("cw.sort(noise(2501, dtype='int16'))", "whole", LARGE_GROUPS),
    Trial("cw.argsort(noise(2049, dtype='int64'))", "whole"),
    Trial("cw.argsort(noise(8201, dtype='float16'))", "survey census deal"),
    Trial("cw.searchsorted(cw.arange(77.0), noise(301))", "search"),
    Trial("cw.nonzero(noise(3001, dtype='bool'))", "tally compact"),
    Trial("noise(50, 12)[indices(701, 50)]", "gather"),
    Trial("scattered(500, 301)", "scatter"),
    Trial("scattered(700, 1025)", "clear claim scatter"),
    Trial("scattered(50000, 1025)", "clear claim scatter"),
    Trial("cw.segment_sum(noise(3001), indices(3001, 7), 7)", "measure accumulate conclude"),
    Trial("cw.segment_sum(noise(1001), indices(1001, 1500), 1500)", "measure accumulate conclude"),
    Trial("noise(1001) @ noise(1001)", "dot"),
    Trial("noise(70001) @ noise(70001)", "dot"),
    Trial("noise(37, 301) @ noise(301)", "thin"),
    Trial("noise(2, 20001) @ noise(20001, 3)", "thin"),
    Trial("noise(91, 61) @ noise(61, 93)", "tiled"),
    Trial(
        "noise(120, 36, layout='transposed') @ noise(36, 124, layout='transposed')",
        "tiled",
        LARGE_GROUPS | {"compute_units": 1},
    ),
    Trial("noise(30, 2001) @ noise(2001, 31)", "tiled thin"),
    Trial("attention(9, 70, 20)", "attention_tiled"),
    Trial("paged_attention()", "attention_tiled attention_join", MANY_UNITS),
    Trial("attention(1, 301, 16)", "attention_tiled attention_join", MANY_UNITS),
    Trial(
        "cw.nn.conv(noise(2, 5, 4, 3), noise(9, 5, 3, 2), noise(9), 1, 1)",
        "copy_operands convolution",
    ),
    Trial("cw.nn.conv(noise(3, 20, 12), noise(9, 20, 1))", "convolution"),
    Trial("cw.nn.conv(noise(1, 2, 9, 7), noise(4, 1, 3, 3), noise(4), 2, 1, groups=2)", "stencil"),
    Trial("cw.nn.avg_pool(noise(1, 2, 3, 9, 5), (2, 8, 2), 2, 1, True, False)", "stencil"),
    Trial(
        "cw.nn.max_pool(noise(2, 1, 7, 5, 8), (3, 3, 1), (2, 2, 1), (1, 1, 0))", "pool_in_vectors"
    ),
    Trial("weights('Q6_K', 3, 256).dequantize()", "quant_rows"),
    Trial("cw.quant.linear(noise(1, 512), weights('Q4_K', 37, 512))", "quant_streamed"),
    Trial("cw.quant.linear(noise(3, 96), weights('Q5_0', 21, 96))", "quant_round quant_streamed"),
    Trial("cw.quant.linear(noise(33, 96), weights('Q8_0', 37, 96))", "quant_tiled"),
    Trial(
        "cw.quant.expert_linear(noise(2, 1, 96), weights('MXFP4', 3, 21, 96), picks(2, 3))",
        "quant_streamed",
    ),
    Trial(
        "cw.quant.expert_linear(noise(13, 2, 37), noise(3, 21, 37), picks(13, 3))",
        "quant_route expert_floats",
    ),
    Trial("cw.top_k(noise(5, 37), 3)", "top_by_rank"),
    Trial("ragged() @ noise(50)", "csr_vector csr_carries"),
    Trial("ragged('complex128') @ noise(50, dtype='complex128')", "csr_vector"),
    Trial("ragged() @ noise(50, 5)", "csr_matrix csr_carries"),
    Trial("laid_out_on_device()", "csr_columns"),
    Trial("cw.fft.fft(noise(3, 360, dtype='complex64'))", "stockham"),
    Trial("cw.fft.irfft(cw.fft.rfft(noise(5, 64)))", "stockham"),
    Trial("cw.fft.fftn(noise(6, 5, 8, dtype='complex64'))", "stockham"),
    Trial("cw.fft.rfft(noise(9216))", "stockham"),
    Trial("cw.fft.fft(noise(2, 53, dtype='complex64'))", "chirp stockham"),
    Trial("cw.linalg.inv(noise(3, 4, 4))", "eliminate_alone"),
    Trial("cw.linalg.solve(noise(2, 13, 13), noise(2, 13, 2))", "eliminate"),
    Trial(
        "cw.linalg.solve(noise(67, 67), noise(67, 3))",
        "lu_panel swap_rows substitute copy_part check",
    ),
    Trial("lu_factor(noise(67, 67))", "copy_pivots"),
    Trial("cw.linalg.det(noise(65, 65))", "multiply_pivots"),
    Trial("cw.linalg.cholesky(positive(13, 'complex64'))", "cholesky"),
    Trial("cw.linalg.cholesky(positive(70))", "cholesky_panel"),
    Trial("cw.linalg.qr(noise(3, 4, 3))", "qr"),
    Trial("cw.linalg.qr(noise(14, 9), mode='complete')", "qr"),
    Trial("cw.linalg.qr(noise(70, 35))", "qr_panel"),
    Trial("cw.linalg.qr(noise(1538, 3))", "qr"),
    Trial("cw.linalg.svd(noise(3, 4, 3))", "jacobi_svd"),
    Trial("cw.linalg.svd(noise(9, 12))", "jacobi_svd"),
    Trial("cw.linalg.svd(noise(24, 24, dtype='complex128'))", "jacobi_svd"),
    Trial("cw.linalg.eigh(noise(3, 5, 5))", "jacobi"),
    Trial("cw.linalg.eigh(noise(35, 35))", "tridiagonalize divide reflect"),
    Trial(
        "blocked_eigh(noise(35, 35), True)",
        "greatest_of_rows copy_normalized panel_step merge_step reflect",
    ),
    Trial(
        "blocked_eigh(noise(19, 19, dtype='complex64'), False)",
        "panel_step divide_leaves gather_vectors",
    ),
    Trial("normalise(noise(50), noise(1))", "parallel_loop"),
    Trial("normalise(noise(1001), noise(1))", "parallel_loop serial"),
    Trial("binned('int32')", "parallel_loop"),
    Trial("binned('float32')", "parallel_loop"),
    Trial("binned('int8')", "parallel_loop"),
]


def is_peek(report):
    """Whether a report is of a load that only spares an atomic, or makes its first guess.

    An old value does no harm there: the atomic is then tried, and it sees the present one.
    """
    accesses = sorted(re.findall(r"= (load) i|@_Z\d+atomic_(max|cmpxchg)", report))
    return "race at global" in report and any(
        f"Kernel: {kernel}\n" in report and accesses == [("", atomic), ("load", "")]
        for kernel, atomic in (("measure", "max"), ("histogram", "cmpxchg"))
    )


@pytest.mark.parametrize("trial", TRIALS, ids=lambda trial: trial.code)
def test_a_kernel_gives_no_report(oclgrind, reports, monkeypatch, trial):
    device, compiled, source_of = oclgrind(**trial.facts or {}), set(), compiling.source_of

    def noting(device, function, *rest):
        compiled.add(function.__name__)
        return source_of(device, function, *rest)

    monkeypatch.setattr(compiling, "source_of", noting)
    monkeypatch.setattr("crosswire.gpu.quant.routes.SORTING_BYTES", 0)
    eval(trial.code)
    if found := [report for report in reports(device) if not is_peek(report)]:
        pytest.fail("\n".join(found[:3]), pytrace=False)
    assert set(trial.functions.split()) <= compiled


def test_each_function_that_a_module_launches_has_a_trial():
    launched = set()
    for path in Path(gpu.__file__).parent.rglob("*.py"):
        module = ast.parse(path.read_text())
        functions = [node for node in module.body if isinstance(node, ast.FunctionDef)]
        own = {each.name for each in functions if ast.unparse(each.returns) == "None"}
        for call in ast.walk(module):
            if isinstance(call, ast.Call) and LAUNCHER.search(ast.unparse(call.func)):
                launched |= own.intersection(map(ast.unparse, call.args))
    assert len(launched) > 40
    tried = {name for trial in TRIALS for name in trial.functions.split()}
    # These need sub-groups, or go with a kernel that does.
    in_fragments = {f"{family}_in_fragments" for family in ("attention", "matmul", "quant")}
    beside = {f"quant_{name}" for name in ("narrow", "join", "records", "held")}
    assert launched - tried == {"attention_streamed", *beside, *in_fragments}
