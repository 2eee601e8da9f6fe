"""The pool that backends without one of their own use."""

import gc
import random
import weakref

import pytest

import crosswire as cw
from crosswire.plugin import Device, DeviceInfo, NumpyBackend, Spec, pool
from crosswire.schedule.graph import Buffer
from crosswire.schedule.placing.holdings import Holdings

MIB = 2**20


class Pooled(NumpyBackend):
    name = "pooled"

    def __init__(self):
        self.pool = pool.Pool(Device(self, 0, *self.devices()), bytearray)

    def devices(self):
        return [DeviceInfo("eight mebibytes", memory=8 * MIB)]

    def memory(self, device):
        return self.pool.memory()


def test_a_returned_block_is_lent_again_and_a_held_one_is_not():
    lend = Pooled().pool.lender(1000)
    first = lend()
    block = first.block
    assert lend().block is not block
    del first
    assert lend().block is block


def test_a_block_fits_its_request_and_wastes_little():
    blocks, rng = Pooled().pool, random.Random(0)
    for nbytes in (int(2 ** rng.uniform(0, 22)) for _ in range(200)):
        assert nbytes <= len(blocks.lender(nbytes)().block) <= nbytes * 1.07 + 256


@cw.varying_lengths()
def test_an_idle_block_serves_down_to_half_its_size_while_lengths_vary_and_memory_is_plenty():
    blocks = Pooled().pool
    block = blocks.lender(1 << 16)().block
    assert blocks.lender(1 << 15)().block is block
    assert blocks.lender(1 << 16)().block is block
    assert blocks.lender(1 << 14)().block is not block
    held = blocks.lender(2 * MIB)()
    assert len(blocks.lender(1 << 15)().block) == 1 << 15 < len(held.block)


def test_idle_blocks_make_room_and_then_the_error_gives_the_sizes():
    blocks = Pooled().pool
    idle = [blocks.lender(MIB)() for _ in range(8)]
    del idle
    held = blocks.lender(6 * MIB)()
    with pytest.raises(cw.OutOfMemoryError, match=r"3\.0 MiB: 2\.0 of 8\.0 MiB"):
        blocks.lender(3 * MIB)()
    assert len(held.block) + len(blocks.lender(2 * MIB)().block) == 8 * MIB


def test_a_device_of_unknown_size_is_not_taken_to_be_full():
    unknown = Device(Pooled(), 0, DeviceInfo("of unknown size"))
    assert len(pool.Pool(unknown, bytearray).lender(MIB)().block) == MIB


def test_what_an_integrated_gpu_holds_is_not_free_on_the_host_and_a_cards_memory_is():
    def pool_of(**facts):
        return pool.Pool(Device(Pooled(), 0, DeviceInfo("described", **facts)), lambda size: size)

    host = pool_of(memory=2**50)
    inside, card = (pool_of(kind="gpu", memory=2**49, integrated=flag) for flag in (True, False))
    before = host.memory().free
    held = [inside.lender(2**48)(), card.lender(2**48)()]
    assert before - host.memory().free == pytest.approx(2**48, abs=2**32)
    held.append(host.lender(2**49 + 2**47)())
    assert inside.memory().free == pytest.approx(2**47, abs=2**32)
    assert card.memory().free == 2**48


@pytest.mark.parametrize(("integrated", "left"), [(True, 2 * MIB), (False, 8 * MIB)])
def test_a_plan_charges_an_integrated_gpus_arrays_to_the_host(integrated, left):
    host, gpu = (
        Device(Pooled(), 0, DeviceInfo("described", kind=kind, memory=8 * MIB, integrated=inside))
        for kind, inside in [("cpu", False), ("gpu", integrated)]
    )
    holdings = Holdings({host: 8 * MIB, gpu: 8 * MIB}, lambda node: None)
    holdings.of(Buffer(Spec(gpu, cw.uint8, (6 * MIB,))))
    assert (holdings.spare(gpu), holdings.spare(host)) == (2 * MIB, left)


def test_a_block_that_returns_from_a_cycle_keeps_its_weak_references():
    class Block:
        pass

    device = Pooled().pool._device
    lend = pool.Pool(device, lambda nbytes: Block()).lender(1000)
    cycle = [lend()]
    cycle.append(cycle)
    block = weakref.ref(cycle[0].block)
    del cycle
    gc.collect()
    assert lend().block is block()
