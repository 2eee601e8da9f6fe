"""Under jit, a network keeps its channels last on a backend that wants them there."""

import numpy as np
import pytest

import crosswire as cw
from crosswire.schedule.passes import layouts, products


@pytest.fixture
def agreed(monkeypatch):
    """Checks a function on a cpu that takes such convolutions, by their portable definition."""

    def alone(node):
        made.append(node)
        return node

    def check(function, *shapes):
        rng = np.random.default_rng(0)
        with cw.use("cpu"):
            arrays = [cw.asarray(rng.integers(-2, 3, shape), dtype=cw.float32) for shape in shapes]
            result, expected = cw.jit(function, static=True)(*arrays), function(*arrays)
        np.testing.assert_array_equal(cw.to_numpy(result), cw.to_numpy(expected), strict=True)
        return [[x.spec.shape for x in node.inputs[:2]] for node in made]

    made = []
    monkeypatch.setattr(products, "alone", alone)
    monkeypatch.setattr(products, "FEWEST_OPERATIONS", 0)
    return check


@pytest.mark.parametrize(
    ("x", "weight", "options", "operands"),
    [
        ((2, 3, 9, 8), (4, 3, 3, 3), {"stride": 2, "padding": 1}, [(2, 9, 4, 16), (4, 3, 1, 16)]),
        ((2, 3, 7, 8), (4, 3, 2, 2), {"stride": 2, "padding": 1}, [(2, 4, 5, 12), (4, 1, 1, 12)]),
        ((1, 17, 9), (4, 17, 3), {"dilation": 2}, [(1, 9, 24), (4, 3, 24)]),
    ],
    ids=["few channels", "patches", "padded channels"],
)
def test_operands_are_laid_out_in_whole_vectors(agreed, x, weight, options, operands):
    assert agreed(lambda a, b: cw.nn.conv(a, b, **options), x, weight) == [operands]


def test_the_layout_changes_only_where_other_ops_need_it(agreed, monkeypatch):
    def network(x, weight, gain):
        y = cw.nn.max_pool(cw.maximum(cw.nn.conv(x, weight, padding=1), 0), 3, 2, padding=1)
        z = cw.nn.conv(y * gain + y, weight, padding=1)
        z[0, 0] = 1
        return cw.reshape(cw.nn.conv(z, weight), (1, -1))

    graphs, simplify = [], layouts.simplify
    monkeypatch.setattr(layouts, "simplify", lambda g: graphs.append(simplify(g)) or graphs[-1])
    agreed(network, (1, 16, 8, 6), (16, 16, 3, 3), (16, 1, 1))
    names = " ".join(node.name for node in graphs[0].nodes)
    assert "conv maximum max_pool multiply add conv astype" in names
