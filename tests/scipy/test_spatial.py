"""`cdist` gives SciPy's distances."""

import numpy as np
import pytest

import crosswire as cw

MODULE = "spatial.distance"
METRICS = "euclidean sqeuclidean cityblock chebyshev minkowski canberra braycurtis hamming jaccard"


@pytest.mark.parametrize("metric", [*METRICS.split(), "cosine", "correlation"])
def test_each_metric_with_and_without_weights(both, rng, metric):
    a, b = rng.integers(-2, 3, (6, 9)), rng.integers(-2, 3, (20, 9)).astype("float32")
    options = {"p": 2.5} if metric == "minkowski" else {}
    assert both.cdist(a, b, metric, **options)
    assert both.cdist(a, b, metric, w=rng.integers(4, size=9) / 2, **options)
    assert both.cdist(a[:0], b, metric)


def test_options_limits_and_errors(both, rng):
    a, b = rng.random((5, 3)), rng.random((20, 3))
    assert both.cdist(a + 1e8, b + 1e8, scale=0)
    assert both.cdist(a, a, scale=0)
    assert both.cdist(a, b, "seuclidean")
    assert both.cdist(a, b, "seuclidean", V=[1, 2, 3])
    assert both.cdist(a, b, "minkowski", p=np.inf)
    assert both.cdist(a, b, out=np.zeros((5, 20)))
    with cw.fallback("warn"), pytest.warns(cw.FallbackWarning, match="mahalanobis"):
        assert both.cdist(a, b, "mahalanobis")
    a[0, 1] = np.nan
    assert both.cdist(a, b)
    assert not both.cdist(a, b.T)
    assert not both.cdist(a, b, "nearness")
    assert not both.cdist(a, b, p=3)
    assert not both.cdist(a, b, w=[1, -1, 1])
