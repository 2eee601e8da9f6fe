"""The journal follows a bad index through kernels that were resized, or that ask for a report."""

from dataclasses import replace

import numpy as np
import pytest

import crosswire as cw
from crosswire import gpu, lang
from crosswire.gpu import launching
from crosswire.gpu.fused import elementwise
from crosswire.plugin import Spec, journal
from crosswire.plugin.call import OPS


def spoil(out, report):
    if lang.local_id() == 0:
        out[0], report[0], report[1] = 0, 7, 3


def spoil_first(x):
    """Leave a fault in the one element of ``x``, by a kernel that asks for a report."""
    call = OPS["negative"].rule(OPS["negative"], x.device, x._spec)
    run = gpu.launch(x.device, spoil, 1, 64, gpu.operands(call)[1], launching.REPORT)
    kernel = journal.watched(call, replace(gpu.kernel("spoil", run), reports=True))
    kernel.run(x._handle, x._handle)


def test_a_resized_kernel_notes_its_own_sizes(gpu_model):
    x, out = cw.asarray(np.ones(8, np.float32)), cw.empty(8, dtype=cw.float32)
    op, number = OPS["multiply"], np.float32(2)
    scalar = Spec(gpu_model, number.dtype, (), scalar=True)

    def call_for(n):
        return op.rule(op, gpu_model, x[:n]._spec, scalar)

    def resize(inputs, output):
        return elementwise.kernel(call_for(output.size))

    first = replace(elementwise.kernel(call_for(2)), resize=resize)
    longer = journal.watched(call_for(2), first).resize((x._spec,), out._spec)
    spoil_first(x[7:])
    longer.run(x._handle, number, out._handle)
    with pytest.raises(IndexError, match="index 7 is out of range for an axis of length 3"):
        cw.to_numpy(out)
    with pytest.raises(IndexError):
        cw.to_numpy(out[5:])
