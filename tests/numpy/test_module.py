"""What `crosswire.numpy` has beside its tables of functions, and how it loads."""

import inspect
import io
import pickle
import runpy
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy
import pytest

import crosswire as cw
import crosswire.numpy as np
from crosswire.interop import numpy_hooks
from crosswire.numpy import methods


def assert_same(ours, theirs):
    several = isinstance(theirs, tuple)
    for got, expected in zip(*[x if several else [x] for x in (ours, theirs)], strict=True):
        numpy.testing.assert_allclose(cw.to_numpy(got), expected, rtol=1e-6, strict=True)


def both(code, **arrays):
    """Compare the value of an expression, and the arrays that it may have written."""
    ours = {name: cw.asarray(x, copy=True) for name, x in arrays.items()}
    theirs = {name: x.copy() for name, x in arrays.items()}
    *statements, last = code.split(";")
    results = []
    for module, given in (np, ours), (numpy, theirs):
        with cw.fallback("error"):
            exec(";".join(statements), scope := {"np": module, **given})
            results.append(eval(last.strip(), scope))
    assert_same(*results)
    assert_same(tuple(ours.values()), tuple(theirs.values()))


def test_it_is_imported_only_when_it_is_needed_and_without_the_compiler():
    code = """if True:
        import sys, numpy, crosswire as cw
        assert "crosswire.numpy" not in sys.modules
        x = cw.ones(2, dtype="float32", device="reference")
        assert (numpy.float64(2) * x).dtype == "float32" and x.sum() == 2
        assert "crosswire.numpy" in sys.modules
        assert not {"crosswire.lang.loops", "crosswire.numpy.random"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_each_member_of_an_array_has_a_stand_in():
    assert set(methods.MEMBERS) == set(numpy_hooks.stand_ins())


def test_it_has_more_of_numpys_functions_than_cupys_354():
    functions = [
        n
        for n in numpy.__all__
        if inspect.isroutine(f := getattr(numpy, n)) or (callable(f) and not isinstance(f, type))
    ]
    assert len([name for name in functions if hasattr(np, name)]) > 354
    assert all(hasattr(np.linalg, name) for name in numpy.linalg.__all__)
    assert all(hasattr(np.fft, name) for name in numpy.fft.__all__)
    assert all(hasattr(np, name) for name in np.__all__)


def test_a_name_that_it_lacks_says_where_to_find_it():
    with pytest.raises(AttributeError, match=r"use numpy\.busday_count, which works on the host"):
        np.busday_count([], [])
    with pytest.raises(AttributeError, match="has no attribute 'median2'"):
        np.median2([1])


def test_a_keyword_that_it_lacks_is_a_fallback_and_one_that_numpy_lacks_an_error():
    x = np.ones((2, 2))
    with cw.fallback("error"), pytest.raises(cw.UnsupportedError, match="axes="):
        np.matmul(x, x, axes=[(1, 0), (0, 1), (0, 1)])
    for function in np.median, np.sin, np.add.reduce, np.linalg.inv:
        with pytest.raises(TypeError):
            function(x, mistyped=1)


def test_objects_among_the_arguments_are_a_fallback():
    with cw.fallback("allow"):
        assert np.quantile(np.arange(4), Fraction(1, 2)) == Fraction(3, 2)
        assert np.add.reduce(np.arange(4), dtype=object) == 6


def test_functions_show_numpys_signature_and_pickle_by_name():
    assert inspect.signature(np.percentile) == inspect.signature(numpy.percentile)
    for function in np.median, np.add, np.linalg.inv, np.maximum.reduce:
        assert pickle.loads(pickle.dumps(function)) is function


def test_arrays_go_where_their_operands_are_or_where_they_are_sent():
    x = cw.arange(3.0, device="reference")
    made = np.append([1], x), np.r_[1, x], np.array([0, x[1]]), np.interp([1], x, [4, 5, 6])
    made += np.ones(2, like=x), np.linspace(0, 1, device="reference"), np.fmax(1, x)
    assert {array.device for array in made} == {x.device}
    assert np.asarray(x, device="cpu").device == np.zeros_like(x, device="cpu").device != x.device
    with pytest.raises(ValueError, match="copy=False"):
        np.asarray(x, device="cpu", copy=False)


def test_a_ufunc_of_numbers_gives_numpys_scalar():
    assert type(np.sqrt(4)) is numpy.float64
    assert np.add(numpy.int8(1), 2).dtype == "int8"
    assert np.isscalar(np.ones(2).sum())
    assert not np.isscalar(np.ones(()))


def test_another_librarys_array_gets_its_own_functions():
    chunked = pytest.importorskip("dask.array").ones(4, chunks=2)
    assert type(np.sum(chunked)) is type(np.sin(chunked)) is type(chunked)


def test_ndarray_stands_for_crosswires_array():
    x = np.ndarray((2, 3), np.int8, order="F")
    assert isinstance(x, np.ndarray)
    assert not isinstance(numpy.ones(1), np.ndarray)
    assert (type(x), x.dtype, x.strides) == (cw.Array, "int8", (1, 2))
    with pytest.raises(TypeError, match="no subclasses"):
        type("Tagged", (np.ndarray,), {})


def test_joining_by_index_refuses_a_masked_array():
    with pytest.raises(TypeError, match="no mask"):
        np.r_[numpy.ma.array([1]), 2]


@pytest.mark.parametrize(
    "code",
    [
        *["np.mgrid[0:3]", "np.mgrid[1:2:5j]", "np.mgrid[:2, 1:7:2]", "np.mgrid[0:1:3j, -1:1:0.5]"],
        *["np.ogrid[:2, 0:1:4j, 3:0:-1]", "np.mgrid[0:0, 0:2]", "np.mgrid[2:3:1j]"],
        *["np.r_[1, x[0], 2:5]", "np.r_[0:1:3j, 7]", "np.r_[x, x]", "np.r_['1', x, x]", "np.r_[3]"],
        *["np.r_['0,2', x[0], x[1]]", "np.r_['1,2,0', x[0], 1:4]", "np.r_['0,3,-2', x, x]"],
        *["np.c_[x[0], x[1]]", "np.c_[x, [7, 8]]", "np.c_[1, 2]", "np.c_[1:4, x[0]]"],
        *["x.flat[1:5:2]", "x.T.flat[[0, 4]]", "x.T.flat[3]", "np.array([*x.T.flat])"],
        *["x.T.flat[1:] = [7, 8]; x", "x.flat = 5; x", "x.flat[x.ravel() > 2] = 0; x"],
        *["x.view('i4')", "x.T.view('u4')", "z = x * 1j; z.view('f4')[0, 1] = 9; z"],
        *["np.einsum(x, [0, 1], x, [2, 1])", "np.einsum(x, [..., 1], [...])"],
        *["np.lib.stride_tricks.as_strided(x, (4, 2), (4, 8))", "np.from_dlpack(x)"],
        "np.lib.stride_tricks.as_strided(x[1], (2,), (-8,))[1] = 9; x",
        *["np.add(x, 1, x)", "np.divmod(x, 4, x)", "np.negative(x[::-1], out=x)"],
        *["np.fmax(x[0], 1, out=x)", "np.add(x[0], 1, out=x)", "np.multiply(2, 3, out=x)"],
        *[
            "np.pad(x, {1: 2})",
            "np.quantile(x, [[0.1], [0.9]], axis=1)",
            "np.unique(x // 3, axis=1)",
        ],
        *["np.intersect1d(x[0], [2, 7, 0], assume_unique=True, return_indices=True)"],
        *["(x > 3) @ (x.T > 1)", "m = x[:, :2] > 2; m @= m; m", "np.arange(0, 1e-16, 1e308)"],
        "np.mgrid[np.float32(0) : np.float32(1) : np.float32(0.25)]",
        "np.interp([0.5, 1, 1.5], x[0], [1j, complex(np.inf, 2), 3])",
        "np.array([np.interp(0.5, xp, [0, 9]) for xp in ([np.nan, 1], [0, np.nan])])",
        "np.array([x.flags.contiguous, x.flags['FORTRAN'], x.flags['A']])",
        *["np.vectorize(abs)(x.astype('i2'))", "f = np.vectorize(abs); f.otypes = 'i'; f(x)"],
        *["np.frombuffer(x.tobytes('F'), 'f4')", "np.fromiter(range(3), int)"],
        "np.array(np.zeros((2, 3), order='f').strides)",
    ],
)
def test_it_gives_numpys_result(code):
    if "{1: 2}" in code and numpy.lib.NumpyVersion(numpy.__version__) < "2.4.0":
        pytest.skip("NumPy takes a dict of widths from version 2.4 on")
    both(code, x=numpy.arange(6, dtype="float32").reshape(2, 3))


def test_strides_that_leave_the_memory_are_refused_and_never_reach_the_host():
    x = np.arange(6)
    for shape, strides in ((7,), (8,)), ((2,), (-8,)), ((2,), (3,)):
        with cw.fallback("allow"), pytest.raises(cw.UnsupportedError):
            np.lib.stride_tricks.as_strided(x, shape, strides)


def test_windows_follow_later_writes_and_refuse_their_own(device):
    def sums(x):
        windows = np.lib.stride_tricks.sliding_window_view(x, 3)[::2]
        x[2] = 10
        return windows.sum(axis=1)

    for run in sums, cw.jit(sums):
        assert run(np.arange(5)).tolist() == [11, 17]
    with pytest.raises(ValueError, match="overlapping windows"):
        np.lib.stride_tricks.sliding_window_view(np.arange(5), 3)[::2] += 1
    with pytest.raises(ValueError, match="overlapping windows"):
        np.lib.stride_tricks.sliding_window_view(np.arange(5), 3)[1, 1] = 9


def test_setting_the_shape_keeps_the_memory_and_leaves_other_views_alone(device):
    def reshaped():
        x = np.arange(6) * 2
        row = x[:3]
        x.shape = -1, 2
        x[0] = -1
        return x + 0, row + 0

    for run in reshaped, cw.jit(reshaped):
        assert [x.tolist() for x in run()] == [[[-1, -1], [4, 6], [8, 10]], [-1, -1, 4]]
    with pytest.raises(AttributeError, match="needs a copy"):
        np.ones((2, 3)).T.shape = 6
    with pytest.raises(ValueError, match="cannot be reshaped"):
        np.ones(3).shape = 2


def test_a_jitted_function_sees_each_new_shape_of_an_array_that_it_captured():
    x = np.arange(6)
    totals = cw.jit(lambda: np.sum(x, axis=0))
    for shape in (2, 3), (3, 2), (6, 1):
        x.shape = shape
        assert totals().tolist() == numpy.arange(6).reshape(shape).sum(axis=0).tolist()


def test_jit_skips_the_python_of_a_function_on_this_module():
    smooth = cw.jit(lambda x: np.nanmean(np.add.outer(x, np.gradient(x)), axis=0))
    assert "Python is skipped" in str(smooth.plan(np.arange(5.0)))


def test_a_vectorised_function_gets_pythons_numbers_on_the_device():
    def results(module):
        @module.vectorize(otypes="f")
        def squared(n):
            return n * n

        gap = module.vectorize(lambda a, b: a - b if a > b else a * b)
        return squared(module.array([200], "u1")), gap(module.ones((2, 1), "f4"), [0, 3])

    with cw.fallback("error"):
        assert_same(results(np), results(numpy))


def test_a_function_that_is_no_kernel_is_vectorised_on_the_host():
    digits = np.vectorize(lambda n: len(str(n)))
    with pytest.warns(cw.FallbackWarning, match="vectorize"):
        assert digits(np.array([5, 500])).tolist() == [1, 3]


def test_files_and_text_go_through_the_host_without_a_warning(device, tmp_path):
    x = np.arange(6, dtype="float32").reshape(2, 3)
    with cw.fallback("error"):
        np.save(tmp_path / "x.npy", x)
        np.savetxt(text := io.StringIO(), x)
        x.tofile(tmp_path / "x.raw")
        np.savez(tmp_path / "x.npz", named=x)
        copies = (
            np.load(tmp_path / "x.npy"),
            np.loadtxt(io.StringIO(text.getvalue()), dtype="float32"),
            np.fromfile(tmp_path / "x.raw", "float32").reshape(2, 3),
            np.asarray(np.load(tmp_path / "x.npz")["named"]),
        )
        assert np.array2string(x[0], separator=",") == numpy.array_str(x[0]).replace(" ", ",")
    assert all(copy.device is device and np.array_equal(copy, x) for copy in copies)


def test_a_write_to_an_array_from_a_buffer_lands_or_raises(device):
    x = np.frombuffer(buffer := bytearray(2), "u1")
    if x.flags.writeable:
        x[1] = 7
        assert buffer[1] == 7
    assert not np.frombuffer(b"ab", "u1").flags.writeable


def test_einsum_path_needs_only_shapes():
    shapes = (2, 50), (50, 50), (50, 3)
    ours, theirs = (m.einsum_path("ij,jk,kl", *map(m.ones, shapes)) for m in (np, numpy))
    assert ours == theirs


def test_the_coverage_page_is_what_its_script_writes():
    script = runpy.run_path(str(Path(__file__).parents[2] / "docs/numpy_coverage.py"))
    stored = script["PAGE"].read_text()
    if f"NumPy {numpy.__version__}." not in stored:
        pytest.skip("the page is for another version of NumPy")
    assert script["page"]() == stored


def test_a_computed_count_serves_where_numpys_scalar_does():
    three = np.arange(3).sum()
    with cw.fallback("error"):
        assert np.arange(three - 2, three + 1).tolist() == [1, 2, 3]
        assert sorted(np.random.default_rng(0).permutation(three).tolist()) == [0, 1, 2]
        assert np.histogram2d(np.arange(4), np.arange(4), three)[0].shape == (3, 3)


def test_a_view_that_has_been_asked_for_before_follows_its_new_array(device):
    host = numpy.arange(60, dtype="f4").reshape(3, 4, 5)
    for name, *args in ("fliplr",), ("rollaxis", 1), ("rot90", 3), ("ravel",), ("atleast_2d",):
        for key in 0, 2, 1, (slice(None), 1), (slice(None), 3):
            x = np.array(host)[key]
            view, expected = getattr(np, name)(x, *args), getattr(numpy, name)(host[key], *args)
            assert view.tolist() == expected.tolist()
            assert np.shares_memory(view, x) == numpy.shares_memory(expected, host)


def test_a_list_of_computed_positions_stays_on_the_device(described_gpu):
    with cw.fallback("error"):
        a = np.array([1, 5, 3], dtype="i4", device=described_gpu("plain"))
        a[[0, a.argmax()]] = a[[a.argmax(), 0]]
        assert a.tolist() == [5, 1, 3]
