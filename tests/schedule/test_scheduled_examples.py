"""The examples that use several devices."""

import runpy
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

import crosswire as cw

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_a_step_of_k_means_on_shards_moves_each_centre_to_the_mean_of_its_points(pair):
    rng = np.random.default_rng(0)
    centres = 10 * rng.standard_normal((32, 8), np.float32)
    points = np.repeat(centres, 5, axis=0) + rng.standard_normal((160, 8), np.float32) / 10
    step = runpy.run_path(str(EXAMPLES / "kmeans.py"))["step"]
    moved = step(cw.shard(points, pair, weights=[3, 4]), cw.asarray(centres, device=pair[0]))
    np.testing.assert_allclose(cw.to_numpy(moved), points.reshape(32, 5, 8).mean(1), atol=1e-5)


def test_the_timeline_has_a_box_for_each_event(pair):
    example = runpy.run_path(str(EXAMPLES / "timeline.py"))
    operands = [cw.ones((2, 2), dtype=cw.float32, device=d) for d in pair for _ in range(2)]
    with cw.profile() as profile:
        example["program"](*operands)
    picture = ElementTree.fromstring(example["draw"](profile.events, pair))
    copies = [shape for shape in picture if shape.get("fill") == example["COLOURS"]["copy"]]
    assert len(copies) - 1 == 2 * example["ROUNDS"]
