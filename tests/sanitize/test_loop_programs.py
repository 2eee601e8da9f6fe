"""Loop programs and their bundles give no report, though their work-items overlap at the edges."""

import numpy as np
import pytest

import crosswire as cw
from crosswire.fusion import costs
from crosswire.schedule.passes import merging


def update(*arrays):
    for x in arrays:
        x *= 0.5


PROGRAMS = {
    "stencil": (lambda x: cw.roll(x, 1, axis=0) + cw.roll(x, -1, axis=1) - x, [(37, 70)]),
    "pairs": (lambda x: cw.min(cw.sum((x[:, None] - x) ** 2, axis=2), axis=1), [(70, 3)]),
    "in parts": (lambda x: cw.sum(cw.roll(x, 1) * x), [(9001,)]),
    "scan": (lambda x: cw.mean(cw.exp(cw.cumulative_sum(x * 0.1, axis=1)), axis=1), [(5, 301)]),
    "updates in place": (update, [(301,), (7,), (33, 12), (1028,)]),
    "bundled sums": (lambda *xs: [cw.sum(x, axis=-1) for x in xs], [(3001,), (9, 70), (70, 5)]),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_loop_program_gives_no_report(oclgrind, reports, monkeypatch, name):
    device, (function, shapes) = oclgrind(kind="gpu"), PROGRAMS[name]
    monkeypatch.setattr(merging, "SMALLEST", 0)
    monkeypatch.setattr(costs, "unfused", lambda *_: 100)
    arrays = [cw.asarray(np.random.default_rng(0).random(s, np.float32)) for s in shapes]
    jitted = cw.jit(function, static=True)
    jitted(*arrays)
    assert not reports(device)
    (entry,) = jitted.plan(*arrays).entries
    assert entry.kernel.startswith("loops")
