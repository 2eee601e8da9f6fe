"""What a dialect tells kernels of its device."""

from crosswire.lang import dialects


def test_only_data_centre_gpus_are_said_to_have_fast_float64():
    fast = [g for g in (61, 70, 75, 80, 86, 89, 90, 120) if dialects.cuda(g).target.fast_float64]
    assert fast == [70, 80, 90]
    assert not dialects.opencl("cl_khr_fp64").target.fast_float64
