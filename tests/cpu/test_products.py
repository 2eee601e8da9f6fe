"""Products on processors with narrower and fewer registers than this one may have."""

import numpy as np
import pytest

import crosswire as cw
from crosswire_cpu.matmul import quads

SCRIPT = """
    from scipy import sparse
    rng = np.random.default_rng(0)
    whole = lambda *shape: rng.integers(-2, 3, shape).astype("float16")
    for m, k, n in [(37, 300, 45), (50, 70, 1), (90, 40, 2)]:
        a, b = whole(m, k), whole(k, n)
        for x in cw.asarray(a), cw.asarray(a.T.copy()).T:
            got = cw.matmul(x, cw.asarray(b), out_dtype=cw.float32)
            np.testing.assert_array_equal(cw.to_numpy(got), a.astype("f") @ b)
    host = sparse.csr_array(whole(9, 4000).astype("f") * (1 + 2j))
    for x in whole(4000).astype("f"), whole(4000, 5).astype("f"):
        got = cw.sparse.csr_array(host) @ cw.asarray(x)
        np.testing.assert_array_equal(cw.to_numpy(got), host @ x)
    host = sparse.diags_array([1.0, 2, 3], offsets=[-1, 0, 1], shape=(99, 99), dtype="f").tocsr()
    x = whole(99).astype("f")
    np.testing.assert_array_equal(cw.to_numpy(cw.sparse.csr_array(host) @ cw.asarray(x)), host @ x)
"""


@pytest.mark.parametrize("level", ["avx2", "baseline"])
def test_products_are_right_without_avx512(python, level):
    if level == "avx2" and not np._core._multiarray_umath.__cpu_features__.get("AVX2"):
        pytest.skip("no AVX2 here")
    python(SCRIPT, CROSSWIRE_CPU=level)


@pytest.mark.parametrize(
    ("m", "k", "n"), [(70, 1100, 130), (2, 64, 9), (50, 4, 3), (9, 8, 1), (3, 8, 2), (9, 40000, 9)]
)
def test_bytes_are_multiplied_exactly_in_every_form_of_the_kernel(m, k, n):
    rng = np.random.default_rng(0)
    a = rng.integers(0, 256, m * k + 1, np.uint8)[1:].reshape(m, k)
    b = rng.integers(-128, 128, (k, n), np.int8)
    x, y = cw.asarray(a, device="cpu"), cw.asarray(b, device="cpu")
    with cw.profile() as profile:
        product = cw.to_numpy(cw.matmul(x, y, out_dtype=cw.int32))
    np.testing.assert_array_equal(product, a.astype(np.int32) @ b.astype(np.int32), strict=True)
    assert ("byte_matmul" in [event.name for event in profile.events]) == quads.AVAILABLE
