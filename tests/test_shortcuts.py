"""What NumPy does in place of an op, on small arrays in its memory, is what the op would do."""

import operator
import threading

import numpy as np
import pytest

import crosswire as cw
from crosswire.functions.shortcuts import LONGEST_DOT, SMALL

LAYOUTS = [lambda x: x, lambda x: x.T, lambda x: x[::-1], lambda x: x[1:, ::2]]


@pytest.fixture(autouse=True)
def _on_the_cpu():
    with cw.use("cpu"):
        yield


def part_of_key(rng):
    ends = [rng.choice([None, *range(-7, 8)]) for _ in range(2)]
    choices = int(rng.integers(-6, 6)), slice(*ends), slice(*ends, rng.choice([-1, 2])), None, ...
    return choices[rng.choice(5, p=[0.45, 0.35, 0.1, 0.05, 0.05])]


def outcome(function, *args):
    try:
        return np.array(function(*args)).tolist()
    except (IndexError, ValueError) as error:
        return type(error)


@pytest.mark.parametrize("wrap", [lambda f: f, cw.jit], ids=["eager", "jit"])
def test_reads_and_writes_through_basic_keys_follow_numpy(wrap):
    def program(x, layout, first, second, take):
        view = layout(x)
        row = view[first]
        # NumPy refuses an array of one element as the value of an element. Crosswire takes it.
        value = row.reshape(()) if row.size == 1 else row
        view[second] = take(value)
        view[second] += value
        # A view of a view starts where its offset says.
        return [*row.reshape(-1)[:3], *x.reshape(-1)]

    def as_a_copy(row):
        return row.copy()

    ours, rng, worked = wrap(program), np.random.default_rng(0), 0
    for _ in range(1500):
        host = rng.integers(99, size=[(5, 6), (5, 6), (3, 4, 5)][rng.integers(3)]).astype(float)
        keys = [tuple(part_of_key(rng) for _ in range(rng.integers(1, 4))) for _ in range(2)]
        keys = [key[0] if len(key) == 1 else key for key in keys]
        args = LAYOUTS[rng.integers(4)], *keys
        got = outcome(ours, cw.asarray(host, copy=True), *args, lambda row: row)
        assert got == outcome(program, host, *args, as_a_copy), keys
        worked += type(got) is list
    assert worked > 150


@pytest.mark.parametrize("key", [slice(0, 8, 2), slice(1, 9, 2), slice(2, 6), slice(7, 3, -1)])
@pytest.mark.parametrize("source", [slice(4), slice(1, 5), slice(0, 8, 2), slice(5, 1, -1)])
def test_an_assignment_reads_its_right_side_first(key, source):
    x, host = cw.arange(9.0), np.arange(9.0)
    x[key], host[key] = x[source], host[source].copy()
    assert x.tolist() == host.tolist()


def test_an_update_reads_first_what_came_back_through_numpy():
    x = cw.ones(40_000)
    for _ in range(2):  # The second call finds its runner at once.
        x[...] = 1
        cw.asarray(np.asarray(x))[::-1].__iadd__(x)
        assert cw.all(x == 2)


@pytest.mark.parametrize("size", [10, SMALL + 1])
def test_masks_and_positions_follow_numpy(size):
    rng = np.random.default_rng(0)
    host, places = rng.normal(size=size), rng.integers(-size, size, 9)
    x, mask = cw.asarray(host, copy=True), host > 0
    assert x[cw.asarray(mask)].tolist() == host[mask].tolist()
    assert x[cw.asarray(places, dtype="int32")].tolist() == host[places].tolist()
    x[cw.asarray(mask)], host[mask] = x[: mask.sum()], host[: mask.sum()].copy()
    assert x.tolist() == host.tolist()
    for bad in cw.asarray([size]), cw.asarray([2**64 - 1], dtype="uint64"):
        with pytest.raises(IndexError):
            x[bad]


def test_a_position_in_an_array_selects_a_copy():
    x, place = cw.reshape(cw.arange(24), (2, 3, 4)), cw.asarray(-1)
    assert (x[1, place].tolist(), x[place, 0, place].item()) == ([20, 21, 22, 23], 15)
    x[1, place][...] = 0
    assert x[1, 2, 0] == 20
    with pytest.raises(IndexError, match="out of"):
        x[0, place + 9]


@pytest.mark.parametrize("function", [operator.add, operator.sub, operator.mul, operator.truediv])
def test_single_floats_have_numpys_arithmetic(function):
    values = [0.0, -0.0, 1.5, -3, 1e308, 5e-324, np.inf, np.nan, True]
    for a in values:
        for b in values:
            with np.errstate(all="ignore"):
                expected = repr(float(function(np.float64(a), np.float64(b))))
            x, y = cw.asarray(float(a)), cw.asarray(float(b))
            for pair in (x, y), (x, b), (a, y), (np.float64(a), y):
                assert repr(function(*pair).item()) == expected, pair


@pytest.mark.parametrize("size", [0, 3, LONGEST_DOT, LONGEST_DOT + 1])
def test_a_product_of_vectors_is_a_scalar_of_their_dtype(size):
    x = cw.arange(size, dtype=cw.float64)
    total = kept = x @ cw.flip(x)
    total += 1
    assert kept.item() == sum(i * (size - 1 - i) for i in range(size))
    huge = cw.full(size + 1, 1e30, dtype=cw.float32)
    assert ((huge @ huge).dtype, (huge @ huge).item()) == (cw.float32, np.inf)
    with pytest.raises(ValueError, match="equal inner lengths"):
        huge @ huge[1:]


def test_a_product_has_the_same_bits_while_another_thread_is_in_a_jitted_call():
    x, seen = cw.random.default_rng(0).random(LONGEST_DOT, dtype=cw.float32), []

    def products():
        seen.append([(x[:n] @ x[-n:]).item() for n in range(LONGEST_DOT - 20, LONGEST_DOT)])

    @cw.jit
    def waiting():
        (other := threading.Thread(target=products)).start()
        other.join()

    products()
    waiting()
    assert seen[0] == seen[1]


def test_a_profile_still_lists_the_ops():
    x = cw.ones((3, 3))
    with cw.profile() as profile:
        x[0, 0] = x[1] @ x[2]
    assert [event.name for event in profile.events] == ["matmul", "astype"]


def test_an_element_waits_for_what_another_thread_has_deferred():
    x, seen = cw.zeros(100_000), []

    @cw.jit
    def update():
        x[...] += 1
        reader = threading.Thread(target=lambda: seen.extend([x[0].item(), (x[:2] @ x[:2]).item()]))
        reader.start()
        reader.join()

    update()
    assert seen == [1, 2]
