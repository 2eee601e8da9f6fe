"""Each schedule of attention, as a case of the conformance kit: its oracle is NumPy in float64."""

import dataclasses

import pytest

from crosswire import testing
from crosswire.gpu.common import nests
from crosswire.gpu.nn import tiled
from crosswire.plugin import Device
from crosswire.plugin.dtypes import bool_, float16, float32, float64, int32
from crosswire.testing.families.attention import _attention, _extended
from crosswire.testing.samples import Sample

slow = pytest.mark.slow
# A CPU's caches are coherent, so there this orders accesses for all groups.
FENCE = {"fence": "mem_fence(CLK_GLOBAL_MEM_FENCE)"}


def on(*models):
    """Runs a test on the first of these models, and on the others as a slow test."""
    marked = [models[0], *[pytest.param(model, marks=slow) for model in models[1:]]]
    return pytest.mark.parametrize("gpu_model", marked, indirect=True)


def described(device, **facts):
    return Device(device.runtime, device.index, dataclasses.replace(device.info, **facts))


def assert_passes(case, device, name):
    if "streamed" in name and device.info.sub_group_size == 1:
        name = name.replace("streamed", "tiled")
    outcome = testing.check(case, device)
    assert outcome.status == "passed", str(outcome)
    names = {r.kernel and r.kernel.name for r in outcome.routes if r.call.op.name == case.op}
    assert names == {f"attention, {name}"}


# The sizes are heads, key heads, tokens, keys, the keys in use, and the width.


@on("narrow", "wide", "bare")
def test_groups_share_a_long_context_whatever_its_length(gpu_model):
    device = described(gpu_model, compute_units=40)
    for used in (0, 1, 128, 129, 700, 3000):
        case = _attention((4, 1, 1, 3000, used, 128), float16, q=Sample(float32, (4, 1, 128)))
        assert_passes(case, device, "streamed, split keys")


@on("narrow", "bare")
def test_with_a_fence_the_last_group_joins_the_parts(small_gpu):
    device = small_gpu(FENCE)
    if device.info.kind == "gpu":
        pytest.skip("this fence does not reach the other groups of a GPU")
    for used in (2000, 5, 1100):
        assert_passes(
            _attention((2, 1, 1, 2000, used, 32), float32), device, "streamed, split keys"
        )


@on("narrow", "wide", "bare")
def test_a_short_chunk_of_a_long_prompt_splits_its_keys_for_each_sequence(gpu_model):
    lengths = Sample(int32, (3,), [900, 0, 12])
    case = _attention((2, 1, 19, 900, 900, 48), float32, batch=(3,), length=lengths)
    assert_passes(case, described(gpu_model, compute_units=16), "tiled, split keys")


@on("narrow", "wide", "bare")
def test_long_sequences_among_short_ones_share_groups(gpu_model):
    device, sinks = described(gpu_model, compute_units=40), Sample(float32, (2,))
    lengths = [3, 2500, 0, 600, *[70] * 30, 1300, 513]
    case = _extended((2, 1, 1, 16), lengths, float32, 64, window=2000, sinks=sinks)
    assert_passes(case, device, "streamed, split keys")


@on("wide", "narrow")
@pytest.mark.parametrize("mask", [bool_, pytest.param(float16, marks=slow)])
def test_decoding_takes_a_mask_and_values_of_another_width(gpu_model, mask):
    # The first head sees nothing.
    shown = "(rng.random(shape) < 0.5) & (np.arange(6) > 0)[:, None, None]"
    values = shown if mask == bool_ else f"np.where({shown}, rng.normal(size=shape), -np.inf)"
    changed = {"v": Sample(float32, (2, 90, 13)), "mask": Sample(mask, (6, 2, 90), values)}
    case = _attention((6, 2, 2, 90, 77, 40), float32, **changed)
    assert_passes(case, described(gpu_model, compute_units=1), "streamed")


@on("bare", "wide", "narrow")
def test_no_head_is_too_wide(gpu_model):
    case = _attention((2, 2, 3, 70, 66, 1100), float32)
    assert_passes(case, described(gpu_model, compute_units=1), "tiled")


@slow
@on("wide")
def test_a_long_prompt_takes_large_tiles_where_they_fit(gpu_model, monkeypatch):
    if gpu_model.info.kind == "gpu":
        pytest.skip("a GPU's shared memory cannot be described as larger")
    groups, launch = [], tiled.over_tiles
    monkeypatch.setattr(tiled, "over_tiles", lambda *a, **k: groups.append(a[3]) or launch(*a, **k))
    device = described(gpu_model, compute_units=1, local_memory=96 << 10)
    assert_passes(_attention((2, 1, 520, 1100, 1030, 64), float32), device, "tiled")
    assert set(groups) == {2 * tiled.GROUP}


@pytest.mark.parametrize("gpu_model", ["narrow"], indirect=True)
@pytest.mark.parametrize(
    ("sizes", "dtype", "name"),
    [
        ((2, 1, 40, 100, 90, 256), float64, "tiled"),
        pytest.param((2, 1, 40, 100, 90, 128), float32, "tiled", marks=slow),
        pytest.param((2, 1, 1, 16, 15, 128), float64, "streamed", marks=slow),
    ],
)
def test_the_least_gpu_has_room(gpu_model, sizes, dtype, name):
    device = described(gpu_model, compute_units=1, work_group_size=64, local_memory=16 << 10)
    assert_passes(_attention(sizes, dtype), device, name)


@slow
@pytest.mark.parametrize("gpu_model", ["narrow"], indirect=True)
@pytest.mark.parametrize(("tokens", "name"), [(1, "streamed"), (20, "tiled")])
def test_both_kernels_work_with_64_bit_indices(gpu_model, monkeypatch, tokens, name):
    monkeypatch.setattr(nests, "fits_int32", lambda call: False)
    case = _attention((2, 2, tokens, 1500, 1400, 16), float32, batch=(2,))
    assert_passes(case, described(gpu_model, compute_units=17), f"{name}, split keys")
