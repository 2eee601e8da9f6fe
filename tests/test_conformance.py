"""Every device, held to the conformance kit, and our own backends to their kernels.

A kernel that declines leaves its call to a library or the host, which gives the right result too.
So each call must reach a kernel of the backend, unless a table here says what else may take it.
"""

import random

import pytest

from crosswire import testing
from crosswire.plugin import Unsupported
from crosswire.plugin.attention import OPS as ATTENTIONS
from crosswire.plugin.attention import inputs_of
from crosswire.runtime import routing

POWERS = "exp expm1 log log1p log2 log10 pow sqrt"
ANGLES = "sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"


def always(call):
    return True


def is_complex(call):
    return any(spec.dtype.kind == "c" for spec in (*call.inputs, *call.outputs))


def not_real_floats(call):
    return call.inputs[0].dtype.kind in "biuc"


def complex_or_up_to(elements):
    """Real calls of more elements than this must reach a kernel."""
    return lambda call: (
        is_complex(call) or max(spec.size for spec in (*call.inputs, *call.outputs)) <= elements
    )


def complex_or_sides_over(side):
    return lambda call: is_complex(call) or max(call.inputs[0].shape[-2:]) > side


def on_a_cpu_or_not_real(call):
    return call.device.info.kind == "cpu" or not_real_floats(call)


def few_rows(call):
    return call.outputs[0].size <= 8


def unusual_attention(call):
    q, _, v, _, mask, *_ = inputs_of(call)
    is_wide = max(q.itemsize, v.itemsize) == 8 or max(q.shape[-1], v.shape[-1]) > 256
    return mask is not None or is_wide


def unusual_layer(call):
    if call.params["product"].name != "quant_linear":
        return call.device.info.kind == "cpu" or call.params["product"].name == "matmul"
    return call.device.info.kind != "cpu" or call.inputs[0].shape[0] > 1 or call.params["parts"] > 1


def unusual_product(call):
    first, *_, last = call.inputs
    is_long = first.shape[-1] > 1000 or call.outputs[0].dtype != "float32"
    return call.params["product"].name == "quant_linear" or is_long or last.shape[1:2] == (12,)


PARTITIONS = "partition_at", "argpartition_at"
EVERYWHERE = {
    "composite": {"portable": always},
    "fft": {"library": always},
    "csr_rmatmul": {"portable": always},
    **{name: {"portable": always} for name in ("top_k", *PARTITIONS)},
    "conv_transpose": {"portable": always},
    "conv_channels_last": {"portable": always},
    "byte_matmul": {"portable": always},
    "panel_product": {"portable": lambda call: call.device.backend != "cpu"},
    **{name: {"portable": not_real_floats} for name in ("conv", "max_pool")},
}
ALLOWED = {
    "cpu": {
        "composite": {"portable": always, "library": always},
        "elementwise": {"library": complex_or_up_to(8192)},
        "reduce": {"library": complex_or_up_to(32)},
        "scan": {"library": is_complex},
        "matmul": {"library": complex_or_up_to(8192)},
        "linalg": {"library": always},
        "eigh": {"library": few_rows},
        "eigvalsh": {"library": few_rows},
        "sort": {"library": always},
        "top_k": {"portable": always, "library": always},
        **{name: {"library": always} for name in PARTITIONS},
        "searchsorted": {"library": lambda call: call.inputs[1].size < 2048},
        "fused_product": {"portable": unusual_product},
    },
    "sycl": {
        **{name: {"library": is_complex} for name in f"{POWERS} {ANGLES} matmul".split()},
        "linalg": {"library": complex_or_sides_over(8)},
        "qr": {"library": always},
        "svd": {"library": always},
        "svdvals": {"library": always},
        "eig": {"host": always},
        "eigvals": {"host": always},
        "eigh": {},
        "eigvalsh": {},
        **{name: {"portable": unusual_attention} for name in ATTENTIONS},
        **{name: {"portable": on_a_cpu_or_not_real} for name in ("conv", "max_pool", "avg_pool")},
        "fused_product": {"portable": unusual_layer},
    },
    "opencl": {"fft": {}, "quant": {}, "eig": {"host": always}, "eigvals": {"host": always}},
    "cuda": {
        "quant": {},
        "matmul": {"library": lambda call: call.operations >= 1 << 24},
        "linalg": {"library": lambda call: min(call.inputs[0].shape[-2:]) > 32},
        "eig": {"library": always},
        "eigvals": {"library": always},
    },
}
"""By backend, and by op or else family: the other kinds of route, and the calls that each takes."""


def stray_routes(outcomes, device):
    """The routes of the default cases that the backend's table does not allow."""
    table, strays = EVERYWHERE | ALLOWED[device.backend], set()
    for route in (route for outcome in outcomes for route in outcome.routes):
        call = route.call
        if call.device is device and route.kind not in ("kernel", "convert", "constant"):
            allows = table.get(call.op.name, table.get(call.op.family, {})).get(route.kind)
            if not (allows and allows(call)):
                strays.add(f"{call}: {route.kind} ({route.reasons})")
    return strays


def conforming(device, op, full=False):
    return passed(testing.cases(op, full=full), device)


def passed(cases, device):
    outcomes = [testing.check(case, device) for case in cases]
    assert not "\n\n".join(str(outcome) for outcome in outcomes if outcome.status == "failed")
    return outcomes


@pytest.mark.parametrize("op", testing.op_names())
def test_each_op_conforms_by_the_route_that_is_meant(device, op):
    outcomes = conforming(device, op)
    if device.backend in ALLOWED:
        assert stray_routes(outcomes, device) == set()


@pytest.mark.parametrize("share", [12, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("op", testing.op_names())
def test_one_case_in_so_many_of_each_op_conforms_on_a_bare_driver(described_gpu, op, share):
    """The Vulkan tests give the same kernels every case."""
    device, cases = described_gpu("plain"), testing.cases(op)
    random.Random(op).shuffle(cases)
    assert stray_routes(passed(cases[::share], device), device) == set()


@pytest.mark.parametrize("share", [48, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("part", range(8))
def test_one_case_in_so_many_conforms_on_each_kind_of_gpu(gpu_model, part, share):
    cases = list(testing.cases())
    random.Random(gpu_model.info.sub_group_size).shuffle(cases)
    cases = cases[part :: 8 * share]
    assert stray_routes(passed(cases, gpu_model), gpu_model) == set()


@pytest.mark.parametrize("op", ["matmul", "sum", "cumulative_sum", "softmax", "gather", "exp"])
def test_a_kernel_that_starts_to_decline_is_noticed(device, op, monkeypatch):
    if device.backend not in ALLOWED:
        pytest.skip("this is about our own backends")
    ask = routing._ask

    def declining(plugin, hook, call):
        return Unsupported("planted") if call.op.name == op else ask(plugin, hook, call)

    monkeypatch.setattr(routing, "_ask", declining)
    strays = (stray_routes([testing.check(case, device)], device) for case in testing.cases(op))
    assert any("planted" in stray for found in strays for stray in found)


@pytest.mark.slow
@pytest.mark.parametrize("op", testing.op_names())
def test_each_op_conforms_in_every_dtype_and_layout(device, op):
    outcomes = conforming(device, op, full=True)
    if device.backend in ALLOWED and op not in ("eig", "eigvals"):
        assert [outcome.case for outcome in outcomes if outcome.on_host] == []
