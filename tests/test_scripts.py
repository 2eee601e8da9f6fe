"""From its second call on, a composite function replays a script of its kernel calls."""

import numpy as np
import pytest

import crosswire as cw
from crosswire.runtime.script import MOST_BYTES, scripted

FUNCTIONS = {
    "stack": lambda xp, a, b: xp.stack([a, b, a], axis=1),
    "roll": lambda xp, a, b: xp.roll(a, (1, -1), axis=(0, 1)),
    "diff": lambda xp, a, b: xp.diff(a, n=2, axis=0),
    "tensordot": lambda xp, a, b: xp.tensordot(a, b, axes=((0,), (0,))),
    "cross": lambda xp, a, b: xp.linalg.cross(a, b),
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_repeated_calls_on_other_views_each_give_their_own_result(device, function):
    host = np.random.default_rng(0).integers(-9, 9, (12, 8)).astype(np.float32)
    x = cw.asarray(host)
    keys = [(np.s_[i : i + 4, 6:0:-2], np.s_[i + 1 : i + 5, i : i + 3]) for i in range(4)]
    results = [function(cw, x[a], x[b]) for a, b in keys]
    for result, (a, b) in zip(results, keys, strict=True):
        np.testing.assert_array_equal(cw.to_numpy(result), function(np, host[a], host[b]))


def test_a_script_runs_the_definition_only_once(device):
    x, runs = cw.arange(6), []
    script = scripted(lambda v: runs.append(1) or (v[1:] + v[:-1])[::2], [x[:5]._spec])
    assert [script(v).tolist() for v in (x[:5], x[1:])] == [[1, 5], [3, 7]]
    assert len(runs) == 1


@pytest.mark.parametrize(
    "definition",
    [
        lambda v: v + cw.asarray([1, 2], device=v.device),
        lambda v: (cw.broadcast_to(v, (MOST_BYTES, 2)) + 1) * 2,
    ],
    ids=["host data", "a large temporary"],
)
def test_a_definition_that_does_more_than_small_kernel_calls_gets_no_script(device, definition):
    assert scripted(definition, [cw.arange(2)._spec]) is None
