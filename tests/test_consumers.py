"""scikit-learn and SciPy run unchanged on a device that is not the default, and never leave it."""

import numpy as np
import pytest
from scipy import cluster, fft, integrate, signal, special, stats

import crosswire as cw

sklearn = pytest.importorskip("sklearn")

from sklearn.base import clone  # noqa: E402
from sklearn.decomposition import PCA  # noqa: E402
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis  # noqa: E402
from sklearn.kernel_approximation import Nystroem  # noqa: E402
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV  # noqa: E402
from sklearn.metrics.pairwise import rbf_kernel  # noqa: E402
from sklearn.mixture import GaussianMixture  # noqa: E402
from sklearn.naive_bayes import GaussianNB  # noqa: E402
from sklearn.preprocessing import MinMaxScaler, StandardScaler  # noqa: E402

_rng = np.random.default_rng(0)
CLASSES = np.arange(60) % 3
X = _rng.normal(size=(60, 5)) * np.arange(1, 6) + 2 * CLASSES[:, None]
TARGET = X @ _rng.normal(size=5) + _rng.normal(size=60)

ESTIMATORS = [
    (PCA(3, svd_solver="full"), None, "transform"),
    (PCA(3, svd_solver="covariance_eigh"), None, "transform"),
    (Ridge(solver="svd"), TARGET, "predict"),
    (RidgeCV(), TARGET, "predict"),
    (LinearDiscriminantAnalysis(), CLASSES, "predict_proba"),
    (GaussianNB(), CLASSES, "predict_proba"),
    (GaussianMixture(2, init_params="random", random_state=0), None, "predict_proba"),
    (LogisticRegression(C=0.1, tol=1e-8, max_iter=500), CLASSES, "predict_proba"),
    (StandardScaler(), None, "transform"),
    (MinMaxScaler(), None, "transform"),
    (Nystroem(n_components=8, gamma=0.05, random_state=0), None, "transform"),
]

FUNCTIONS = {
    "rbf_kernel": rbf_kernel,
    "rfft": fft.rfft,
    "fftn": fft.fftn,
    "softmax": lambda x: special.softmax(x, axis=1),
    "logsumexp": lambda x: special.logsumexp(x, axis=0),
    "zscore": stats.zscore,
    "fftconvolve": lambda x: signal.fftconvolve(x, x[:3, :2], mode="same"),
    "trapezoid": integrate.trapezoid,
    "whiten": cluster.vq.whiten,
}


@pytest.fixture
def put(device):
    """Puts arrays on the device, while new ones would go to another."""
    if cw.float64 not in device.info.dtypes:
        pytest.skip("these values are float64")
    with cw.use("reference"), cw.fallback("error"), sklearn.config_context(array_api_dispatch=True):
        yield lambda host: None if host is None else cw.asarray(host, device=device, copy=True)


@pytest.mark.parametrize(
    ("estimator", "y", "method"), ESTIMATORS, ids=[type(row[0]).__name__ for row in ESTIMATORS]
)
def test_an_estimator_gives_numpys_result(estimator, y, method, put, device):
    ours = getattr(clone(estimator).fit(put(X), put(y)), method)(put(X))
    assert ours.device is device
    expected = getattr(clone(estimator).fit(X, y), method)(X)
    np.testing.assert_allclose(cw.to_numpy(ours), expected, atol=1e-6)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_gives_numpys_result(name, put, device):
    ours = FUNCTIONS[name](put(X))
    assert ours.device is device
    np.testing.assert_allclose(cw.to_numpy(ours), FUNCTIONS[name](X), atol=1e-10)
