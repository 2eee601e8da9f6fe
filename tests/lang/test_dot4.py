import numpy as np

from crosswire import lang


def mixed_products(a, b, out):
    item = lang.local_id()
    out[item] = lang.dot4(a[item], b[item], out[item], unsigned_a=True)


def test_dot4_takes_bytes_without_a_sign_on_the_left(launched):
    a, b = np.random.default_rng(0).integers(0, 256, (2, 64, 4), np.uint8)
    start = np.arange(64, dtype=np.int32)
    *_, out = launched(mixed_products, 1, 64, a.view(np.uint32), b.view(np.int32), start)
    np.testing.assert_array_equal(out, start + np.vecdot(a.astype(int), b.view(np.int8)))
