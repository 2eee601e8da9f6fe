"""Devices with other limits, and ways to run one chosen kernel."""

import dataclasses
import functools
from contextlib import ExitStack

import numpy as np
import pytest

import crosswire as cw
from crosswire.gpu.common.loop_programs import loop_call
from crosswire.plugin import Call, Device
from crosswire.plugin.call import OPS


@pytest.fixture
def small_gpu(gpu_model, monkeypatch):
    """Switches to a GPU of this model with two compute units, and with changes to its dialect.

    Its schedules are then the same on every machine.
    """
    runtime, usual = gpu_model.runtime, gpu_model.runtime.dialect

    def switch(operations=(), **changes):
        info = dataclasses.replace(gpu_model.info, compute_units=2)
        device = Device(runtime, gpu_model.index, info)
        dialect = usual(device).extended(dict(operations), **changes)
        monkeypatch.setattr(runtime, "dialect", lambda d: dialect if d is device else usual(d))
        return stack.enter_context(cw.use(device))

    with ExitStack() as stack:
        yield switch


@pytest.fixture
def run_loops():
    """Runs a loop program with a family's ``of_loops``. It gives the kernel's name and outputs."""

    def run(of_loops, program, inputs, axes, out_shape, **params):
        arrays = [cw.asarray(x) for x in inputs]
        dtypes = [program.epilogue.dtypes[value] for value in program.epilogue.outputs]
        outputs = [cw.empty(out_shape, dtype=dtype) for dtype in dtypes]
        specs = [tuple(x._spec for x in each) for each in (arrays, outputs)]
        call = Call(OPS["fused"], arrays[0].device, *specs, params)
        shape = np.broadcast_shapes(*[x.shape for x in inputs])
        kernel = of_loops(loop_call(call, program, shape, axes))
        scratch = [cw.empty(spec.shape, dtype=spec.dtype) for spec in kernel.scratch]
        kernel.run(*[x._handle for x in (*arrays, *outputs, *scratch)])
        return kernel.name, [cw.to_numpy(x) for x in outputs]

    return run


@functools.cache
def _least_of(model):
    info = dataclasses.replace(model.info, work_group_size=64, local_memory=16 << 10)
    dialect = model.runtime.dialect(model)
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
