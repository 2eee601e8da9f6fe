"""Seeded calls of each function of `crosswire.numpy`.

A recipe has a function's leading arguments, and the names of all its keywords. Each keyword's
values come from the `Draw` method of that name, unless the recipe lists its own.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import pytest

DTYPES = "? i1 u1 i2 i4 u4 i8 u8 f2 f4 f4 f8 f8 c8 c16".split()  # noqa: SIM905
# A negative float that is cast to an unsigned integer has no defined value.
TARGETS = "? i1 i4 i8 f2 f4 f8 f8 c16".split()  # noqa: SIM905
SHAPES = [(), (0,), (1,), (4,), (4,), (3, 4), (3, 4), (3, 3), (1, 4), (0, 4), (2, 3, 4), (2, 1, 4)]
LAYOUTS = [lambda x: x] * 3 + [lambda x: x.T, lambda x: x[::-1] if x.ndim else x]


@dataclass
class OnDevice:
    """An argument that is an `Array` for Crosswire: a view of some values."""

    values: np.ndarray
    layout: object = LAYOUTS[0]


class Draw:
    """Random arguments, some of them bad. The first array fixes what the others must fit."""

    def __init__(self, rng):
        self.rng, self.shape, self.integers = rng, (), False

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def values(self, shape, dtype=None, special=True):
        dtype = np.dtype(dtype or self.pick(*DTYPES))
        values = np.asarray(self.rng.integers(0 if dtype.kind in "bu" else -3, 4, shape))
        if dtype.kind in "fc":
            values = np.asarray(values * 0.75)
            if special and values.size and dtype.kind == "f" and self.rng.random() < 0.2:
                values.flat[-1] = self.pick(np.nan, np.inf, -np.inf)
        elif dtype.itemsize == 1 and self.rng.random() < 0.3:
            values = values * 40  # Sums and products of these overflow.
        if dtype.kind == "c":
            values = values + 1j * self.rng.integers(1, 3, shape)
        return np.asarray(values).astype(dtype)

    def placed(self, values):
        layout = self.pick(*LAYOUTS)
        return OnDevice(layout(values).copy(), layout)

    def array(self, *shapes, dtype=None, special=True):
        self.shape = self.pick(*shapes or SHAPES)
        values = self.values(self.shape, dtype, special)
        self.integers = values.dtype.kind in "biu"
        return self.placed(values)

    def any_form(self, values):
        """As an array on the device or the host, a list, or a scalar of NumPy or Python."""
        return self.pick(
            self.placed(values), self.placed(values), values, values.tolist(), values[()]
        )

    def like(self, dtype=None):
        return self.any_form(self.values(self.shape, dtype))

    def operand(self):
        if self.rng.random() < 0.1:
            return self.pick(300, -1, [1, 2, 3, 4, 5], 2**40 if self.integers else 2)
        return self.any_form(self.values(self.pick(self.shape, self.shape[-1:], (), ())))

    def pair(self):
        first = self.array()
        return self.pick(lambda *x: x, lambda *x: x[::-1])(first, self.operand())

    def factors(self):
        left, right = self.pick(
            *[((4,), (4,)), ((3, 4), (4,)), ((3, 4), (4, 2)), ((2, 3, 4), (2, 4, 2))],
            *[((3, 0), (0, 2)), ((3, 4), ()), ((3, 4), (3, 4)), ((4,), (4, 2))],
        )
        return self.array(left, special=False), self.any_form(self.values(right, special=False))

    def matrix(self, square=True):
        """Mostly well conditioned, with distinct eigenvalues."""
        shapes = [(3, 3), (3, 3), (2, 3, 3), (1, 1), (0, 0), (3,), (4, 3)]
        self.shape = shape = self.pick(*shapes, *[(4, 3), (2, 3, 4)] * (not square))
        values = self.values(shape, special=False)
        if len(shape) > 1 and values.dtype.kind != "b":
            values = (
                np.clip(values.real, -2, 2).astype(values.dtype) if values.itemsize == 1 else values
            )
            diagonal = np.eye(*shape[-2:]) * (12 + 12 * np.arange(shape[-1]))
            values = values + diagonal.astype(values.dtype)
        elif len(shape) > 1:
            values = np.broadcast_to(np.eye(*shape[-2:], dtype=bool), shape).copy()
        return self.placed(values)

    def positions(self, shape, stop=2):
        dtype = self.pick("i8", "i8", "i8", "i4", "u1", "?", "f8")
        return self.any_form(np.asarray(self.rng.integers(0, stop, shape)).astype(dtype))

    def one_axis(self):
        return self.pick(0, 0, -1, -1, 1, np.int64(0), 3)

    def axis(self):
        return self.pick(*[self.one_axis() for _ in range(5)], None, (0, -1), (), [0], (0,))

    def dtype(self):
        return self.pick(None, *TARGETS)

    def flag(self):
        return self.pick(True, False)

    keepdims = subok = include_initial = equal_nan = invert = upper = flag
    full_matrices = compute_uv = sparse = flag

    def out(self):
        return True  # The test makes the array, once NumPy has given the result's shape.

    def where(self):
        return self.any_form(
            self.values(self.pick(self.shape, self.shape[-1:]), self.pick(*"????b"))
        )

    def initial(self):
        return self.pick(1, 2, -1, 2.5, np.int8(2))

    def ddof(self):
        return self.pick(0, 1, 1, 0.5, 4)

    correction = ddof

    def order(self):
        return self.pick(*"CCFFAKX")

    def casting(self):
        return self.pick("no", "safe", "same_kind", "unsafe", "unsafe")

    def copy(self):
        return self.pick(True, False, None)

    def offset(self):
        return self.pick(0, 1, -1, 9)

    k = decimals = offset
    axis1 = axis2 = one_axis

    def new_shape(self):
        return self.pick((), 3, (2, 3), [0, 2], (2, 3, 4), -1)

    def device(self):
        return None

    def norm(self):
        return self.pick(None, "backward", "ortho", "forward", "other")

    def ord(self):
        return self.pick(None, 0, 1, 2, -1, -2, 3, np.inf, -np.inf, "fro", "nuc")

    def kind(self):
        return self.pick(None, "stable", "mergesort", "other")

    def rtol(self):
        return self.pick(None, 0.5, 1e-3, np.float32(0.5))

    rcond = tol = rtol

    def hermitian(self):
        return self.rng.random() < 0.2

    def UPLO(self):
        return self.pick(*"LUUuX")


@dataclass
class Recipe:
    leading: object
    keywords: str = ""
    own: dict = field(default_factory=dict)

    @property
    def names(self):
        return [*self.keywords.split(), *self.own]

    def draw(self, rng):
        draw = Draw(rng)
        args = self.leading(draw)
        chosen = [name for name in self.names if rng.random() < 1 / (1 + len(self.names))]
        kwargs = {}
        for name in chosen:
            own = self.own.get(name)
            if isinstance(own, tuple):
                kwargs[name] = draw.pick(*own)
            else:
                kwargs[name] = getattr(draw, name)() if own is None else own(draw)
        if "mode" in kwargs and "linear_ramp" in self.own["mode"]:
            own = PAD_MODES.get(kwargs["mode"], {})
            kwargs |= {name: draw.pick(*values) for name, values in own.items()}
        if "weights" in kwargs and "method" in self.own and rng.random() < 0.9:
            kwargs["method"] = "inverted_cdf"
        return args if isinstance(args, tuple) else (args,), kwargs


def each(names, leading, keywords="", **own):
    return dict.fromkeys(names.split(), Recipe(leading, keywords, own))


def several(d):
    return [d.array(), *[d.like() for _ in range(d.pick(0, 1, 2))]]


def finite(d):
    return d.array(special=False)


def spectrum(d):
    """NumPy pads an empty one with whatever its memory held."""
    return d.array(*[shape for shape in SHAPES if 0 not in shape], special=False)


def ascending(d):
    values = np.sort(d.values(d.pick((4,), (4,), (0,), (2, 2))))
    return d.placed(values), d.any_form(d.values(d.pick((), (3,), (2, 2))))


def subscripts(d):
    text, *shapes = d.pick(
        *[("ii->i", (3, 3)), ("ij->ji", (3, 4)), ("ji", (3, 4)), ("ii", (3, 3)), ("", ())],
        *[("...i->...", (3, 4)), ("i,i", (4,), (4,)), ("ij,jk", (3, 4), (4, 2))],
        *[("i,->i", (4,), ()), ("i,j,j->i", (3,), (4,), (4,)), ("ij,ij", (3, 4), (4, 3))],
    )
    others = [d.any_form(d.values(shape, special=False)) for shape in shapes[1:]]
    return text, d.array(shapes[0], special=False), *others


def source(d):
    return d.any_form(d.values(d.pick(*SHAPES)))


def triples(d):
    return d.array((3,), (2, 3), (2, 4), special=False), d.any_form(d.values((3,), special=False))


def vector(d, *lengths, **options):
    return d.array(*[(n,) for n in lengths or (0, 1, 4, 4, 7, 7)] * 3, (), (2, 2), **options)


def vectors(d):
    return vector(d, special=False), d.any_form(d.values((d.pick(1, 2, 3, 4, 9),), special=False))


def real(d, *shapes):
    return d.array(*shapes, dtype=d.pick(*"i1 u1 i4 i8 f2 f4 f8 f8".split()))  # noqa: SIM905


def weights(d, *shapes):
    values = d.rng.integers(-(d.rng.random() < 0.05), 4, d.pick(*shapes or (d.shape, d.shape[-1:])))
    return d.any_form(np.asarray(values).astype(d.pick("i8", "f4", "f8")))


def mask(d):
    return d.any_form(d.values(d.shape, "?"))


def indices(d, stop=3):
    values = d.rng.integers(-2, stop, d.pick((), (1,), (3,), (3,), (0,)))
    return d.any_form(np.asarray(values))


def edges(d):
    rising = [-2, -0.75, 0, 0, 1.6, 2.25]
    return d.any_form(np.array(d.pick(rising, rising, rising[::-1], [0, 1, 3], [1, 0, 2], [1])))


def fractions(top):
    choices = 0.5, 0.3, 0, 1, 1.5, [0.1, 0.5, 0.75], np.float32(0.25), []

    def draw(d):
        q = np.asarray(d.pick(*choices)) * top
        return d.array(*SHAPES[1:]), d.pick(d.any_form(np.asarray(q)), q.tolist())

    return draw


def sample(d):
    return d.array((40,), (40,), (4, 5), (0,), (1,), dtype=d.pick("i1", "u1", "i8", "f4", "f8"))


def ends(d):
    choices = 1, 2.5, 3, -2, 0, 1j, np.float32(2), [1, 2], d.placed(np.array([[1.5], [4.0]]))
    return d.pick(*choices), d.pick(*choices[:3], *choices)


def table(d):
    n = d.pick(1, 3, 5, 5, 0)
    points = np.sort(d.rng.permutation(np.arange(-4, 5))[:n]) * d.pick(1, 0.75)
    return real(d), d.any_form(points), d.any_form(d.values((n,)))


def spaced(d):
    f = d.array((5,), (3, 4), (3, 4), (2, 3, 4), (), special=False)
    own = [d.any_form(np.arange(n) ** d.pick(1, 2, 1.5)) for n in d.shape]
    return f, *d.pick((), (), (2,), (0.5,), own, own, own[-1:], [np.float32(2)] * len(own))


def blocks(d):
    a, b = d.array((2, 2), (2,), ()), d.like()
    return (d.pick(a, [a, b], [[a, b], [b, a]], [[a], [b]], [[[a]], [[b]]], [a, [b]], [a, 1], []),)


def conditions(d, extra=0):
    d.array()
    count = d.pick(0, 1, 2, 2, 3)
    return [mask(d) for _ in range(count)], [d.operand() for _ in range(count + extra)]


def pieces(d):
    x, functions = d.array(dtype=d.pick("i8", "f4", "f8")), [lambda v: v * 2, 5, lambda v: -v]
    return x, [mask(d) for _ in range(d.pick(1, 2))], functions[: d.pick(1, 2, 2, 3)]


def target(d, *shapes):
    return d.array(*shapes, dtype=d.pick(*TARGETS))


def to_write(d):
    return d.any_form(d.values(d.pick((), (1,), (2,), (5,), (0,)), d.pick("?", "i1", "f4"), False))


PAD_MODES = {
    "constant": {"constant_values": (1, (2, 3), 2.5)},
    "linear_ramp": {"end_values": (0, 4, (8, 2))},
    **{
        mode: {"stat_length": (None, 2, (1, 3))}
        for mode in ("maximum", "minimum", "mean", "median")
    },
    **{mode: {"reflect_type": ("even", "odd", "odd")} for mode in ("reflect", "symmetric")},
    "edge": {},
    "wrap": {},
}


def fit(d):
    x = np.arange(d.pick(8, 8, 8, 0)) * d.pick(1, 0.5)
    d.shape = x.shape
    y = d.values(d.pick(x.shape, (*x.shape, 2)), d.pick("i8", "f8"), False)
    return d.placed(x), d.any_form(y), d.pick(0, 1, 2, -1)


def system(d):
    a = d.matrix(False)
    return a, d.any_form(d.values(d.shape[:1] + d.pick((), (2,)), special=False))


def chain(d):
    shapes = [d.pick((2, 3), (3,)), (3, 5), (5, 1), (1, 4)][: d.pick(1, 2, 3, 4, 4)]
    return ([d.array(shape, special=False) for shape in shapes],)


def tensor(d):
    values = np.eye(6) * 9 + d.values((6, 6), "f8", False) / 4
    return d.placed(values.reshape(d.pick((2, 3, 6), (2, 3, 3, 2), (6, 6))).astype(d.pick(*"fdl")))


def scattered(d):
    a = d.array((4,), (3, 4), (3, 4), (500,), special=False)
    places = d.rng.integers(-3, 3, d.pick((5,), (5,), (2, 4), (0,)))
    form = d.pick(*[lambda i: i] * 3, lambda i: (..., i), lambda i: (i, [1])[: len(d.shape)])
    plain = d.pick(slice(2), 1, d.values(d.shape, "?"))
    key, on_host = d.pick(*[(form(d.any_form(places)), form(places))] * 3, (plain, plain))
    # NumPy 2.4 reads past the end of a vector of values that it must broadcast.
    shape = d.pick((), np.empty(d.shape)[on_host].shape)
    return a, key, d.any_form(d.values(shape, d.pick(*[a.values.dtype] * 2, None), False))


array, pair, factors, matrix = Draw.array, Draw.pair, Draw.factors, Draw.matrix
FOLD, JOIN = "axis out keepdims where", "dtype casting"
NEW = "dtype order device"
SPREAD = {"mean": lambda d: d.pick(0.5, d.any_form(d.values(d.shape, "f2", False)))}
QUANTILE_METHODS = (
    *("linear", "lower", "higher", "nearest", "midpoint", "hazen", "weibull", "other"),
    *("inverted_cdf", "averaged_inverted_cdf", "interpolated_inverted_cdf"),
    *("closest_observation", "median_unbiased", "normal_unbiased"),
)
QUANTILE = {
    "axis": (None, 0, -1, 1, (0, -1), [0]),
    "method": QUANTILE_METHODS,
    "overwrite_input": (False,),
    "weights": weights,
}
RULES = "auto", "fd", "doane", "scott", "rice", "sturges", "sqrt", "stone", "other"
BINS = {
    "bins": lambda d: d.pick(1, 4, 7, 0, edges(d), edges(d), d.pick(*RULES), d.pick(*RULES)),
    "range": (None, (-1, 2), (0.5, 0.5), (2, 1), (-1.5, np.float32(3))),
    "weights": lambda d: weights(d, d.shape),
}
GRID_BINS = {
    "bins": lambda d: d.pick(3, [2, 4], [edges(d), 2], [0, 1, 2]),
    "range": (None, [(-1, 2), (0, 1)], [None, (0, 3)]),
    "weights": lambda d: weights(d, (20,)),
    "density": (True, False),
}
SPACED = {"num": (0, 1, 2, 5, -1), "endpoint": (True, False), "axis": (0, -1, 1)}
FLOAT = {"dtype": (None, "f4", "f8", "c16")}
COUNT = lambda d: d.pick(0, 1, 3, 4, 4, -1)  # noqa: E731
SORT = {"stable": (None, True), "order": (None,)}
if np.lib.NumpyVersion(np.__version__) >= "2.5.0":
    SORT["descending"] = (None, False, True)
TOLERANCES = {"rtol": (0, 0.5, [0.5]), "atol": (0, 1.0, np.float32(1))}
ONE_AXIS = {"axis": lambda d: d.pick(None, d.one_axis(), d.one_axis())}
PAIRED_AXES = {"axes": (0, 1, 1, 2, (-1, 0), ([0], [0]), ([], []))}
LENGTH = {"n": (None, 1, 3, 6, 0), "axis": Draw.one_axis}
MANY_AXES = {
    "s": (None, (2, 3), (-1, 4), [5]),
    "axes": (None, (0, 1), (-1, 0), [0], (0, 0), (), 0),
}

NUMPY = {
    **each("sum prod nansum nanprod", array, f"{FOLD} dtype initial"),
    **each("min max amin amax nanmin nanmax", array, f"{FOLD} initial"),
    **each("any all", array, FOLD),
    **each("mean nanmean", array, f"{FOLD} dtype"),
    **each("var std nanvar nanstd", array, f"{FOLD} dtype ddof correction", **SPREAD),
    **each("argmin argmax nanargmin nanargmax ptp", array, "axis out keepdims"),
    **each("count_nonzero", array, "axis keepdims"),
    **each("cumsum cumprod nancumsum nancumprod", array, "axis dtype out"),
    **each("cumulative_sum cumulative_prod", array, "axis dtype out include_initial"),
    # Elementwise functions and products.
    **each(
        "clip",
        lambda d: (
            d.array(),
            *[d.pick(None, d.operand(), d.operand()) for _ in range(d.pick(0, 1, 2, 2, 2))],
        ),
        "out",
        min=Draw.operand,
        max=Draw.operand,
    ),
    **each("round around", array, "decimals out"),
    **each("isclose allclose", pair, "equal_nan", **TOLERANCES),
    **each("array_equal", lambda d: d.pick(d.pair(), (d.array(),) * 2), "equal_nan"),
    **each("dot outer", factors, "out"),
    **each("tensordot", factors, **PAIRED_AXES),
    **each("trace", array, "offset axis1 axis2 dtype out"),
    **each("einsum", subscripts, "out dtype casting order", optimize=(False,)),
    # New arrays. The test adds `like=` where no array is given.
    **each("empty zeros ones", lambda d: (d.new_shape(),), NEW),
    **each("full", lambda d: (d.new_shape(), d.operand()), NEW),
    **each("empty_like zeros_like ones_like", array, f"{NEW} subok", shape=Draw.new_shape),
    **each(
        "full_like",
        lambda d: (d.array(dtype=d.pick(*TARGETS)), d.operand()),
        f"{NEW} subok",
        shape=Draw.new_shape,
    ),
    **each("copy", array, "order subok"),
    **each("astype", lambda d: (d.array(), d.dtype()), "device", copy=(True, False)),
    **each(
        "array",
        lambda d: (source(d),),
        "dtype order subok",
        copy=(True, None),
        ndmin=(0, 2),
        ndmax=(0,),
    ),
    **each("asarray asanyarray", lambda d: (source(d),), NEW, copy=(True, None)),
    **each(
        "arange",
        lambda d: d.pick((4,), (1, 5), (5, 0, -2), (0.5, 3), (0, 2, 0.5), (np.int8(3),), (0, 3, 0)),
        "dtype device",
    ),
    **each("eye", lambda d: d.pick(0, 3, 3, -1), f"{NEW} k", M=(None, 2, 4)),
    **each(
        "meshgrid",
        lambda d: tuple(several(d)),
        "sparse",
        copy=(True, False),
        indexing=("xy", "ij", "ji"),
    ),
    # Joining.
    **each(
        "concatenate concat stack",
        lambda d: (d.pick(several(d), several(d), d.array()),),
        f"{JOIN} out",
        **ONE_AXIS,
    ),
    **each("vstack row_stack hstack", lambda d: (d.pick(several(d), several(d), d.array()),), JOIN),
    **each(
        "diff",
        array,
        n=(0, 1, 2, 9, -1),
        axis=Draw.one_axis,
        prepend=Draw.operand,
        append=Draw.operand,
    ),
    **each(
        "repeat",
        lambda d: (d.array(), d.pick(2, 0, -1, d.positions(d.pick((), (1,), (4,)), 3))),
        **ONE_AXIS,
    ),
    **each("roll", lambda d: (d.array(), d.pick(1, -5, (1, 2), np.int64(2), [1])), "axis"),
    **each(
        "pad",
        lambda d: (d.array(), d.pick(1, (0, 2), [[3, 1]], 7, -1, 1.5, ())),
        mode=(*PAD_MODES, "other"),
    ),
    **each("tile", lambda d: (d.array(), d.pick(1, 2, 0, (2, 1), (), [1, 1, 1, 2], -1))),
    **each("tril triu", array, "k"),
    # Sorting, searching and selecting.
    **each("sort", array, "kind", **ONE_AXIS, **SORT),
    **each(
        "argsort",
        lambda d: d.placed(
            d.rng.permutation(12).reshape(d.pick(-1, (3, 4))).astype(d.pick(*DTYPES[1:]))
        ),
        "kind",
        **ONE_AXIS,
        **SORT,
    ),
    **each(
        "searchsorted",
        ascending,
        side=("left", "right", "other"),
        sorter=(None, [0, 1, 2, 3], [0.0]),
    ),
    **each(
        "unique",
        array,
        "equal_nan",
        return_index=(True,),
        return_inverse=(True,),
        return_counts=(True,),
        axis=(None, 0),
        sorted=(True,),
    ),
    **each("unique_all unique_counts unique_inverse unique_values nonzero flatnonzero", array),
    **each("isin", pair, "invert", assume_unique=(False,), kind=(None, "sort")),
    **each("where", lambda d: (d.array(), *[d.operand() for _ in range(d.pick(0, 1, 2, 2, 2, 2))])),
    **each(
        "take",
        lambda d: (
            d.array((4,), (3, 4), (2, 3, 4), (0, 4), ()),
            d.positions(d.pick((), (3,), (0,), (2, 2)), 1 + bool(d.shape)),
        ),
        "out",
        mode=("raise", "wrap", "clip"),
        **ONE_AXIS,
    ),
    **each("take_along_axis", lambda d: (d.array((4,), (3, 4)), d.positions(d.shape)), **ONE_AXIS),
    **each(
        "unravel_index",
        lambda d: (
            d.placed(abs(d.values(d.pick((), (3,)), d.pick("i8", "u1", "f8"), False))),
            d.pick((2, 3), (2, 3), 4, (2,), ()),
        ),
        order=("C", "C", "F"),
    ),
    **each(
        "ravel_multi_index",
        lambda d: (
            (d.array((3,), (), dtype="u4"), d.positions(d.shape)),
            d.pick((4, 2), (4, 2), (4, 3), (4, 5), (2, 2), (4,)),
        ),
        mode=("clip",),
        order=("F",),
    ),
    # Views, and questions.
    **each(
        "reshape", lambda d: (d.array(), d.pick(-1, -1, (2, -1), (4, 3), (), [1, -1])), "order copy"
    ),
    **each("ravel", array, "order"),
    **each("transpose permute_dims", array, axes=(None, (1, 0), [0], (2, 0, 1), ())),
    **each("swapaxes", lambda d: (d.array(), d.one_axis(), d.one_axis())),
    **each(
        "moveaxis", lambda d: (d.array(), *d.pick((d.one_axis(), d.one_axis()), ([0, 1], (-1, 0))))
    ),
    **each("squeeze flip size", array, "axis"),
    **each("expand_dims", lambda d: (d.array(), d.axis())),
    **each("diagonal", array, "offset axis1 axis2"),
    **each("unstack", array, axis=Draw.one_axis),
    **each(
        "broadcast_to", lambda d: (d.array(), d.pick(d.shape, (2, *d.shape), (2, 3, 4), 4)), "subok"
    ),
    **each("broadcast_arrays", pair, "subok"),
    **each("matrix_transpose real imag shape ndim iscomplexobj isrealobj isfortran", array),
    **each(
        "result_type",
        lambda d: (
            d.array(),
            *[d.pick(1, 1.0, 1j, np.int16(1), d.pick(*DTYPES), d.array()) for _ in range(2)],
        ),
    ),
    **each("can_cast", lambda d: (d.array(), d.pick(*DTYPES)), "casting"),
    **each(
        "shares_memory may_share_memory",
        lambda d: (x := d.array(), d.pick(x, d.array(), d.values((3,)))),
        max_work=(-1,),
    ),
    **each("common_type", lambda d: (d.array(), d.array())),
    **each("min_scalar_type flipud fliplr atleast_1d argwhere iscomplex isreal i0", array),
    **each("atleast_2d atleast_3d", lambda d: tuple(several(d))),
    **each("rot90", array, k=(0, 1, 2, 3, -1, 6), axes=((0, 1), (1, 0), (-1, 0), (0, 0))),
    **each("rollaxis", lambda d: (d.array(), d.one_axis()), start=(0, 1, 2, 3, -1, -3)),
    **each("ascontiguousarray asfortranarray", lambda d: (source(d),), "dtype"),
    **each("asarray_chkfinite", array, "dtype order"),
    **each("require", array, "dtype", requirements=(None, "C", ["F", "W"], ["A"], "CF")),
    # Elementwise functions.
    **each("fix isposinf isneginf", array, "out"),
    **each("sinc", array),
    **each("angle", array, deg=(True, False)),
    **each("real_if_close", array, tol=(100, 0.5, 1e20)),
    **each("array_equiv", lambda d: d.pick(d.pair(), (d.array(),) * 2)),
    **each("nan_to_num", array, copy=(True, False), nan=(0, 2.5), posinf=(None, 7), neginf=(-7.0,)),
    **each(
        "packbits",
        lambda d: d.array((11,), (3, 8), (0, 4), (), dtype=d.pick(*"?Blf")),
        bitorder=("big", "little", "other"),
        **ONE_AXIS,
    ),
    **each(
        "unpackbits",
        lambda d: d.array(dtype=d.pick(*"BBBb")),
        bitorder=("big", "little"),
        count=lambda d: d.pick(None, 0, -3, -99, *[5, 40] * (0 not in d.shape)),
        **ONE_AXIS,
    ),
    **each("inner vdot kron", lambda d: d.pick(d.factors(), (finite(d), finite(d)))),
    **each("cross", triples, axisa=(-1, 0), axisb=(-1, 0), axisc=(-1, 0), axis=(None, -1, 0)),
    # Arrays from positions.
    **each("linspace", ends, "dtype device", retstep=(True, False), **SPACED),
    **each("logspace", ends, base=(2, 0.5, [2.0, 3.0]), **SPACED, **FLOAT),
    **each("geomspace", ends, **SPACED, **FLOAT),
    **each("identity", COUNT, "dtype"),
    **each("tri", COUNT, "k dtype", M=(None, 2, 6)),
    **each("indices", lambda d: (d.pick((), (3,), (2, 3), (2, 0, 1), (-1,)),), "dtype sparse"),
    **each("fromfunction", lambda d: (lambda i, j: i * 2 + j, d.pick((2, 3), (0, 1))), "dtype"),
    **each(
        "ix_",
        lambda d: tuple(d.positions(d.pick((3,), (2,), (0,), ())) for _ in range(d.pick(1, 2))),
    ),
    **each("vander", vector, N=(None, 0, 1, 3), increasing=(True, False)),
    **each("diag_indices", COUNT, ndim=(1, 3)),
    **each("diag_indices_from", lambda d: d.array((3, 3), (2, 2, 2), (3, 4), (3,))),
    **each("tril_indices triu_indices", COUNT, "k", m=(None, 0, 2, 6)),
    **each("tril_indices_from triu_indices_from", array, "k"),
    **each("mask_indices", lambda d: (COUNT(d), d.pick(np.triu, np.tril)), "k"),
    **each(
        "bartlett blackman hamming hanning", lambda d: d.pick(0, 1, 2, 7, 12, -1, np.uint8(5), 4.0)
    ),
    **each("kaiser", lambda d: (d.pick(0, 1, 2, 7, 12), d.pick(0, 5, 8.6, 30.0))),
    **each("diag diagflat", array, "k"),
    # Cutting and editing.
    **each(
        "split array_split",
        lambda d: (d.array(), d.pick(1, 2, 3, 0, [1], [3, 1, 9], [], indices(d))),
        axis=Draw.one_axis,
    ),
    **each("hsplit vsplit dsplit", lambda d: (d.array(), d.pick(1, 2, [1, 2]))),
    **each("dstack column_stack", lambda d: (several(d),)),
    **each("block", blocks),
    **each("append", lambda d: (d.array(), d.pick(d.like(), d.operand())), **ONE_AXIS),
    **each(
        "delete",
        lambda d: (
            d.array(),
            d.pick(
                indices(d),
                indices(d, 9),
                slice(1, 3),
                slice(None, None, -2),
                slice(3, 1),
                d.where(),
            ),
        ),
        **ONE_AXIS,
    ),
    **each(
        "insert",
        lambda d: (
            target(d, (4,), (4,), (3, 4), (3, 4), (2, 3, 4)),
            d.pick(
                indices(d), indices(d), indices(d, 9), slice(1, 4), np.array([True, False, True])
            ),
            d.pick(1, 1, to_write(d), d.values(d.shape[-1:], "i1")),
        ),
        **ONE_AXIS,
    ),
    **each("resize", lambda d: (d.array(), d.new_shape())),
    **each(
        "trim_zeros", lambda d: d.array(dtype=d.pick(*"??bd")), "axis", trim=("fb", "f", "B", "x")
    ),
    **each("ediff1d", array, to_end=Draw.operand, to_begin=Draw.operand),
    # Selecting by conditions, and writing.
    **each(
        "choose",
        lambda d: (
            d.array(dtype=d.pick(*"?BBlf")),
            [d.operand() for _ in range(d.pick(0, 2, 4, 4, 4, 9))],
        ),
        "out",
        mode=("raise", "wrap", "clip"),
    ),
    **each(
        "compress",
        lambda d: (
            d.any_form(d.values(d.pick((3,), (2,), (0,), (5,), ()), d.pick(*"?l"))),
            d.array((), (0,), (4,), (3, 4), (3, 4), (2, 3, 4)),
        ),
        "out",
        **ONE_AXIS,
    ),
    **each("extract", lambda d: (d.array(), d.like())),
    **each("select", conditions, default=Draw.operand),
    **each("piecewise", pieces),
    **each(
        "apply_along_axis",
        lambda d: (d.pick(np.sum, np.flip, lambda v: np.outer(v, v), len), d.one_axis(), finite(d)),
    ),
    **each(
        "apply_over_axes", lambda d: (d.pick(np.sum, np.cumsum), finite(d), d.pick(0, [0, -1], 1))
    ),
    **each("copyto", lambda d: (target(d), d.operand()), "casting where"),
    **each(
        "put", lambda d: (target(d), indices(d, 4), to_write(d)), mode=("raise", "wrap", "clip")
    ),
    **each(
        "putmask place", lambda d: (target(d), d.pick(mask(d), mask(d), d.where()), to_write(d))
    ),
    **each(
        "put_along_axis",
        lambda d: (
            target(d, (4,), (3, 4)),
            np.asarray(d.rng.integers(-2, 3, d.pick(d.shape, (1,) * len(d.shape)))),
            d.pick(1, d.values(d.shape, "i1")),
            d.pick(0, -1, 1),
        ),
    ),
    **each(
        "fill_diagonal",
        lambda d: (target(d, (3, 3), (7, 2), (2, 4), (2, 2, 2), (0, 0), (4,)), to_write(d)),
        wrap=(True, False),
    ),
    # Order, and sets.
    **each(
        "partition",
        lambda d: (d.array(), d.pick(0, 1, -1, [0, 2], 9, 1.0)),
        kind=("introselect", "other"),
        order=(None,),
        **ONE_AXIS,
    ),
    **each(
        "argpartition",
        lambda d: (d.array(), d.pick(0, 1, -1, [0, 2], 9)),
        kind=("introselect",),
        order=(None,),
        **ONE_AXIS,
    ),
    **each("lexsort", lambda d: (d.pick(tuple(several(d)), d.array()),), axis=Draw.one_axis),
    **each("sort_complex", array),
    **each("digitize", lambda d: (d.array(), edges(d)), right=(True, False)),
    **each(
        "intersect1d",
        lambda d: (d.array(), source(d)),
        assume_unique=(False,),
        return_indices=(True,),
    ),
    **each("union1d", lambda d: (d.array(), source(d))),
    **each("setdiff1d", lambda d: (d.array(), source(d)), assume_unique=(False,)),
    **each("setxor1d", lambda d: (d.array(), source(d)), assume_unique=(False, True)),
    # Statistics.
    **each("median nanmedian", array, "axis out keepdims", overwrite_input=(False,)),
    **each("quantile nanquantile", fractions(1), "out keepdims", **QUANTILE),
    **each("percentile nanpercentile", fractions(100), "out keepdims", **QUANTILE),
    **each("average", array, "axis keepdims", weights=weights, returned=(True,)),
    **each(
        "cov",
        finite,
        y=Draw.like,
        rowvar=(True, False),
        bias=(True,),
        ddof=(0, 2, 9, 0.5),
        fweights=lambda d: d.any_form(d.rng.integers(0, 4, d.shape[-1:])),
        aweights=lambda d: weights(d, d.shape[-1:]),
        **FLOAT,
    ),
    **each("corrcoef", finite, y=lambda d: d.like("f8"), rowvar=(True, False), **FLOAT),
    **each(
        "bincount",
        lambda d: vector(d, dtype=d.pick(*"?BBIIlf")),
        weights=Draw.like,
        minlength=(0, 2, 9, -1),
    ),
    **each("histogram_bin_edges", sample, **BINS),
    **each("histogram", sample, density=(True, False), **BINS),
    **each(
        "histogramdd",
        lambda d: (d.pick(real(d, (20, 2)), [real(d, (20,)), d.like("f8")]),),
        **GRID_BINS,
    ),
    **each("histogram2d", lambda d: (real(d, (20,), (20,), (0,)), d.like("f8")), **GRID_BINS),
    # Sampled functions, and polynomials.
    **each("convolve correlate", vectors, mode=("full", "same", "valid", "other")),
    **each("interp", table, left=(None, -7), right=(None, 2.5), period=(None, 16, -10.5, 0)),
    **each("gradient", spaced, "axis", edge_order=(1, 2, 2, 3)),
    **each("trapezoid", finite, x=lambda d: weights(d), dx=(2, 0.5), axis=Draw.one_axis),
    **each("unwrap", real, discont=(None, 4, 0.5), axis=Draw.one_axis, period=(3, 4, 2.0, 1.25)),
    **each("polyadd polysub polymul", vectors),
    **each("polydiv", lambda d: (vector(d, special=False), d.pick([1, 2], [4.0], [2, 0, 1, 1, 3]))),
    **each(
        "polyval",
        lambda d: (
            vector(d, special=False),
            d.any_form(d.values(d.pick((), (2, 3)), special=False)),
        ),
    ),
    **each("polyder", vector, m=(0, 1, 2, 9, -1)),
    **each("polyint", vector, m=(0, 1, 2, -1), k=(None, 3, [1, 2])),
    **each(
        "poly",
        lambda d: d.pick(vector(d, special=False), d.matrix(), d.placed(np.array([1j, -1j]))),
    ),
    **each(
        "roots",
        lambda d: d.placed(
            np.array(
                d.pick([1, -3, 2], [0, 2, 1, 3, 0], [0], [4], [1, 0, 1], [[1]]), d.pick(*"lfdD")
            )
        ),
    ),
    **each(
        "polyfit",
        fit,
        rcond=(None, 1e-9),
        full=(True,),
        w=lambda d: d.any_form(np.arange(1.0, 9)),
        cov=(True, "unscaled"),
    ),
}
STRIDE_TRICKS = each(
    "sliding_window_view",
    lambda d: (d.array(), d.pick(1, 2, 3, (2, 2), 0, (2, 1, 2), -1)),
    "axis subok",
    writeable=(False, True),
)
LINALG = {
    **each("inv det slogdet eig eigvals", matrix),
    **each("cholesky", matrix, "upper"),
    **each("eigh eigvalsh", matrix, "UPLO"),
    **each(
        "solve",
        lambda d: (
            d.matrix(),
            d.any_form(d.values(d.pick((3,), (3, 2), (2, 3, 1), ()), special=False)),
        ),
    ),
    **each("matrix_power", lambda d: (d.matrix(), d.pick(0, 1, 2, -1, np.int64(2), 1.5))),
    **each("qr", lambda d: d.matrix(False), mode=("reduced", "complete", "r", "raw", "other")),
    **each("svd", lambda d: d.matrix(False), "full_matrices compute_uv", hermitian=(False,)),
    **each("svdvals", lambda d: d.matrix(False)),
    **each("pinv", lambda d: d.matrix(False), "rcond rtol hermitian"),
    **each("matrix_rank", lambda d: d.matrix(False), "tol rtol hermitian"),
    **each("norm vector_norm", finite, "ord axis keepdims"),
    **each("matrix_norm", finite, "ord keepdims"),
    **each("matmul outer", factors),
    **each(
        "vecdot",
        lambda d: (finite(d), d.any_form(d.values(d.shape, special=False))),
        axis=Draw.one_axis,
    ),
    **each("cross", triples, axis=Draw.one_axis),
    **each("tensordot", factors, **PAIRED_AXES),
    **each("trace", array, "offset dtype"),
    **each("diagonal", array, "offset"),
    **each("matrix_transpose", array),
    **each("cond", matrix, p=(None, 1, -1, 2, -2, np.inf, "fro", "nuc")),
    **each("lstsq", system, rcond=(None, -1, 0.6)),
    **each("multi_dot", chain, "out"),
    **each("tensorinv", tensor, ind=(1, 2, 0)),
    **each(
        "tensorsolve",
        lambda d: (tensor(d), d.values(d.pick((2, 3), (6,)), "f8", False)),
        axes=(None, (2,), (-1,)),
    ),
}
FFT = {
    **each("fft ifft rfft ihfft", finite, "norm out", **LENGTH),
    # NumPy's own ignores an array that it is given as `out`.
    **each("hfft", spectrum, "norm", out=(None,), **LENGTH),
    **each("irfft", spectrum, "norm out", **LENGTH),
    **each("fftn ifftn rfftn fft2 ifft2 rfft2", finite, "norm out", **MANY_AXES),
    **each("irfftn irfft2", spectrum, "norm out", **MANY_AXES),
    **each("fftshift ifftshift", array, axes=Draw.axis),
    **each("fftfreq rfftfreq", lambda d: d.pick(1, 4, 7, 2.0), "device", d=(2, 0.1)),
}
METHODS = {
    **NUMPY,
    **each("astype", lambda d: (d.array(), d.dtype()), "order casting subok", copy=(True, False)),
    **each("var std", array, f"{FOLD} dtype ddof", **SPREAD),
    **each("copy flatten", array, "order"),
    **each("clip", array, "out", min=Draw.operand, max=Draw.operand),
    **each("transpose", lambda d: (d.array(), *d.pick((), (1, 0), ((1, 0),), (None,), (0,)))),
    **each(
        "reshape",
        lambda d: (d.array(), *d.pick((-1,), (2, -1), ((4, 3),), (), ((),))),
        "order copy",
    ),
    **each(
        "fill", lambda d: (d.array(dtype=d.pick(*TARGETS)), d.pick(1, 2.5, np.int8(2), d.operand()))
    ),
    **each("conj conjugate", array),
    **each("compress", lambda d: NUMPY["compress"].leading(d)[::-1], "out", **ONE_AXIS),
    **each("view", lambda d: d.array(dtype=d.pick(*"lfFD")), dtype=("f4", "f8")),
}
UFUNC = "out where dtype casting order subok"
PRODUCT = "out dtype casting order subok"
CORE_AXES = {"axis": (0, -1), "keepdims": (True,), "signature": ((None, None, "c16"),)}
BY_ARITY = {
    "unary": Recipe(array, UFUNC, {"signature": ((None, "f8"),)}),
    "binary": Recipe(pair, UFUNC, {"signature": ((None, None, "f8"),)}),
    "bits": Recipe(
        lambda d: (d.array(dtype=d.pick(*"?bBlf")), d.pick(d.like("B"), d.operand())),
        UFUNC,
        {"signature": ((None, None, "i8"),)},
    ),
    "operator": Recipe(pair),
    "matmul": Recipe(factors, PRODUCT, {**CORE_AXES, "axes": ([(1, 0), (0, 1), (0, 1)],)}),
    "vecdot": Recipe(LINALG["vecdot"].leading, PRODUCT, {**CORE_AXES, "axes": ([0, 0],)}),
    "reduce": Recipe(array, f"{FOLD} initial", {"dtype": (None, None, "f8", "?")}),
    "accumulate": Recipe(array, "axis dtype out"),
    "reduceat": Recipe(
        lambda d: (
            d.array((9,), (3, 4), (2, 3, 4), ()),
            d.any_form(d.rng.integers(0, d.pick(3, 3, 9), d.pick(1, 4, 0))),
        ),
        "dtype out",
        {"axis": Draw.one_axis},
    ),
    "outer": Recipe(pair, "dtype"),
    "at": Recipe(scattered),
    "ldexp": Recipe(
        lambda d: (d.array(), d.pick(d.like("i"), d.like("b"), 3, -20)),
        UFUNC,
        {"signature": ((None, None, "f8"),)},
    ),
    "matvec": Recipe(
        lambda d: (
            d.array((3, 4), (2, 3, 4), (4,), special=False),
            d.any_form(d.values(d.pick((4,), (2, 4), (3,)), special=False)),
        ),
        PRODUCT,
        {**CORE_AXES, "axes": ([(0, 1), 0, 0],)},
    ),
}
BY_ARITY["vecmat"] = replace(
    BY_ARITY["matvec"],
    leading=lambda d: (
        d.array((3,), (2, 3), special=False),
        d.any_form(d.values((3, 4), special=False)),
    ),
)


@pytest.fixture(scope="session")
def recipes():
    """By where the function is: NumPy's module, ``ndarray`` or ``ufunc``."""
    return {
        "numpy": NUMPY,
        "numpy.linalg": LINALG,
        "numpy.fft": FFT,
        "numpy.lib.stride_tricks": STRIDE_TRICKS,
        "ndarray": METHODS,
        "ufunc": BY_ARITY,
    }
