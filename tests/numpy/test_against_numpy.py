"""Every function, ufunc and method of `crosswire.numpy` does what NumPy's does, on the device.

The tests follow the module's tables, so an entry without a recipe in ``conftest.py`` fails. Calls
take turns between NumPy's function, which dispatches, and the module's own.
"""

import inspect
import operator
import re
import warnings
import zlib
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import crosswire as cw
import crosswire.numpy as cnp
from crosswire.functions.host import is_scalar
from crosswire.numpy import fusing
from crosswire.numpy.methods import OF_NDARRAY
from crosswire.numpy.namespaces import MAKE_ARRAYS
from crosswire.numpy.routines import ROUTINES, files
from crosswire.numpy.ufuncs.calls import UFUNCS
from crosswire.numpy.ufuncs.folds import ASSOCIATIVE

GAPS = re.compile(
    "Crosswire lacks|not complex|would drop the imaginary|not bool|cannot run eig"
    # What follows is accepted by NumPy, but hardly meant.
    "|does not fit out's|under the rule '(no|same_kind)'|an axis is repeated|Python integer"
    "|cannot convert float|negative length|cannot be (tiled|repeated)|'(tuple|float)' object"
    "|fill takes one value"
    "|array of dimension 0|ids of shape \\(0,\\)|complex\\d+ cannot be cast to float64"
)
"""The reasons for which a call may leave the device. Any other is an error in an implementation."""


class Entry(NamedTuple):
    home: str
    recipe: str
    function: object
    ours: object


def public_type(error):
    """NumPy raises private subclasses, such as that for a failed cast."""
    return next(t for t in type(error).__mro__ if "._" not in t.__module__)


def _method(name):
    return lambda x, *args, **kwargs: getattr(x, name)(*args, **kwargs)


def _ufunc_recipe(ufunc):
    if ufunc.nin == 2 and ufunc.__name__.endswith(("_and", "_or", "_xor", "shift", "gcd", "lcm")):
        return "bits"
    special = ufunc.signature or ufunc is np.ldexp
    return ufunc.__name__ if special else ("unary", "binary")[ufunc.nin - 1]


def _both(path):
    return [operator.attrgetter(path)(module) for module in (np, cnp)]


IN_OTHER_FILES = {*files.FUNCTIONS, "as_strided", "einsum_path", "from_dlpack", "isscalar"}
FOLDED = [*sorted(ASSOCIATIVE, key=str), np.subtract]
ENTRIES = {
    **{
        f"{module}.{name}": Entry(module, name, *_both(f"{module}.{name}"[6:]))
        for module, names in ROUTINES.items()
        for name in names
        if name not in IN_OTHER_FILES
    },
    **{f"ndarray.{name}": Entry("ndarray", name, *[_method(name)] * 2) for name in OF_NDARRAY},
    **{f"ufunc.{u.__name__}": Entry("ufunc", _ufunc_recipe(u), *_both(u.__name__)) for u in UFUNCS},
    **{
        f"ufunc.{u.__name__}.{how}": Entry("ufunc", how, *_both(f"{u.__name__}.{how}"))
        for how, ufuncs in {
            "reduce": FOLDED,
            "accumulate": FOLDED,
            "reduceat": [np.add, np.multiply, np.maximum, np.bitwise_xor],
            "at": [np.add, np.subtract, np.multiply, np.maximum, np.minimum, np.fmax],
            "outer": [np.subtract, np.less],
        }.items()
        for u in ufuncs
    },
}
COMPARISONS = np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal
BY_POSITION = {"a_min", "a_max", "stop", "step", "x", "y", "b", "type"}


def mapped(change, value):
    if isinstance(value, dict):
        return {key: mapped(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(mapped(change, v) for v in value)
    return change(value)


def leaves(value):
    found = []
    mapped(found.append, value)
    return found


def realised(call, put):
    """The arguments of one side, with memory of their own."""
    made = {}

    def make(leaf):
        if hasattr(leaf, "layout"):
            return made.setdefault(id(leaf), leaf.layout(put(leaf.values.copy())))
        return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

    return mapped(make, call)


class Outcome(NamedTuple):
    result: object
    error: Exception | None
    warned: list


def outcome(function, args, kwargs):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            return Outcome(function(*args, **kwargs), None, warned)
        except Exception as error:
            return Outcome(None, error, warned)


def with_out(function, call, rng):
    """The call with an ``out`` of the result's shape, in its dtype or another."""
    args, kwargs = call
    if function in COMPARISONS and int in map(type, args):
        # NumPy 2.4 crashes on a masked comparison with an integer outside the array's range.
        args, kwargs = call = args, {k: v for k, v in kwargs.items() if k != "where"}
    # Without `out`, a ufunc leaves the elements outside `where` unset.
    if not (kwargs.get("out") or ("where" in kwargs and isinstance(function, np.ufunc))):
        return call
    rest = {key: value for key, value in kwargs.items() if key != "out"}
    results = leaves(outcome(function, *realised((args, rest), np.asarray)).result)
    if results[0] is None:
        return args, rest

    def target(result):
        dtype = rng.choice([np.asarray(result).dtype.char] * 4 + list("lfdD"))
        shape = np.shape(result) if rng.random() < 0.9 else (2, *np.shape(result))
        values = np.ones(shape, dtype)
        return SimpleNamespace(values=values, layout=lambda x: x) if rng.random() < 0.9 else values

    outs = tuple(map(target, results))
    return args, rest | {"out": outs if len(outs) > 1 else outs[0]}


def on_host(value):
    return cw.to_numpy(value) if isinstance(value, cw.Array) else value


def settled(name, result):
    """What is the same in every right answer, where signs, orders or values are left open."""
    if name in ("empty", "empty_like"):
        return np.zeros_like(result)
    if name in ("unique_values", "eigvals"):
        return result.real.max(initial=0), np.sort(abs(result)), abs(result.sum())
    if name == "roots":
        return np.poly(result)
    if name == "qr":
        return abs(result) if isinstance(result, np.ndarray) else np.abs(result[1])
    if name == "svd" and isinstance(result, tuple):
        u, s, vh = result
        return s, u[..., : s.shape[-1]] * s[..., None, :] @ vh[..., : s.shape[-1], :]
    if name in ("eig", "eigh"):
        values, vectors = result
        return vectors * values[..., None, :] @ np.linalg.inv(vectors)
    return result


def assert_close(ours, theirs, rtol):
    for got, expected in zip(leaves(ours), leaves(theirs), strict=True):
        if isinstance(expected, np.ndarray | np.generic) and expected.dtype.kind in "fc":
            if expected.dtype.kind == "c":
                # Which component of an infinite result is NaN depends on the order of the steps.
                got, expected = (np.where(np.isfinite(z), z, np.nan) for z in (got, expected))
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
            np.testing.assert_allclose(got, expected, rtol=rtol, atol=rtol * float(scale))
        else:
            np.testing.assert_array_equal(got, expected)


def tolerance(values):
    """By the coarsest float among the arguments and results."""
    floats = [v.dtype for v in values if isinstance(v, np.ndarray | np.generic)]
    floats += [np.dtype(v) for v in values if isinstance(v, str) and v in ("f2", "f4", "c8")]
    return max([16 * float(np.finfo(d).eps) for d in floats if d.kind in "fc"] + [1e-12])


def assert_same_kind(got, expected, given, device, fell_back, settled_kind):
    """Dtype, shape, device, and whether it is a view, an argument itself, or a scalar."""
    if not isinstance(got, cw.Array):
        assert not isinstance(expected, np.ndarray) or any(got is ours for ours, _ in given)
        assert type(got) is type(expected) or (np.isscalar(got) and np.isscalar(expected))
        return
    assert (got.dtype, got.shape) == (np.asarray(expected).dtype, np.shape(expected))
    assert got.device is device
    if any(got is ours and (expected is theirs or not got.ndim) for ours, theirs in given):
        return
    if not fell_back and settled_kind:
        assert is_scalar(got) == (not isinstance(expected, np.ndarray)), "scalar or array"
    for ours, theirs in given:
        if isinstance(ours, cw.Array):
            is_view, shares = np.shares_memory(expected, theirs), np.shares_memory(got, ours)
            refuses_writes = not got.flags.writeable
            assert shares == is_view or (
                refuses_writes and (fell_back or got.dtype != ours.dtype)
            ), "view or copy"


def attempt(name, call, device, direct, wrap=lambda function: function):
    """Our outcome and arguments. It is the module's function if ``direct``, or if NumPy's could
    not know of the device. Then new arrays go there, and otherwise they would go elsewhere."""
    entry, ours = ENTRIES[name], realised(call, partial(cw.asarray, device=device))
    args, kwargs = ours
    if not direct and entry.recipe in MAKE_ARRAYS and "like" in parameters_of(entry.function):
        kwargs = kwargs | {"like": cw.ones(1, device=device)}
    elif not any(isinstance(x, cw.Array) for x in leaves(args[:1])) or entry.recipe in UNDISPATCHED:
        direct = True
    with cw.use(device if direct else "reference"):
        function = entry.ours if direct else entry.function

        def run():
            result = wrap(lambda: function(*args, **kwargs))()
            cw.synchronize(device)  # A GPU raises for an index out of range only now.
            return result

        return outcome(run, (), {}), ours


EITHER_KIND = ("median", "quantile", "percentile")
"""NumPy gives a scalar on some of their paths, and a zero-dimensional array on others."""
UNDISPATCHED = {"asarray_chkfinite", "full"}


def parameters_of(function):
    with suppress(ValueError):  # Before NumPy 2.4, what is built in has no signature.
        return inspect.signature(function).parameters
    return {"like": inspect.Parameter("like", inspect.Parameter.KEYWORD_ONLY)}


def check(name, call, device, direct):
    """Compare one call with NumPy's. Returns whether it gave a result without the host."""
    theirs = realised(call, np.asarray)
    expected = outcome(ENTRIES[name].function, *theirs)
    with cw.fallback("error"):
        got, ours = attempt(name, call, device, direct)
    if fell_back := "fallback is 'error'" in str(got.error):
        assert expected.error or GAPS.search(str(got.error)), got.error
        with cw.fallback("allow"):
            got, ours = attempt(name, call, device, direct)
    if expected.error:
        public = public_type(expected.error)
        assert isinstance(got.error, public), f"{got.error!r}, not {expected.error!r}"
        return False
    if got.error:
        raise got.error
    given = list(zip(leaves(ours), leaves(theirs), strict=True))
    for pair in zip(leaves(got.result), leaves(expected.result), strict=True):
        assert_same_kind(*pair, given, device, fell_back, not name.endswith(EITHER_KIND))
    assert_same_values(name, got.result, ours, expected, theirs)
    return not fell_back


def assert_partitioned(entry, result, ours, args, kwargs):
    """Of the many right answers, each is in order once the runs between its ranks are sorted."""
    a, axis = np.atleast_1d(args[0]), kwargs.get("axis", -1)
    got = on_host(ours[0][0] if result is None else result)
    got = np.take_along_axis(a, got, axis) if entry.recipe == "argpartition" else got
    if a.size:
        along = -1 if axis is None else axis
        ranks = np.unique(np.asarray(args[1]) % got.shape[along])
        runs = np.split(got, np.stack([ranks, ranks + 1], 1).ravel(), along)
        got = np.concatenate([np.sort(run, along) for run in runs], along)
    np.testing.assert_array_equal(got, np.sort(a, axis))


def assert_same_values(name, result, ours, expected, theirs):
    """Of the result, and of the arguments, which the call may have written."""
    # NumPy leaves open what NaN and infinity are as integers. A ufunc's warning names no cast.
    sign = "encountered in" if theirs[1].get("casting") == "unsafe" else "in cast"
    if any(sign in str(w.message) for w in expected.warned):
        return
    entry, (args, kwargs) = ENTRIES[name], theirs
    if entry.recipe in ("partition", "argpartition"):
        return assert_partitioned(entry, result, ours, *realised(theirs, np.asarray))
    # A result in `out` is only as precise as the dtype that it was computed in.
    plain = {key: value for key, value in kwargs.items() if key != "out"}
    unstored = outcome(entry.function, args, plain).result if "out" in kwargs else None
    rtol = tolerance(leaves([theirs, expected.result, unstored]))
    assert_close(
        *[settled(entry.recipe, mapped(on_host, r)) for r in (result, expected.result)], rtol
    )
    assert_close(mapped(on_host, ours), theirs, rtol)


def check_under_jit(name, call, device, direct):
    if not check(name, call, device, direct):
        return False
    theirs = realised(call, np.asarray)
    expected = outcome(ENTRIES[name].function, *theirs)
    (result, error, _), ours = attempt(name, call, device, direct, cw.jit)
    assert error is None
    for got, wanted in zip(leaves(result), leaves(expected.result), strict=True):
        assert not isinstance(got, cw.Array) or got.dtype == np.asarray(wanted).dtype
    assert_same_values(name, result, ours, expected, theirs)
    return True


def compare(name, recipes, device, count, how=check):
    """How many of ``count`` seeded calls ran on the device. All must agree with NumPy."""
    entry, on_device = ENTRIES[name], 0
    for seed in range(count):
        rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
        call = with_out(entry.function, recipes[entry.home][entry.recipe].draw(rng), rng)
        try:
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                on_device += how(name, call, device, seed % 2)
        except Exception as error:
            error.add_note(f"seed {seed}: {name}{realised(call, np.asarray)!r}")
            raise
    return on_device


@pytest.fixture
def double(device):
    """Each device that has all of NumPy's dtypes."""
    if not all(map(device.holds, (cw.float16, cw.float64))):
        pytest.skip("NumPy's promotion needs float16 and float64")
    return device


@pytest.mark.parametrize("name", ENTRIES)
def test_it_does_what_numpy_does(name, recipes):
    assert compare(name, recipes, cw.device("reference"), 150) >= 10


@pytest.mark.parametrize("name", ENTRIES)
def test_it_does_so_on_the_cpu(name, recipes):
    assert compare(name, recipes, cw.device("cpu"), 20)


def test_a_sample_does_so_on_opencl(recipes, described_gpu):
    sample = list(ENTRIES)[::8]
    assert sum(compare(name, recipes, described_gpu("plain"), 2) for name in sample) > len(sample)


@pytest.mark.slow
@pytest.mark.parametrize("name", ENTRIES)
def test_it_does_so_on_every_device(name, recipes, double):
    assert compare(name, recipes, double, 40)


def test_each_does_so_where_large_arrays_would_be_fused(recipes, monkeypatch):
    monkeypatch.setattr(fusing, "FUSED_FROM", 0)
    reference = cw.device("reference")
    assert sum(compare(name, recipes, reference, 8) for name in ENTRIES) > len(ENTRIES)


def test_each_does_so_under_jit(recipes):
    reference = cw.device("reference")
    runs = [compare(name, recipes, reference, 4, check_under_jit) for name in ENTRIES]
    assert sum(runs) > len(ENTRIES)


def check_without_reads(name, call, device, direct):
    (_, error, _), _ = attempt(name, call, device, direct, partial(cw.jit, static=True))
    return (
        isinstance(error, cw.TraceError)
        and "values" in str(error)
        and check(name, call, device, direct)
    )


@pytest.mark.slow
def test_the_manual_names_each_function_that_reads_values(recipes):
    """Those are the ones that ``static=True`` refuses, for some arguments."""
    reference, manual = cw.device("reference"), Path(__file__).parents[2] / "docs/numpy.md"
    section = manual.read_text().partition("## Waiting for the device")[2].partition("\n## ")[0]
    named = set(re.findall(r"`(\w+)`", section.partition("| raises")[0]))
    functions = [name for name in ENTRIES if not name.startswith("ndarray")]
    reading = [
        name for name in functions if compare(name, recipes, reference, 12, check_without_reads)
    ]
    assert {name.rpartition(".")[2] for name in reading} - named == set()
    assert "numpy.unique" in reading


def test_each_keyword_of_numpys_has_cases(recipes):
    missing = {}
    for name, entry in ENTRIES.items():
        recipe = recipes[entry.home][entry.recipe]
        function = getattr(np.ndarray, entry.recipe) if entry.home == "ndarray" else entry.function
        optional = {p.name for p in parameters_of(function).values() if p.default is not p.empty}
        if lacking := optional - {*recipe.names, *BY_POSITION, "like"}:
            missing[name] = lacking
    assert not missing


ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "lshift")


@pytest.mark.parametrize("name", [*ARITHMETIC, *[f"i{name}" for name in ARITHMETIC], "lt", "eq"])
def test_an_operator_promotes_and_refuses_as_numpys_does(name, recipes):
    """Where the standard has its own say, or a NumPy float stays weak, the call is left out."""
    function, compared = getattr(operator, f"__{name}__"), 0
    for seed in range(300):
        call = recipes["ufunc"]["operator"].draw(np.random.default_rng(seed))
        (a, b), _ = realised(call, np.asarray)
        kinds = {np.asarray(v).dtype.kind for v in (a, b)}
        if (
            any(isinstance(v, np.floating) or not np.size(v) for v in (a, b))
            or kinds == {"b"}
            or (name == "lt" and "c" in kinds)
            or (name.endswith("floordiv") and np.isinf([*np.ravel(a), *np.ravel(b)]).any())
            or (name.endswith("pow") and ("c" in kinds or np.asarray(a).dtype == bool))
        ):
            continue
        with cw.use("reference"):
            ours = realised(call, cw.asarray)[0]
        expected, got = outcome(function, (a, b), {}), outcome(function, ours, {})
        if expected.error:
            public = public_type(expected.error)
            assert isinstance(got.error, public), (seed, a, b)
            continue
        assert got.error is None, (seed, a, b)
        assert got.result.dtype == expected.result.dtype, (seed, a, b)
        rtol = tolerance([a, b, expected.result])
        assert_close(mapped(on_host, (got.result, *ours)), (expected.result, a, b), rtol)
        compared += 1
    assert compared >= 10
