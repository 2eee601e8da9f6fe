"""What work-items do together, with and without sub-groups."""

import operator

import numpy as np
import pytest

from crosswire import lang

TEAMS = [(1, 1), (4, 1), (32, 1), (256, 1), (2, 128), (16, 4), (64, 4), (8, 32)]


def follow(a, b):
    """Joins two maps ``x -> scale * x + shift``, which does not commute."""
    return a[0] * b[0] % 101, (a[1] * b[0] + b[1]) % 101


def together(x, out, *, team):
    i = lang.local_id()
    out[i] = team.reduce(x[i], operator.add)
    before, whole = team.scan((x[i], x[i] + 1), (1, 0), follow)
    out[256 + i], out[512 + i] = before[1], whole[1]
    out[768 + i] = 0
    for member in range(min(team.size, 3)):
        out[768 + i] += team.broadcast(x[i].astype(np.int64) << 33, member) >> 33


@pytest.mark.parametrize(("size", "apart"), TEAMS)
def test_a_team_reduces_scans_and_broadcasts(launched, size, apart):
    x = np.random.default_rng(0).integers(1, 100, 256, np.int32)
    _, out = launched(together, 1, 256, x, np.zeros(1024, np.int32), team=lang.Team(size, apart))
    expected = np.zeros((4, 256), np.int32)
    for team in np.arange(256).reshape(-1, size, apart).swapaxes(1, 2).reshape(-1, size):
        running = 1, 0
        for i in team:
            expected[1, i], running = running[1], follow(running, (x[i], x[i] + 1))
        expected[[0, 2, 3], team[:, None]] = x[team].sum(), running[1], x[team[:3]].sum()
    np.testing.assert_array_equal(out.reshape(4, 256), expected)


def update(x, out, *, change):
    i = lang.group_id() * 64 + lang.local_id()
    change(out + i % 5, x[i])


@pytest.mark.parametrize("dtype", ["int8", "uint16", "float16", "int32", "float32", "int64"])
@pytest.mark.parametrize(
    ("change", "oracle"),
    [(lang.atomic_add, np.add), (lang.atomic_min, np.minimum), (lang.atomic_max, np.maximum)],
)
def test_atomics_lose_no_update(launched, dtype, change, oracle):
    x, expected = np.random.default_rng(0).integers(0, 4, 2048).astype(dtype), np.ones(5, dtype)
    _, out = launched(update, 32, 64, x, expected.copy(), change=change)
    oracle.at(expected, np.arange(2048) % 5, x)
    np.testing.assert_array_equal(out, expected)


def bits(x, out):
    i = lang.local_id()
    out[i], out[64 + i] = lang.count_ones(x[i]), lang.leading_zeros(x[i])
    out[128 + i], out[192 + i] = lang.dot4(x[i], x[63 - i], 5), lang.multiply_high(x[i], x[i])
    out[256 + i] = lang.ballot(x[i] & 1)


def test_the_operations_on_bits(launched, gpu_model):
    x = np.random.default_rng(0).integers(0, 2**32, 64, np.uint32) >> np.arange(64, dtype="u4") % 9
    _, out = launched(bits, 1, 64, x, np.zeros(320, np.int64))
    quads, lanes = x.view(np.int8).reshape(64, 4).astype(int), gpu_model.info.sub_group_size
    votes = ((x & 1).reshape(-1, lanes) << np.arange(lanes)).sum(1)
    assert out.reshape(5, 64).tolist() == [
        [int(n).bit_count() for n in x],
        [32 - int(n).bit_length() for n in x],
        ((quads * quads[::-1]).sum(1) + 5).tolist(),
        [int(n) ** 2 >> 32 for n in x],
        votes.repeat(lanes).tolist(),
    ]
