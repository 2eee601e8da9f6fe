"""The pool that backends without one of their own use."""

import random

import pytest

import crosswire as cw
from crosswire.plugin import Device, DeviceInfo, NumpyBackend, pool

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
