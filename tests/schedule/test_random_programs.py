"""Random programs with views, aliases, writes, branches and state give NumPy's results."""

import random

import numpy as np
import pytest

import crosswire as cw
from crosswire.schedule.deferring import pacing, pieces, staying, stepwise

N = 4
VIEWS = [
    lambda x: x,
    lambda x: x,
    lambda x: x.T,
    lambda x: x[::-1],
    lambda x: x[:, ::-1],
]
PARTS = [np.s_[...], np.s_[1:], np.s_[:-1], np.s_[:, ::2], np.s_[:, 1::2], np.s_[2], np.s_[:, 0]]
MAKERS = [
    lambda xp, a, b, s: a + b,
    lambda xp, a, b, s: a * s - b,
    lambda xp, a, b, s: xp.tanh(a) * (1 - s / 2),
    lambda xp, a, b, s: xp.maximum(a, b[1]),
    lambda xp, a, b, s: a - xp.mean(b, axis=1, keepdims=True),
    lambda xp, a, b, s: a * xp.tanh(xp.max(b, axis=0)),
    lambda xp, a, b, s: a + xp.sum(b, axis=1) / N,
    lambda xp, a, b, s: a / xp.sqrt(xp.var(b, axis=1) + 1)[:, None],
    lambda xp, a, b, s: a / (1 + xp.sum(b**2)),
    lambda xp, a, b, s: xp.tanh(a @ b),
    lambda xp, a, b, s: xp.reshape(xp.reshape(a, (2, -1)) * 0.5, (N, N)) + b,
    lambda xp, a, b, s: xp.cumulative_sum(a, axis=1) / N,
    lambda xp, a, b, s: xp.asarray(a, copy=True),
    lambda xp, a, b, s: xp.ones_like(a),
    lambda xp, a, b, s: xp.concat([a[:1], b[1:]]),
    lambda xp, a, b, s: a[[3, 0, 0, 1]] + xp.broadcast_to(b[0], (N, N)),
]


def program(seed, length, captured, bring, devices, state=None):
    """A function of (namespace, two matrices, a float). ``bring(x, y)`` puts x where y is.

    With ``state``, it also branches on its data, and reads and changes that dict.
    """

    def run(xp, x, y, s):
        rng = random.Random(seed)
        values = [x, y, *captured[:2], captured[2].imag]
        for _ in range(length):
            a, b = (rng.choice(VIEWS)(rng.choice(values[-4:] + values[-2:] + values)) for _ in "ab")
            kind, part, device = rng.random(), rng.choice(PARTS), rng.choice(devices)
            if state is not None and rng.random() < 0.3:
                values.append(stateful(xp, a, state, rng.randrange(5)))
            elif kind < 0.06:
                z = rng.choice(VIEWS)(captured[2] if rng.random() < 0.3 else a * (0.5 - 1j))
                values += [z.real, z.imag]
                z[part] *= 1j
            elif kind < 0.65:
                values.append(rng.choice(MAKERS)(xp, a, bring(b, a), s))
            elif kind < 0.75:
                a[part] += bring(b, a)[part] * 0.5
            elif kind < 0.82:
                a[1:] -= bring(b, a)[:-1]
            elif kind < 0.89:
                a[part] = xp.tanh(bring(b, a)[part]) if rng.random() < 0.7 else s
            elif kind < 0.92:
                a[[2, 0]] = bring(b, a)[:2]
            else:
                values.append(a * 1 if xp is np else (a * 1).to_device(device))
        return [values[-1], rng.choice(VIEWS)(rng.choice(values)), rng.choice(values)[1:]]

    return run


def stateful(xp, a, state, kind):
    state["turns"] += 1
    if kind == 0:
        # Far from the threshold, so that rounding cannot change the branch.
        return a + 1 if int(xp.sum(a > 100)) + state["turns"] % 3 else -a
    if kind == 1:
        state["gain"] *= -0.75
        return a * state["gain"]
    if kind == 2:
        former, state["kept"] = state.get("kept", a), xp.tanh(a)
        return former.T
    if kind == 3:
        return a * 0.5 if xp.all(xp.isfinite(a)) else a
    result = a * 1
    result[state["turns"] % N] = xp.sum(a[a > -100]) / N**2
    return result


def check(seed, homes, devices, jit, placed=False, length=12, dynamic=False):
    rng = np.random.default_rng(seed)
    hosts = [rng.standard_normal((N, N)).astype(np.float32) for _ in range(4)]
    hosts.append(hosts[0] + 1j * hosts[1])
    # For odd seeds, devices that compute in NumPy's memory share these.
    lent = [host.copy() for host in hosts]
    places = [homes[rng.integers(len(homes))] for _ in hosts]
    arrays = [
        cw.asarray(x, device=d, copy=seed % 2 == 0 or None)
        for x, d in zip(lent, places, strict=True)
    ]
    hosts = [host + np.float64(0) for host in hosts]
    stay = lambda x, y: x  # noqa: E731
    states = [{"turns": 0, "gain": 1.0} if dynamic else None for _ in range(2)]
    oracle = program(seed, length, hosts[2:], stay, devices, states[0])
    bring = stay if placed else lambda x, y: x.to_device(y.device)
    ours = program(seed, length, arrays[2:], bring, devices, states[1])
    jitted = jit(lambda *args: ours(cw, *args), devices=devices if placed else None)
    view = VIEWS[seed % len(VIEWS)]
    for s in (0.5, -0.25, 0.75, 0.125):
        # An array and its transpose are one memory under two names.
        other = 0 if seed % 7 == 0 and not placed else 1
        expected = oracle(np, hosts[0], view(hosts[other]), s)
        results = jitted(arrays[0], view(arrays[other]), s)
        for result, truth in zip([*results, *arrays], [*expected, *hosts], strict=True):
            scale = np.abs(truth).max() + 1
            assert np.abs(cw.to_numpy(result) - truth).max() < 1e-4 * scale, f"seed {seed}"
        for host, array in zip(hosts, arrays, strict=True):
            host[...] = cw.to_numpy(array)
    if dynamic:
        assert states[0]["turns"] == states[1]["turns"]


@pytest.mark.parametrize("seed", range(4))
def test_a_random_program_on_one_device_gives_numpys_results(device, seed, jit):
    check(seed, [device], [device], jit)


@pytest.mark.parametrize("seed", range(10, 14))
def test_a_random_program_that_moves_its_arrays_gives_numpys_results(unlike, seed, jit):
    check(seed, unlike, unlike, jit)


@pytest.mark.parametrize("seed", range(20, 24))
def test_a_random_program_placed_at_random_gives_numpys_results(unlike, seed, at_random, jit):
    check(seed, unlike, unlike, jit, placed=True)


@pytest.fixture(params=["as shipped", "always planned", "cut often"])
def cuts(request, monkeypatch):
    """The usual thresholds, or ones under which tiny programs take the paths of large ones."""
    if request.param == "always planned":
        monkeypatch.setattr(pieces, "SLIGHT", 0)
    if request.param == "cut often":
        monkeypatch.setattr(staying, "LARGE", 0)
        monkeypatch.setattr(pacing, "LONG", 5)
        monkeypatch.setattr(pieces, "BUDGET", 2 * pieces.PLAN_COST)
        monkeypatch.setattr(pieces, "SLIGHT", 1)
        monkeypatch.setattr(stepwise, "MOST_HELD", 0)


@pytest.mark.parametrize("seed", range(30, 36))
def test_a_random_program_with_branches_and_state_gives_numpys_results(device, seed, cuts):
    check(seed, [device], [device], cw.jit, length=20, dynamic=True)


@pytest.mark.parametrize("seed", range(40, 46))
def test_the_same_holds_on_several_devices(unlike, seed, cuts, at_random):
    check(seed, unlike, unlike, cw.jit, placed=seed % 2, length=20, dynamic=True)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 200))
def test_longer_random_programs_give_numpys_results(unlike, seed, at_random, jit, cuts):
    homes = unlike if seed % 3 else [unlike[seed % len(unlike)]]
    check(seed, homes, homes, jit, placed=seed % 3 == 1, length=30)
    check(seed, homes, homes, cw.jit, placed=seed % 3 == 1, length=30, dynamic=True)


@pytest.fixture
def at_random(monkeypatch):
    """Costs that scatter the nodes, and a thread for each lane however small the work."""
    from crosswire.schedule.placing import rates
    from crosswire.schedule.running import split

    rng = random.Random(0)
    monkeypatch.setattr(rates, "seconds", lambda call, device: rng.random() ** 4)
    monkeypatch.setattr(rates, "copy_seconds", lambda nbytes, origin, target: 1e-3)
    monkeypatch.setattr(split, "LEAST_OVERLAP", 0)
