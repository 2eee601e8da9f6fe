"""Between a device and the host, no write is lost and no copy is silent."""

import pickle
import warnings
from contextlib import contextmanager

import numpy as np
import pytest
from scipy import ndimage

import crosswire as cw
from crosswire.interop.exporting import in_host_memory
from crosswire.runtime import policy, transfer

HOST = np.arange(9.0, dtype=np.float32).reshape(3, 3)


@pytest.fixture
def x(device):
    return cw.asarray(HOST, copy=True)


@pytest.fixture
def far(x):
    """An array whose memory NumPy cannot use."""
    return cw.shard(x, [x.device] * 2) if in_host_memory(x) else x


@contextmanager
def fallbacks():
    policy._WARNED.clear()
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", cw.FallbackWarning)
        yield seen


def test_a_copy_in_place_of_a_view_is_read_only(far):
    with cw.fallback("allow"):
        with pytest.raises(ValueError, match="read-only"):
            np.asarray(far)[0] = 9
        for own in (np.array(far), np.asarray(far, np.float64), cw.to_numpy(far), far.to_numpy()):
            own[0] = 9
    np.testing.assert_array_equal(cw.to_numpy(far), HOST)


def test_an_implicit_copy_warns_once_for_each_line_of_the_users_program(far):
    with fallbacks() as seen:
        for _ in range(3):
            ndimage.gaussian_filter(far, 1)
            ndimage.gaussian_filter(far, 2)
            np.asarray(far)
    assert [w.filename for w in seen] == [__file__] * 3
    assert len({w.lineno for w in seen}) == 3


def test_a_function_on_the_host_warns_once_for_each_line(x):
    with fallbacks() as seen:
        for _ in range(2):
            np.emath.sqrt(x)
            np.emath.sqrt(x)
    assert len(seen) == 2


def test_an_implicit_copy_is_refused_under_the_strict_policy(far):
    with cw.fallback("error"), pytest.raises(cw.UnsupportedError, match="to_numpy"):
        np.asarray(far)


def test_a_refused_fallback_writes_nothing(x):
    host = np.zeros((3, 3))
    with cw.fallback("error"), pytest.raises(cw.UnsupportedError, match=r"numpy\.add"):
        host += x
    assert not host.any()


def test_a_copy_that_was_asked_for_is_quiet(far):
    with cw.fallback("error"):
        copies = cw.to_numpy(far), far.to_numpy(), np.from_dlpack(far, device="cpu"), far.tolist()
        for values in (*copies, cw.to_numpy(pickle.loads(pickle.dumps(far)))):
            np.testing.assert_array_equal(values, HOST)


@pytest.mark.parametrize(
    "code",
    [
        *["np.einsum('ii->i', x)[...] += 1", "np.einsum('ij->ji', x)[0] = 1", "x.conj()[0] = 1"],
        *["np.fill_diagonal(x, -1)", "np.put(x, [0, 4], -1)", "np.copyto(x[1:], x[:-1])"],
        *["np.add.at(x, [0, 0], 1)", "np.putmask(x.T, x > 4, -1)", "np.median(x, 0, x[0])"],
        *["np.fmax(x, 4, out=x)", "np.modf(x / 2, out=(None, x))", "np.atleast_2d(x)[0] = -1"],
        *["x[0] = np.inf; np.nan_to_num(x, copy=False, posinf=5)", "x[::2].ravel()[...] = 1"],
        *["np.rot90(x)[0] = 1", "np.negative.at(x, [0, 0, 1])", "x.flat[::2] = [1, 2]"],
        "y = np.zeros_like(x.T); y.T.reshape(-1)[:4] = 1; x[...] = y",
        "host = np.ones((3, 3)); host += x; x[...] = host",
    ],
)
def test_a_write_lands_where_numpys_does(code, x):
    expected = HOST.astype(np.float32)
    with cw.fallback("allow"):
        exec(code, {"np": np, "x": x})
    exec(code, {"np": np, "x": expected})
    np.testing.assert_array_equal(cw.to_numpy(x), expected)


@pytest.mark.parametrize(
    "code",
    [
        "x.view('u1')[0] = 1",
        "x.view('i4')[0] = 1",
        "np.lib.stride_tricks.sliding_window_view(x, 2, 0).fill(1)",
    ],
)
def test_a_write_that_cannot_land_raises(code, x):
    with cw.fallback("allow"), pytest.raises(ValueError, match="read-only"):
        exec(code, {"np": np, "x": x})


@pytest.mark.parametrize(
    "code",
    [
        *["x[0] = 1", "x += 1", "x.T[0] = 1", "x[x > 2] = 1", "x[[0]] = 1", "x.sort()"],
        *["np.add(x, 1, out=x)", "np.add.at(x, 0, 1)", "np.asarray(x)[0] = 1"],
    ],
)
def test_an_array_that_is_marked_read_only_refuses_writes_until_the_mark_is_lifted(code, x):
    earlier = x[2]
    x.flags.writeable = False
    with cw.fallback("allow"), pytest.raises(ValueError, match="read-only"):
        exec(code, {"np": np, "x": x})
    with pytest.raises(ValueError, match="cannot be made writable"):
        x[0].flags.writeable = True
    earlier[2] = -1
    x.flags["WRITEABLE"] = True
    x[0, 0] = -2
    np.testing.assert_array_equal(cw.to_numpy(x).ravel(), [-2, *range(1, 8), -1])


def test_setflags_sets_and_lifts_the_mark(x):
    x.setflags(write=False)
    x.setflags()
    with pytest.raises(ValueError, match="read-only"):
        x[0] = 1
    x.setflags(write=True)
    x[0] = 1


def test_values_that_no_device_holds_stay_on_the_host(x):
    with fallbacks() as seen:
        words, texts = np.where(x[0] > 0, "up", "down"), x[0].astype(str)
    assert (words.tolist(), texts.tolist()) == (["down", "up", "up"], ["0.0", "1.0", "2.0"])
    assert len(seen) == 2


def test_dates_are_computed_on_the_host(device):
    with fallbacks() as seen:
        days = cw.arange(2) * np.timedelta64(1, "D") + np.datetime64("2020-02-28")
    assert (days.astype(str).tolist(), len(seen)) == (["2020-02-28", "2020-02-29"], 1)


def test_an_estimator_that_centres_its_own_copy_leaves_the_array_alone(far):
    cluster = pytest.importorskip("sklearn.cluster")
    with cw.fallback("allow"):
        centre = cluster.KMeans(1, random_state=0).fit(far).cluster_centers_
    np.testing.assert_allclose(centre, [[3, 4, 5]])
    np.testing.assert_array_equal(cw.to_numpy(far), HOST)


@pytest.fixture
def axes():
    return pytest.importorskip("matplotlib.figure").Figure().subplots()


def test_matplotlib_draws_bars(axes, x):
    with cw.fallback("allow"):
        bars = axes.bar(x[1], x[2])
        axes.figure.draw_without_rendering()
    assert [float(bar.get_height()) for bar in bars] == [6, 7, 8]


def test_a_histogram_takes_one_copy_and_says_so(axes, device, monkeypatch):
    values = np.random.default_rng(0).normal(size=5000).astype(np.float32)
    x, downloads, download = cw.asarray(values), [], transfer.download
    monkeypatch.setattr(transfer, "download", lambda x: downloads.append(x) or download(x))
    with fallbacks() as seen:
        counts = axes.hist(x)[0]
    np.testing.assert_array_equal(counts, np.histogram(values)[0])
    assert len(downloads) == len(seen) == (not in_host_memory(x))
