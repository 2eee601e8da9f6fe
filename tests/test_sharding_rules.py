"""An array whose cut axis has length 1 is one part, so no op has to work across the cut."""

import numpy as np
import pytest

import crosswire as cw

CALLS = [
    "xp.vecdot(x, x, axis=0)",
    "xp.linalg.inv(x.mT)",
    "xp.linalg.solve(y, x)",
    "xp.linalg.svdvals(x[:, 0])",
    "xp.linalg.cholesky(x @ x.mT, upper=True)",
    "xp.linalg.matrix_power(x, 0)",
    "xp.linalg.cross(x, y)",
    "xp.linalg.matrix_norm(x[:, 0], ord=2)",
    "xp.sort(x)",
    "xp.cumulative_sum(x, axis=0)",
    "xp.stack([x, y])",
]


@pytest.mark.parametrize("call", CALLS)
def test_functions_of_one_part_give_what_numpy_gives(device, call):
    x, y = np.eye(3, dtype="f") + np.random.default_rng(0).random((2, 1, 3, 3), "f") / 3
    arrays = {"x": cw.shard(x, [device, "reference"], weights=[1, 1]), "y": cw.asarray(y)}
    result, expected = eval(call, {"xp": cw, **arrays}), eval(call, {"xp": np, "x": x, "y": y})
    np.testing.assert_allclose(cw.to_numpy(result), expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("shape", [(1,), (1, 1), (1, 3), (1, 0), (1, 3, 3)])
@pytest.mark.parametrize(
    "call",
    ["xp.vecdot(x, y)", "xp.vecdot(y, x, axis=0)", "x[None] + y", "xp.einsum('i...,i...', x, y)"],
)
def test_a_view_of_a_cut_axis_of_length_1_still_meets_other_devices(device, call, shape):
    x, y = np.random.default_rng(0).random((2, *shape), "f")
    sharded, expected = cw.shard(x, [device], weights=[1]), eval(call, {"xp": np, "x": x, "y": y})
    for other in cw.asarray(y, device="reference"), cw.shard(y, ["reference"]):
        result = eval(call, {"xp": cw, "x": sharded, "y": other})
        np.testing.assert_allclose(cw.to_numpy(result), expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("call", ["xp.vecdot(x, y)", "x + y", "y * x", "xp.where(y > 0.5, x, y)"])
def test_a_cut_axis_of_length_1_is_broadcast_against_another_devices_array(device, call):
    x, y = (np.random.default_rng(rows).random((rows, 3), "f") for rows in (1, 4))
    sharded, expected = cw.shard(x, [device], weights=[1]), eval(call, {"xp": np, "x": x, "y": y})
    for other in cw.asarray(y, device="reference"), cw.shard(y, ["reference", device]):
        result = eval(call, {"xp": cw, "x": sharded, "y": other})
        np.testing.assert_allclose(cw.to_numpy(result), expected, atol=1e-5, strict=True)
