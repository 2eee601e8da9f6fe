"""The ops of users' kernels. There is one for each way in which a function has been traced.

``op.body`` is the `Traced` kernel, and ``op.writes`` has the inputs that it writes, which overlap
no other. The outputs are zero-dimensional. Any input may be empty.
"""

from crosswire.lang.loops.trace import Traced
from crosswire.plugin import Call, Device, Op, Spec


def op_for(traced: Traced) -> Op:
    name = f"kernel {traced.function.name}"
    return Op(name, "kernel", _rule, exact=True, writes=traced.written, body=traced)


def _rule(op: Op, device: Device, *specs: Spec) -> Call:
    typed = zip(specs, op.body.dtypes, strict=True)
    inputs = tuple([spec.dense(dtype) if spec.scalar else spec for spec, dtype in typed])
    outputs = tuple([Spec(device, dtype, ()) for dtype in op.body.results])
    return Call(op, device, inputs, outputs, operations=sum([spec.size for spec in inputs]))
