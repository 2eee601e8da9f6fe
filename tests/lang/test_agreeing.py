"""The lanes of a sub-group that are on the same side of a test."""

import numpy as np

from crosswire import gpu, lang


def sides(words, out):
    out[lang.local_id()] = lang.agreeing(words[lang.local_id()])


def test_each_lane_gets_the_lanes_that_agree_with_it(launched, gpu_model):
    size = gpu.limits(gpu_model).sub_group
    words = np.random.default_rng(0).integers(0, 3, 64, np.int32) << 9
    _, out = launched(sides, 1, 64, words, np.zeros(64, np.uint32))
    is_set = words.reshape(-1, size) != 0
    expected = (is_set[:, :, None] == is_set[:, None, :]) @ (1 << np.arange(size))
    assert out.tolist() == expected.ravel().tolist()
