"""Whatever ``jit`` fuses in a random program, it gives the eager result, and always the same."""

import random
from functools import partial

import numpy as np
import pytest

import crosswire as cw
from crosswire.bench import cases
from crosswire.bench.suite import generated, running
from crosswire.schedule.deferring import pieces

LENGTHS = [1, 2, 3, 4, 5, 7, 8, 13, 17, 31, 64, 67, 131, 257, 1031]
MOST_ELEMENTS = 20_000
ROUNDINGS = {"float16": 8, "float32": 64, "float64": 64}
"""The error allowed, in units of the dtype's spacing at 1. Sums of float16 are kept in float32."""
# Each stores a NumPy array on the device in another way, and gives a view with the same values.
LAYOUTS = [
    cw.asarray,
    cw.asarray,
    lambda x: cw.permute_dims(cw.asarray(x.T.copy()), tuple(range(x.ndim))[::-1]),
    lambda x: cw.asarray(np.repeat(x, 2, axis=-1))[..., ::2],
    lambda x: cw.asarray(np.concat([x[..., :1], x], axis=-1))[..., min(1, x.shape[-1]) :],
    lambda x: cw.flip(cw.asarray(np.flip(x).copy())),
]


@pytest.fixture(autouse=True)
def _always_planned(monkeypatch):
    monkeypatch.setattr(pieces, "SLIGHT", 0)


def awkward_shape(rng):
    while np.prod(shape := rng.choices(LENGTHS, k=rng.choice([1, 2, 2, 3, 3]))) > MOST_ELEMENTS:
        pass
    if rng.random() < 0.1:
        shape[rng.randrange(len(shape))] = 0
    return tuple(shape)


def check(seed, device, steps):
    rng = random.Random(f"inputs {seed}")
    program = generated.generate(seed, steps, awkward_shape(rng))
    dtype = np.dtype(rng.choice(["float32", *ROUNDINGS]))
    dtype = dtype if dtype in device.info.dtypes else np.dtype("float32")
    hosts = [x.astype(dtype) if x.dtype.kind == "f" else x for x in program.inputs(program.tiny)]
    arrays = [rng.choice(LAYOUTS)(x) for x in hosts]
    body = partial(program.body, cw)
    jitted = cw.jit(body, static=seed % 2 == 0)
    try:
        eager, first, *later = ([*map(cw.to_numpy, f(*arrays))] for f in (body, *[jitted] * 3))
        tolerance = ROUNDINGS[dtype.name] * np.finfo(dtype).eps
        for i, truth in enumerate(running.by_numpy(program, hosts)):
            assert first[i].dtype == eager[i].dtype, f"output {i}"
            for right in eager[i], truth:
                error = cases.distance(first[i], right, program.least_scale)
                assert error <= (tolerance if truth.dtype.kind in "fc" else 0), f"output {i}"
            assert all(again[i].tobytes() == first[i].tobytes() for again in later), f"output {i}"
        for array, host in zip(arrays, hosts, strict=True):
            np.testing.assert_array_equal(cw.to_numpy(array), host)
    except Exception as error:
        shapes = ", ".join(f"x{i}: {x.dtype} {x.shape}" for i, x in enumerate(hosts))
        error.add_note(f"seed {seed}, with {shapes}\n{program.source}")
        raise


@pytest.mark.parametrize("seed", range(8))
def test_a_generated_program_gives_the_eager_result(device, seed):
    check(seed, device, steps=8)


@pytest.mark.parametrize("seed", range(2))
def test_the_same_holds_on_each_kind_of_gpu(gpu_model, seed):
    check(100 * gpu_model.info.sub_group_size + seed, gpu_model, steps=8)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10_000, 10_300))
def test_many_longer_programs_give_the_eager_result(device, seed):
    check(seed, device, steps=4 + seed % 20)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20_000, 20_060))
def test_many_longer_programs_do_on_each_kind_of_gpu(gpu_model, seed):
    check(seed + 100 * gpu_model.info.sub_group_size, gpu_model, steps=4 + seed % 20)
