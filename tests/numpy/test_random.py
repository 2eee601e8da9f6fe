"""`crosswire.numpy.random` draws from NumPy's distributions, and refuses what NumPy refuses."""

import copy
import inspect
import pickle

import numpy
import pytest
from scipy import stats

import crosswire as cw
import crosswire.numpy as np
from crosswire.numpy.fusing import FUSED_FROM

COUNT = 20_000
UNLIKELY = 1e-4
"""The p-value below which two samples differ. The seeds are fixed, so no run is unlucky."""

PARAMETERS = {
    "random": [()],
    "standard_normal": [()],
    "standard_exponential": [()],
    "standard_cauchy": [()],
    "standard_gamma": [(0.05,), (1,), (2.5,), (1e6,)],
    "standard_t": [(0.7,), (30,)],
    "uniform": [(-2, 5)],
    "normal": [(3, 0.5)],
    "lognormal": [(1, 0.5)],
    "exponential": [(3,)],
    "rayleigh": [(2,)],
    "weibull": [(0.5,), (4,)],
    "pareto": [(1.5,)],
    "power": [(0.4,), (3,)],
    "gumbel": [(1, 2)],
    "laplace": [(1, 2)],
    "logistic": [(1, 2)],
    "triangular": [(-1, 0, 3), (0, 0, 1), (0, 1, 1)],
    "wald": [(1, 3), (50, 0.1)],
    "geometric": [(0.3,), (1e-6,), (1,)],
    "logseries": [(0.2,), (0.999,), (0,)],
    "gamma": [(0.5, 3)],
    "beta": [(0.3, 0.5), (2, 70)],
    "chisquare": [(3,)],
    "noncentral_chisquare": [(0.5, 2), (3, 200), (2, 0)],
    "f": [(3, 7)],
    "noncentral_f": [(3, 7, 4)],
    "vonmises": [(0, 0), (3, 0.01), (1, 2), (0, 5e4), (0, 1e7)],
    "poisson": [(0,), (0.5,), (23,), (25,), (1000,), (1e9,)],
    "binomial": [(0, 0.5), (9, 1), (10, 0.3), (40, 0.9), (100, 0.5), (10**9, 0.3), (10**9, 1e-8)],
    "negative_binomial": [(2.5, 0.3), (100, 0.01)],
    "hypergeometric": [(5, 7, 4), (3, 0, 2), (500, 700, 900), (10**8, 10**7, 10**6)],
    "zipf": [(1.2,), (4,), (200,)],
    "integers": [(3, 40), ([3], [40]), ([-(2**62)], 2**62)],
    "choice": [(7,), ([4.0, 5.0, 9.0],)],
    "dirichlet": [([0.2, 1, 30],)],
    "multinomial": [(20, [0.1, 0, 0.2, 0.3, 0.4]), (10**6, [0.5, 0.25, 0.1]), (4, [1.0])],
    "multivariate_normal": [([1, -2], [[2, 1.2], [1.2, 1]])],
    "multivariate_hypergeometric": [([10, 0, 50, 30], 40)],
}


def assert_alike(ours, theirs):
    """Each column, and their sum and differences, which show how they depend on each other."""
    ours = cw.to_numpy(ours)
    assert ours.shape == theirs.shape
    assert ours.dtype.kind == theirs.dtype.kind
    ours, theirs = (x.reshape(len(x), -1).astype(ours.dtype) for x in (ours, theirs))
    ours, theirs = (numpy.hstack([x, numpy.diff(x)]) for x in (ours, theirs))
    assert stats.ks_2samp(ours, theirs, method="asymp").pvalue.min() > UNLIKELY


def compare(name, count):
    ours, theirs = np.random.default_rng(1), numpy.random.default_rng(2)
    for parameters in PARAMETERS[name]:
        with cw.fallback("error"):
            drawn = getattr(ours, name)(*parameters, size=count)
        assert_alike(drawn, getattr(theirs, name)(*parameters, size=count))


@pytest.mark.parametrize("name", PARAMETERS)
def test_it_draws_from_numpys_distribution(name):
    with cw.use("cpu"):
        compare(name, COUNT)


@pytest.mark.slow
@pytest.mark.parametrize("name", PARAMETERS)
def test_it_does_so_for_a_million_draws_on_every_device(name, device):
    compare(name, 10**6)


@pytest.mark.parametrize("name", ["laplace", "beta"])
def test_a_large_draw_is_fused_and_keeps_its_values(name, monkeypatch):
    def draws():
        rng = np.random.default_rng(0, device="cpu")
        return [cw.to_numpy(getattr(rng, name)(a, 2.0, size=FUSED_FROM)) for a in (1.0, 3.0)]

    fused = draws()
    monkeypatch.setattr("crosswire.numpy.random.distributions.FUSED_FROM", numpy.inf)
    numpy.testing.assert_allclose(fused, draws(), rtol=1e-12, atol=1e-14)


COUNTS = {
    "poisson": (stats.poisson, [(19.9,), (20,), (20.7,), (3e4,)]),
    "binomial": (stats.binom, [(39, 0.5), (40, 0.5), (41, 0.51), (10**7, 1 - 2**-18)]),
    "hypergeometric": (
        lambda good, bad, sample: stats.hypergeom(good + bad, good, sample),
        [(1, 1, 1), (39, 40, 39), (40, 40, 40), (41, 47, 48), (4000, 10**6, 4000), (900, 70, 600)],
    ),
}
"""On both sides of the border between inversion and rejection."""


@pytest.mark.parametrize("name", COUNTS)
@pytest.mark.parametrize("where", ["cpu", pytest.param("bare", marks=pytest.mark.slow)])
def test_each_count_has_its_exact_probability(name, where, described_gpu):
    law, cases = COUNTS[name]
    rng = np.random.default_rng(0, device=where if where == "cpu" else described_gpu(where))
    for parameters in cases:
        seen = numpy.bincount(drawn := cw.to_numpy(getattr(rng, name)(*parameters, size=10**6)))
        expected = law(*parameters).pmf(numpy.arange(drawn.min(), len(seen))) * len(drawn)
        seen, usual = seen[drawn.min() :], expected > 20
        assert expected.min() > 1e-4
        distance = ((seen - expected)[usual] ** 2 / expected[usual]).sum()
        assert stats.chi2.sf(distance, usual.sum()) > UNLIKELY, parameters


@pytest.mark.parametrize("name", ["beta", "laplace", "binomial", "choice"])
def test_it_does_so_on_a_gpu_without_float64(name, described_gpu):
    with cw.use(described_gpu("bare")):
        compare(name, COUNT)


@pytest.mark.slow
@pytest.mark.parametrize("name", PARAMETERS)
def test_each_does_so_without_float64(name, described_gpu):
    with cw.use(described_gpu("bare")):
        compare(name, COUNT)


def public(kind):
    return {name for name in dir(kind) if not name.startswith("_")}


def test_it_has_numpys_methods_with_their_parameters():
    assert public(numpy.random.Generator) - public(np.random.Generator) == {"bit_generator"}
    assert public(numpy.random.RandomState) - public(np.random.RandomState) == {"tomaxint"}
    for name in public(numpy.random.Generator) - {"bit_generator"}:
        theirs, ours = (getattr(m.random.Generator, name) for m in (numpy, np))
        assert [*inspect.signature(ours).parameters] == [*inspect.signature(theirs).parameters]
    untested = {"bit_generator", "bytes", "permutation", "permuted", "shuffle", "spawn"}
    assert public(numpy.random.Generator) - set(PARAMETERS) == untested


@pytest.mark.parametrize(
    "code",
    [
        *["normal(0, -1)", "normal([0, 1], 1, 3)", "uniform(0, inf)", "beta(0, 1)", "gamma(-1)"],
        *["poisson(nan)", "poisson(1e19)", "binomial(-1, 0.5)", "binomial(3, nan)", "zipf(1)"],
        *["geometric(0)", "logseries(1)", "triangular(0, 2, 1)", "hypergeometric(2, 2, 5)"],
        *["integers(3, 3)", "integers([1, 5], 5)", "integers(300, dtype='u1')", "choice(0)"],
        *["choice(3, 4, False)", "choice(2, p=[0.5, 0.6])", "choice(3, 2, False, [1, 0, 0])"],
        *["multinomial(3, [0.9, 0.9, 0])", "dirichlet([[1.0]])", "negative_binomial(1e18, 1e-9)"],
        *["multivariate_normal([0, 0], [[1, 2], [2, 1]], check_valid='raise')", "random(-1)"],
        *["standard_gamma(1, dtype=int)", "normal(1j)", "choice(3, (-1,), False)"],
    ],
)
def test_a_bad_parameter_raises_numpys_error(code):
    names = {"inf": numpy.inf, "nan": numpy.nan}
    with pytest.raises((ValueError, TypeError, OverflowError)) as theirs:
        eval(f"rng.{code}", {"rng": numpy.random.default_rng(0), **names})
    with pytest.raises(theirs.type):
        eval(f"rng.{code}", {"rng": np.random.default_rng(0), **names})


def test_parameters_on_a_device_broadcast_and_decide_where_it_draws():
    rng, scale = np.random.default_rng(0), cw.asarray([[0.0], [100.0]], device="reference")
    drawn = rng.normal([1, 2, 3], scale)
    assert (drawn.device, drawn.shape, drawn[0].tolist()) == (scale.device, (2, 3), [1, 2, 3])
    assert rng.poisson(scale, (2, 4))[0].tolist() == [0] * 4
    assert numpy.isnan(rng.gamma([numpy.nan]).item())
    with pytest.raises(ValueError, match="scale must be at least 0"):
        rng.normal(0, -1 - scale)


def test_the_least_shapes_give_the_corners_in_proportion():
    rng, tiny = np.random.default_rng(0, device="cpu"), 1e-320
    for drawn in rng.beta(3 * tiny, tiny, 9000), rng.dirichlet([3 * tiny, 0, tiny], 9000)[:, 0]:
        assert set(drawn.tolist()) == {0, 1}
        assert stats.binomtest(int(drawn.sum()), 9000, 0.75).pvalue > UNLIKELY
    assert rng.dirichlet([0, 0]).tolist() == [0, 0]


def test_a_seed_may_be_an_array_and_a_bound_may_be_past_the_greatest_integer():
    ours = np.random.default_rng(np.arange(9)[7]).integers([2**64 - 1], [2**64], dtype="u8")
    assert ours.tolist() == [2**64 - 1]
    assert np.random.default_rng(np.arange(2)).random() == np.random.default_rng([0, 1]).random()
    with pytest.raises(TypeError, match="MaskedArray means more than its values"):
        np.random.normal(numpy.ma.array([1.0]))


def test_orders_are_uniform():
    rng, rows = np.random.default_rng(0), np.tile(np.arange(4), (12_000, 1))
    counts = np.unique(rng.permuted(rows, axis=1), axis=0, return_counts=True)[1]
    assert len(counts) == 24
    assert stats.chisquare(cw.to_numpy(counts)).pvalue > UNLIKELY


def test_a_long_order_has_each_position_once():
    rng, n = np.random.default_rng(0), 50_001
    order = cw.to_numpy(rng.permutation(n))
    assert sorted(order) == [*range(n)]
    assert stats.pearsonr(order, numpy.arange(n)).pvalue > UNLIKELY
    columns = rng.permuted(np.arange(2 * n).reshape(n, 2), axis=0)
    assert np.sort(columns, axis=0).ravel().tolist() == [*range(2 * n)]


def test_neighbours_in_a_long_order_are_unrelated_and_it_is_the_same_without_kernels():
    n = 16_384
    rng = np.random.default_rng(1)
    orders = numpy.array([cw.to_numpy(rng.permutation(n)) for _ in range(20)])
    for lag in 1, 256:
        steps = numpy.bincount(((orders[:, lag:] - orders[:, :-lag]) % n).ravel())[1:]
        assert stats.chisquare(steps).pvalue > UNLIKELY
    ours, plain = (np.random.default_rng(1, device=d) for d in (cw.device(), "reference"))
    assert ours.permutation(20_011).tolist() == plain.permutation(20_011).tolist()


def test_a_shuffle_moves_whole_rows_of_arrays_and_items_of_lists():
    rng = np.random.default_rng(0)
    for x in np.arange(60).reshape(20, 3), numpy.arange(60).reshape(20, 3), [*range(20)]:
        before = np.array(x).tolist()
        rng.shuffle(x)
        assert sorted(after := np.array(x).tolist()) == before != after
    assert sorted(rng.permutation(5).tolist()) == [*range(5)]


def test_a_sample_without_replacement_has_no_repeats_and_follows_its_weights():
    rng, theirs = np.random.default_rng(0), numpy.random.default_rng(0)
    for n in 1500, 20_000, 10**12:
        picks = rng.choice(n, 1000, replace=False)
        assert len(np.unique(picks)) == 1000
        assert stats.kstest(cw.to_numpy(picks[:500]) / n, "uniform").pvalue > UNLIKELY
    p = numpy.arange(4000) ** 3 / (numpy.arange(4000) ** 3).sum()
    for replace in True, False:
        assert_alike(rng.choice(4000, 2000, replace, p), theirs.choice(4000, 2000, replace, p))
    assert set(rng.choice(["a", "b"], 30)) == {"a", "b"}


def test_copies_continue_the_stream_and_children_have_their_own():
    rng = np.random.default_rng(numpy.random.SeedSequence(5))
    twins = copy.deepcopy(rng), pickle.loads(pickle.dumps(rng))
    assert [twin.laplace().item() for twin in twins] == [rng.laplace().item()] * 2
    assert len({child.bytes(9) for child in (*rng.spawn(2), *rng.spawn(2))}) == 4
    assert np.random.default_rng(7).random() == cw.random.default_rng(7).random()


def test_the_modules_functions_share_one_stream_that_can_be_seeded_and_restored():
    def draws():
        return [
            np.random.rand(2).tolist(),
            np.random.randint(99).item(),
            np.random.beta(1, 2).item(),
        ]

    np.random.seed(3)
    state, first = np.random.get_state(), draws()
    assert draws() != first
    np.random.set_state(state)
    assert draws() == first
    assert np.random.RandomState(3).rand(2).tolist() == first[0]


@pytest.mark.parametrize("static", [False, True])
def test_a_jitted_function_draws_what_the_eager_one_does(static):
    def draw(rng):
        return rng.gamma(2.0, size=3) + rng.poisson(40.0, 3) + rng.permutation(3)

    eager, other = np.random.default_rng(0), np.random.default_rng(0)
    jitted = cw.jit(lambda: draw(other), static=static)
    for _ in range(3):
        numpy.testing.assert_allclose(cw.to_numpy(jitted()), cw.to_numpy(draw(eager)))
