"""Faults that a CPU's driver hides are reported, and the same kernels without them are not."""

import pytest

import crosswire as cw
from crosswire import gpu, lang

GROUP = 64


def missing_barrier(x, *, faulty):
    staged, item = lang.shared(x.dtype, GROUP), lang.local_id()
    staged[item] = x[item]
    if not faulty:
        lang.barrier()
    x[item] = staged[item // 2]


def shared_by_groups(x, *, faulty):
    if lang.local_id() == 0:
        x[0 if faulty else lang.group_id()] = lang.group_id()


def one_byte_too_far(x, *, faulty):
    x[lang.local_id() + faulty] = 1


def past_shared_memory(x, *, faulty):
    staged, item = lang.shared(x.dtype, GROUP), lang.local_id()
    staged[item] = x[item]
    lang.barrier()
    x[item] = staged[GROUP - 1 + faulty - item]


def barrier_after_return(x, *, faulty):
    if lang.local_id() >= (GROUP // 2 if faulty else GROUP):
        return
    x[lang.local_id()] = 1
    lang.barrier()


@pytest.mark.parametrize(
    ("kernel", "groups", "report"),
    [
        (missing_barrier, 1, "data race at local memory"),
        (shared_by_groups, 2, "data race at global memory"),
        (one_byte_too_far, 1, "Invalid write of size 1 at global memory"),
        (past_shared_memory, 1, "Invalid read of size 1 at local memory"),
        (barrier_after_return, 1, "divergence detected (barrier)"),
    ],
)
def test_a_planted_fault_is_reported(oclgrind, reports, kernel, groups, report):
    device = oclgrind()
    x = cw.zeros(GROUP, dtype=cw.int8)
    for faulty in False, True:
        gpu.launch(device, kernel, groups, GROUP, gpu.Operand(0, x.dtype), faulty=faulty)(x._handle)
        found = reports(device)
        assert report in found[0] if faulty else not found
