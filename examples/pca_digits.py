"""scikit-learn's PCA of its handwritten digits, unchanged, on any device.

python examples/pca_digits.py [DEVICE]
"""

import os
import sys

# SciPy reads this when it is imported, and scikit-learn needs it.
os.environ["SCIPY_ARRAY_API"] = "1"

import sklearn
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

import crosswire as cw


def main(device: str | None = None) -> float:
    digits = cw.asarray(load_digits().data, dtype=cw.float32, device=device)
    with sklearn.config_context(array_api_dispatch=True), cw.fallback("error"):
        pca = PCA(n_components=16, svd_solver="full")
        reduced = pca.fit_transform(digits)
    kept = float(cw.sum(pca.explained_variance_ratio_))
    print(f"{digits.shape} -> {reduced.shape} on {reduced.device}: {kept:.1%} of the variance")
    return kept


if __name__ == "__main__":
    main(*sys.argv[1:])
