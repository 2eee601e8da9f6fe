"""Devices with other limits, and ways to run one chosen kernel."""

import dataclasses
import functools
from contextlib import ExitStack

import numpy as np
import pytest

import crosswire as cw
from crosswire.gpu.common.map_reduce import map_reduce_call
from crosswire.lang import fragments
from crosswire.lang.dialects.dialect import Dialect
from crosswire.plugin import Call, Device
from crosswire.plugin.call import OPS


def _in_c(dialect):
    if not isinstance(dialect, Dialect):
        pytest.skip("it changes the text of a C dialect, and this device has another language")
    return dialect


@pytest.fixture
def small_gpu(gpu_model, monkeypatch):
    """Switches to a GPU of this model with two compute units, and with changes to its dialect.

    Its schedules are then the same on every machine.
    """
    runtime, usual = gpu_model.runtime, gpu_model.runtime.dialect

    def switch(operations=(), **changes):
        info = dataclasses.replace(gpu_model.info, compute_units=2)
        device = Device(runtime, gpu_model.index, info)
        if operations or isinstance(usual(device), Dialect):
            dialect = _in_c(usual(device)).extended(dict(operations), **changes)
        else:
            dialect = type(usual(device))(dataclasses.replace(usual(device).abilities, **changes))
        monkeypatch.setattr(runtime, "dialect", lambda d: dialect if d is device else usual(d))
        return stack.enter_context(cw.use(device))

    with ExitStack() as stack:
        yield switch


# What `ldmatrix` and `mma.sync` do, by shuffles. Lane 4 * g + t has columns 2 * t and 2 * t + 1 of
# row g of each matrix of 8 by 8.
_LOAD = """
__attribute__((noinline)) uint4 NAME(local ushort* row) {
    const uint lane = get_sub_group_local_id(), g = lane / 4, c = lane % 4 * 2;
    const uint own = (uint)(size_t)row;
    uint words[4];
    for (int m = 0; m < 4; m++) {
        words[m] = 0;
        for (int i = 0; i < 2; i++) {
            const int apart = (int)(intel_sub_group_shuffle(own, 8 * m + (ROW)) - own) / 2;
            words[m] |= (uint)row[apart + (int)(COLUMN)] << 16 * i;
        }
    }
    return (uint4)(words[0], words[1], words[2], words[3]);
}"""
_MULTIPLY = """
float NAME_dot(uint a, uint b) { return LOW(a) * LOW(b) + LOW(a >> 16) * LOW(b >> 16); }
__attribute__((noinline))
float4 NAME(uint a0, uint a1, uint a2, uint a3, uint b0, uint b1, float4 sums) {
    const uint lane = get_sub_group_local_id();
    #pragma unroll 1
    for (uint t = 0; t < 8; t++) {
        const uint in_row = lane / 4 * 4 + t % 4, in_column = lane % 4 * 8 + t % 4;
        const uint upper = intel_sub_group_shuffle(t < 4 ? a0 : a2, in_row);
        const uint lower = intel_sub_group_shuffle(t < 4 ? a1 : a3, in_row);
        const uint even = intel_sub_group_shuffle(t < 4 ? b0 : b1, in_column);
        const uint odd = intel_sub_group_shuffle(t < 4 ? b0 : b1, in_column + 4);
        sums += (float4)(NAME_dot(upper, even), NAME_dot(upper, odd), NAME_dot(lower, even),
                         NAME_dot(lower, odd));
    }
    return sums;
}"""
_MULTIPLY_BYTES = """
int bytes_dot(uint a, uint b) {
    const int4 each = convert_int4(as_char4(a)) * convert_int4(as_char4(b));
    return each.x + each.y + each.z + each.w;
}
__attribute__((noinline))
uint4 multiply_bytes(uint a0, uint a1, uint a2, uint a3, uint b0, uint b1) {
    const uint lane = get_sub_group_local_id();
    int4 sums = 0;
    #pragma unroll 1
    for (uint t = 0; t < 8; t++) {
        const uint in_row = lane / 4 * 4 + t % 4, in_column = lane % 4 * 8 + t % 4;
        const uint upper = intel_sub_group_shuffle(t < 4 ? a0 : a2, in_row);
        const uint lower = intel_sub_group_shuffle(t < 4 ? a1 : a3, in_row);
        const uint even = intel_sub_group_shuffle(t < 4 ? b0 : b1, in_column);
        const uint odd = intel_sub_group_shuffle(t < 4 ? b0 : b1, in_column + 4);
        sums += (int4)(bytes_dot(upper, even), bytes_dot(upper, odd), bytes_dot(lower, even),
                       bytes_dot(lower, odd));
    }
    return as_uint4(sums);
}"""
_FMA_PAIRS = """
__attribute__((noinline)) uint fma_pairs(uint a, uint b, uint c) {
    const float2 x = vload_half2(0, (half*)&a), y = vload_half2(0, (half*)&b);
    vstore_half2(fma(x, y, vload_half2(0, (half*)&c)), 0, (half*)&a);
    return a;
}"""


def _fragments_by_shuffles():
    """The operations and the preamble of a dialect with fragments."""
    operations, preamble = {}, {}
    loads = {"load_fragment": ("g", "c + i"), "load_transposed_fragment": ("c + i", "g")}
    for op, (row, column) in loads.items():
        operations[op] = f"{op}({{0}})"
        preamble[op] = _LOAD.replace("NAME", op).replace("ROW", row).replace("COLUMN", column)
    lows = {"float16": "(float)as_half((ushort)(x))", "bfloat16": "as_float((x) << 16)"}
    for name, low in lows.items():
        op = f"multiply_{name}_fragments"
        operations[op] = op + "({0}, {1}, {2}, {3}, {4}, {5}, (float4)({6}, {7}, {8}, {9}))"
        preamble[op] = f"#define LOW(x) {low}" + _MULTIPLY.replace("NAME", op)
    operations["fma_pairs"], preamble["fma_pairs"] = "fma_pairs({0}, {1}, {2})", _FMA_PAIRS
    operations["multiply_int8_fragments"] = "multiply_bytes({0}, {1}, {2}, {3}, {4}, {5})"
    return operations, preamble | {"multiply_bytes": _MULTIPLY_BYTES}


@pytest.fixture
def tensor_gpu(described_gpu, monkeypatch):
    """Switches to a GPU that has fragments, with these facts. A CPU's are made of shuffles."""
    model = described_gpu("wide")
    runtime, usual = model.runtime, model.runtime.dialect
    dialect, devices = usual(model), []
    if not fragments.multiplies(dialect.target, np.dtype("float16")):
        if (
            "intel_sub_group" not in _in_c(dialect).operations.get("shuffle", "")
            or dialect.sub_group != 32
        ):
            pytest.skip("needs tensor cores, or Intel's sub-groups of 32")
        operations, preamble = _fragments_by_shuffles()
        dialect = dialect.extended(operations, preamble=preamble)
    monkeypatch.setattr(runtime, "dialect", lambda d: dialect if d in devices else usual(d))

    def switch(**facts):
        devices.append(Device(runtime, model.index, dataclasses.replace(model.info, **facts)))
        return stack.enter_context(cw.use(devices[-1]))

    with ExitStack() as stack:
        yield switch


@pytest.fixture
def run_loops():
    """Runs a map-reduce with a family's ``of_loops``. It gives the kernel's name and outputs."""

    def run(of_loops, program, inputs, axes, out_shape, **params):
        arrays = [cw.asarray(x) for x in inputs]
        dtypes = [program.epilogue.dtypes[value] for value in program.epilogue.outputs]
        outputs = [cw.empty(out_shape, dtype=dtype) for dtype in dtypes]
        specs = [tuple(x._spec for x in each) for each in (arrays, outputs)]
        call = Call(OPS["fused"], arrays[0].device, *specs, params)
        shape = np.broadcast_shapes(*[x.shape for x in inputs])
        kernel = of_loops(map_reduce_call(call, program, shape, axes))
        scratch = [cw.empty(spec.shape, dtype=spec.dtype) for spec in kernel.scratch]
        kernel.run(*[x._handle for x in (*arrays, *outputs, *scratch)])
        return kernel.name, [cw.to_numpy(x) for x in outputs]

    return run


@functools.cache
def _least_of(model):
    info = dataclasses.replace(model.info, work_group_size=64, local_memory=16 << 10)
    dialect = _in_c(model.runtime.dialect(model))
    kept = {op: text for op, text in dialect.operations.items() if not _is_wide_atomic(op)}
    return Device(model.runtime, model.index, info), dataclasses.replace(dialect, operations=kept)


def _is_wide_atomic(op):
    return op.startswith("atomic") and op.endswith("64")


@pytest.fixture
def least_gpu(gpu_model, monkeypatch):
    """The model with groups of 64, 16 KiB of shared memory, and no 64-bit atomics."""
    (device, dialect), usual = _least_of(gpu_model), gpu_model.runtime.dialect
    monkeypatch.setattr(device.runtime, "dialect", lambda d: dialect if d is device else usual(d))
    with cw.use(device):
        yield device


@pytest.fixture
def by_kernel():
    """Gives a function's result in NumPy, once it is known that a kernel of this name runs."""

    def run(name, function, *args, **named):
        explanation = cw.explain(function, *args, **named)
        assert name in [route.kernel.name for route in explanation.routes if route.kernel]
        return cw.to_numpy(function(*args, **named))

    return run
