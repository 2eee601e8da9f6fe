"""The arguments with which ``bench --all`` times the functions that only `crosswire.numpy` has."""

from typing import Any

import numpy as np

from crosswire.bench.inputs import Inputs, Recipe

PREFIX = "numpy."

_ROWS = {"axis": 1}


def _gappy(i: Inputs) -> Any:
    """With NaN in about one place in fifty."""
    return np.where(i.x > 2, np.float32(np.nan), i.x)


def _keys(i: Inputs) -> Any:
    return i.picks.ravel()


def _taps(i: Inputs) -> Any:
    return i.flat[: min(i.side, 32)]


_RECIPES: dict[str, Recipe] = {
    "cbrt deg2rad degrees exp2 fabs frexp modf rad2deg radians spacing": lambda i: (i.x,),
    "fix i0 sinc isposinf isneginf": lambda i: (i.x,),
    "float_power fmax fmin fmod heaviside logaddexp2": lambda i: (i.unit, i.y),
    "ldexp": lambda i: (i.x, i.whole),
    "gcd lcm": lambda i: (i.picks, i.picks[::-1]),
    "bitwise_count packbits": lambda i: (i.whole,),
    "unpackbits": lambda i: (i.whole.astype(np.uint8),),
    "angle iscomplex isreal real_if_close": lambda i: (i.waves,),
    "nan_to_num": lambda i: (_gappy(i),),
    "isclose allclose array_equal array_equiv": lambda i: (i.x, i.x),
    "matvec inner": lambda i: (i.x, i.row),
    "vecmat": lambda i: (i.row, i.x),
    "vdot": lambda i: (i.x, i.y),
    "kron": lambda i: (i.x[: i.side // 2, : i.side // 2], i.y[:2, :2]),
    "cross": lambda i: (i.flat[: i.side**2 // 3 * 3].reshape(-1, 3), i.row[:3]),
    # The methods of ufuncs.
    "add.at maximum.at": lambda i: (i.row, _keys(i), i.flat),
    "add.reduceat maximum.reduceat": lambda i: (i.flat, np.arange(0, i.side**2, i.side)),
    "maximum.accumulate": lambda i: (i.x, _ROWS),
    "bitwise_or.reduce": lambda i: (i.whole, _ROWS),
    "subtract.outer": lambda i: (i.row, i.row),
    # Statistics.
    "median ptp": lambda i: (i.x, _ROWS),
    "quantile percentile": lambda i: (i.x, [0.25, 0.5], _ROWS),
    "nanquantile nanpercentile": lambda i: (_gappy(i), 0.25, _ROWS),
    "nansum nanmean nanmin nanmax nanvar nanstd nanmedian": lambda i: (_gappy(i), _ROWS),
    "nanargmin nanargmax nancumsum": lambda i: (_gappy(i), _ROWS),
    "nanprod nancumprod": lambda i: (1 + _gappy(i) / i.side, _ROWS),
    "average": lambda i: (i.x, {"axis": 1, "weights": i.unit}),
    "cov corrcoef": lambda i: (i.x[: max(i.side // 8, 2)],),
    "bincount": lambda i: (_keys(i),),
    "histogram histogram_bin_edges": lambda i: (i.x, 100),
    "histogram2d": lambda i: (i.flat, i.y.ravel(), 30),
    "histogramdd": lambda i: (i.x.reshape(-1, 2), 30),
    "digitize": lambda i: (i.x, np.sort(_taps(i))),
    # Order and sets.
    "partition argpartition": lambda i: (i.x, i.side // 2),
    "lexsort": lambda i: (i.x.reshape(2, -1),),
    "sort_complex": lambda i: (i.waves,),
    "unique": lambda i: (i.picks, {"return_counts": True}),
    "intersect1d union1d setdiff1d setxor1d": lambda i: (i.flat, i.y.ravel()[::2]),
    # Sampled functions and polynomials.
    "convolve correlate": lambda i: (i.flat, _taps(i)),
    "interp": lambda i: (i.x, np.sort(i.row), i.y[0]),
    "gradient trapezoid": lambda i: (i.x,),
    "unwrap": lambda i: (i.x * 2,),
    "polyval": lambda i: (i.flat[:8], i.x),
    "polyadd polysub": lambda i: (i.flat, i.row),
    "polymul": lambda i: (i.flat, _taps(i)),
    "polydiv": lambda i: (i.row, [4.0, 1.0]),
    "polyder polyint": lambda i: (i.flat,),
    "polyfit": lambda i: (i.flat[: i.side * 64], i.y.ravel()[: i.side * 64], 3),
    "poly roots": lambda i: (_taps(i),),
    "vander": lambda i: (i.flat[: i.side**2 // 8], 8),
    "bartlett blackman hamming hanning": lambda i: (i.side**2,),
    "kaiser": lambda i: (i.side**2, 8.0),
    # Arrays from positions.
    "logspace geomspace": lambda i: (1.0, 2.0, i.side**2),
    "identity tri tril_indices triu_indices diag_indices": lambda i: (i.side,),
    "tril_indices_from triu_indices_from diag_indices_from": lambda i: (i.x,),
    "indices": lambda i: (i.shape,),
    "fromfunction": lambda i: (lambda a, b: a + b, i.shape),
    "mask_indices": lambda i: (i.side, np.triu),
    "ix_": lambda i: (i.picks[0], i.picks[1]),
    "diag diagflat": lambda i: (i.row,),
    # Views and copies.
    "atleast_1d atleast_2d atleast_3d fliplr flipud rot90 asfortranarray": lambda i: (i.x,),
    "ascontiguousarray asarray_chkfinite require ediff1d": lambda i: (i.x,),
    "rollaxis": lambda i: (i.x, 1),
    "lib.stride_tricks.sliding_window_view": lambda i: (i.x, (2, 2)),
    "lib.stride_tricks.as_strided": lambda i: (i.x, (2, 2), (4, 4)),
    "split array_split hsplit vsplit": lambda i: (i.x, 2),
    "dsplit": lambda i: (i.x[None], 2),
    "append": lambda i: (i.x, i.y),
    "dstack column_stack": lambda i: ([i.x, i.y],),
    "block": lambda i: ([[i.x, i.y]],),
    "delete": lambda i: (i.x, 1, _ROWS),
    "insert": lambda i: (i.x, 1, 5.0, _ROWS),
    "resize": lambda i: (i.row[:3], i.shape),
    "trim_zeros": lambda i: (i.flat,),
    "pad": lambda i: (i.x, 2, "mean"),
    # Selecting and writing.
    "argwhere": lambda i: (i.x > 0,),
    "choose": lambda i: (i.whole % 2, np.stack([i.x, i.y])),
    "compress": lambda i: (i.row > 0, i.x, {"axis": 0}),
    "extract": lambda i: (i.x > 0, i.x),
    "select": lambda i: ([i.x > 1, i.x < 0], [i.x, i.y]),
    "piecewise": lambda i: (i.x, [i.x > 0], [lambda v: v * 2, 1]),
    "apply_along_axis": lambda i: (lambda v: v.sum(), 1, i.x),
    "apply_over_axes": lambda i: (lambda v, axis: v.sum(axis), i.unit, [0, 1]),
    "copyto": lambda i: (i.x, i.y, {"where": i.x > 0}),
    "put": lambda i: (i.x, i.picks * i.side + i.picks.T, 1.0),
    "putmask place": lambda i: (i.x, i.x > 0, i.row),
    "put_along_axis": lambda i: (i.x, i.picks, 1.0, 1),
    "fill_diagonal": lambda i: (i.x, 1.0),
    # Linear algebra.
    "linalg.cond linalg.tensorinv": lambda i: (i.matrix, 1),
    "linalg.lstsq": lambda i: (i.x[:, : len(i.matrix)], i.row),
    "linalg.tensorsolve": lambda i: (i.matrix, i.matrix[0]),
    "linalg.multi_dot": lambda i: ([i.x, i.y, i.x[:, :2]],),
    # Random numbers.
    "random.uniform random.normal random.lognormal random.laplace random.logistic random.gumbel": (
        lambda i: (0.0, 1.0, i.shape)
    ),
    "random.exponential random.rayleigh random.weibull random.pareto random.power random.zipf "
    "random.chisquare random.standard_t random.standard_gamma random.poisson": lambda i: (
        3.0,
        i.shape,
    ),
    "random.standard_cauchy random.standard_exponential": lambda i: (i.shape,),
    "random.geometric random.logseries": lambda i: (0.3, i.shape),
    "random.gamma random.beta random.f random.wald random.vonmises random.noncentral_chisquare": (
        lambda i: (2.0, 3.0, i.shape)
    ),
    "random.triangular random.noncentral_f": lambda i: (1.0, 2.0, 4.0, i.shape),
    "random.binomial random.negative_binomial": lambda i: (100, 0.3, i.shape),
    "random.hypergeometric": lambda i: (50, 70, 40, i.shape),
    "random.dirichlet": lambda i: (np.arange(1.0, 5), i.side**2 // 4),
    "random.multinomial": lambda i: (100, [0.1, 0.2, 0.3, 0.4], i.side**2 // 4),
    "random.multivariate_hypergeometric": lambda i: ([10, 20, 30, 40], 50, i.side**2 // 4),
    "random.multivariate_normal": lambda i: ([0.0] * 4, np.eye(4).tolist(), i.side**2 // 4),
    "random.choice": lambda i: (i.row, i.shape),
    "random.permutation random.shuffle": lambda i: (i.flat,),
    "random.permuted": lambda i: (i.x, _ROWS),
}
RECIPES = {PREFIX + name: recipe for names, recipe in _RECIPES.items() for name in names.split()}

UNCOMPARED = tuple(PREFIX + name for name in ("random.", "partition", "argpartition", "roots"))
"""Two right libraries may give these in different orders."""
