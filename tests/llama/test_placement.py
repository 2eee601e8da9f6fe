"""Which device gets which tensors, for the shapes of real models and devices of a given size."""

from dataclasses import dataclass
from types import SimpleNamespace

import pytest

import crosswire as cw

pytest.importorskip("crosswire_llama")

from crosswire_llama import ModelError, placement, shapes
from crosswire_llama.batch import PAGE
from crosswire_llama.placement import Wishes, place

GIB = 2**30


@dataclass(frozen=True)
class Described:
    backend: str
    gib: float
    bandwidth: int = 1

    @property
    def info(self):
        on_host = self.backend in ("cpu", "sycl")
        kind = "cpu" if on_host else "gpu"
        return SimpleNamespace(kind=kind, in_host_memory=on_host, after_cpu=False)

    def memory(self):
        return type(cw.device("reference").memory())(int(self.gib * GIB), int(self.gib * GIB))

    def __str__(self):
        return f"{self.backend}:0"


CPU = Described("cpu", 32)


@pytest.fixture(autouse=True)
def described_devices(monkeypatch):
    real = cw.device
    monkeypatch.setattr(cw, "device", lambda d: d if isinstance(d, Described) else real(d))
    monkeypatch.setattr(placement, "_bandwidth", lambda device: device.bandwidth)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=32 * GIB))


def placed(shape, *devices, **wishes):
    plan = place(shapes.random_checkpoint(shape), Wishes(devices, **wishes))
    for device in devices:
        assert sum(nbytes for d, _, nbytes in plan.entries if d == device) <= device.gib * GIB
    return plan


def test_attention_stays_on_a_small_gpu_and_the_experts_fill_it_and_then_the_others():
    fast, slow = Described("cuda", 6, 2), Described("vulkan", 4, 1)
    plan = placed("30B-A3B", CPU, slow, fast)
    assert plan.layers == [fast] * 48
    counts = [plan.experts.count(device) for device in (fast, slow, CPU)]
    assert plan.experts == [fast] * counts[0] + [slow] * counts[1] + [CPU] * counts[2]
    # A layer's experts take a third of a GiB, and the rest of the model with its cache under two.
    assert 11 <= counts[0] <= 13 and 10 <= counts[1] <= 11
    assert f"experts of layers 0 to {counts[0] - 1}" in str(plan)
    assert f"48 layers on cuda:0; experts of {counts[0]} layers on cuda:0, " in plan.summary()


def test_experts_go_where_they_are_sent():
    card = Described("cuda", 80)
    plan = placed("1B-A400M", card, experts=CPU)
    assert (set(plan.layers), set(plan.experts), plan.on_gpus) == ({card}, {CPU}, False)
    with pytest.raises(ModelError, match="no experts to put on cpu:0"):
        placed("1B", card, experts=CPU)


def test_layers_fill_the_fastest_device_and_spill_to_the_next_or_follow_a_split():
    card = Described("cuda", 4)
    layers = placed("8B", CPU, card).layers
    assert 16 < layers.count(card) < 24 and layers == sorted(layers, key=CPU.__eq__)
    assert placed("8B", CPU, card, split=[3, 1]).layers == [CPU] * 24 + [card] * 8
    with pytest.raises(ModelError, match="its 32 layers need"):
        placed("8B", CPU, card, split=[0, 1])


def test_two_drivers_of_one_processor_share_its_memory():
    with pytest.raises(ModelError, match=r"does not fit: it needs [34]\d\.\d GiB"):
        placed("70B", CPU, Described("sycl", 32))


def test_the_cache_and_the_batch_grow_with_the_memory_that_is_left():
    def sizes(gib, **wishes):
        plan = placed("8B", Described("cuda", gib), **wishes)
        return (plan.size.pages - 1) * PAGE, plan.size.state_rows - 1, plan.context

    assert sizes(80) == (131_072, 256, 32_768)
    assert sizes(12) == (16_384, 32, 16_384)
    assert sizes(80, cache_tokens=1000, parallel=2) == (1024, 2, 1000)
    with pytest.raises(ModelError, match="a cache of 100 tokens holds no context of 200"):
        sizes(80, cache_tokens=100, context=200)
    with pytest.raises(ModelError, match="parallel must be a positive integer, not 0"):
        sizes(80, parallel=0)


def test_the_plan_is_printed_and_nothing_is_loaded(command, monkeypatch):
    monkeypatch.setattr(placement, "_chosen", lambda _: [Described("cuda", 6), CPU])
    monkeypatch.setattr("crosswire_llama.cli.engine_for", None)
    status, out, _ = command("bench", "30B-A3B", "--plan")
    assert status == 0 and "cuda:0  layers 0 to 47, without experts" in out
