import numpy as np

from crosswire import lang


def pairs(x, out):
    own = (x + 2 * lang.local_id()).computed()
    out[lang.local_id()] = own[0] - own[1]


def test_a_computed_pointer_keeps_its_address(launched):
    x = (np.arange(128) ** 2 * (1 + 2j)).astype(np.complex64)
    _, out = launched(pairs, 1, 64, x, np.zeros(64, np.complex64))
    np.testing.assert_array_equal(out, x[::2] - x[1::2])
