"""A kernel's body has Python's meaning, with Crosswire's promotion."""

import cmath
import math
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

import crosswire as cw

f32 = np.float32


def values(shape, dtype=f32, seed=0):
    x = np.random.default_rng(seed).standard_normal(shape) * 8
    return (np.abs(x) if np.dtype(dtype).kind == "u" else x).astype(dtype)


def mapped(function, x, dtype=None):
    """What a kernel makes of a function of each element."""

    @cw.kernel
    def each(x, out):
        for i in cw.parallel(len(x)):
            out[i] = function(x[i])

    out = cw.zeros(len(x), dtype=dtype or x.dtype)
    each(cw.asarray(x), out)
    return cw.to_numpy(out)


@cw.kernel
def escape(c, counts, limit):
    total = 0
    for i, j in cw.parallel(c.shape[0], c.shape[1]):
        z, n = 0j, 0
        while n < limit and abs(z) < 2:
            z, n = z * z + c[i, j], n + 1
        counts[i, j] = n
        total += n
    return total


def test_the_manuals_example(device):
    c = (np.linspace(-2, 1, 19) + 1j * np.linspace(-1, 1, 17)[:, None]).astype(np.complex64)
    z, expected = np.zeros_like(c), np.zeros(c.shape, np.int32)
    for _ in range(12):
        inside = np.abs(z) < 2
        z, expected = np.where(inside, z * z * inside + c, z), expected + inside
    counts = cw.zeros(c.shape, dtype=cw.int32)
    total = escape(cw.asarray(c), counts, 12)
    np.testing.assert_array_equal(cw.to_numpy(counts), expected)
    assert (total.shape, total.dtype, int(total)) == ((), cw.int64, expected.sum())


@cw.kernel
def copy(x, out):
    for i, j in cw.parallel(*x.shape):
        out[i, j] = x[i][j]


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint64", "float16", ml_dtypes.bfloat16, "float32", "complex64"]
)
def test_arrays_of_any_dtype_and_strides(device, dtype):
    host = values((12, 9), dtype)
    for view in lambda a: a, lambda a: a.T, lambda a: a[::-2, 1::3]:
        out = cw.zeros((2, *view(host).shape[::-1]), dtype=dtype)[1].T
        copy(view(cw.asarray(host)), out)
        np.testing.assert_array_equal(cw.to_numpy(out), view(host))


def collatz(n):
    n, steps = abs(n) + 1, 0
    while n != 1:
        n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
    return steps


def least_factor(n):
    for k in range(2, abs(n)):
        if n % k:
            continue
        return k
    return -1


def digits(n):
    counts = [0] * 10
    for shift in (1, 10):
        counts[n // shift % 10] += 1
    return max(counts) * 100 + sum(k * count for k, count in enumerate(counts))


class Point(NamedTuple):
    x: float
    y: float


def tuples(n):
    quotient, rest = divmod(n, 3)
    p = Point(quotient, (5, 7, 11)[rest])
    dx, dy = ((0, 1), (2, 3))[(n > 0 and 1) or 0]
    return p.x * p.y + dx - dy + min(p) + (n in (1, 2, 3))


def steps(n):
    total = 0
    for k in range(n, 5, -3 if n > 0 else 2):
        total += k
    return total + round(n / 2) + int(n / 3) + math.floor(n / 4) + math.ceil(n / 5) + n**2


def searches(n):
    for k in range(2, 6):
        tries = 0
        while tries < 2:
            tries += 1
            if n % 7 == tries:
                break
        else:
            if n % k == 0:
                break
    else:
        return -1
    return k


def matches(n):
    match n % 7:
        case 0:
            return 10
        case 1 | 2 if n > 0:
            return 20
        case rest if rest > 4:
            return rest
    return -1


def compares(n):
    pair = n % 3, n % 2
    tests = pair == (1, 1), pair != (0, 1), pair < (1, 1), pair >= (2,), pair in ((0, 0), (2, 1))
    tests += n in range(-2, 5), (n > 0) is True
    return sum(test << k for k, test in enumerate(tests)) + 1000 * max(n, 3, -2 * n, key=abs)


def counts_bits(n):
    big = abs(n) * 2**57 + 12345
    return (
        n.bit_count() + 10 * n.bit_length() + math.gcd(n, 24) + math.isqrt(big) + math.isqrt(n * n)
    )


@pytest.mark.parametrize(
    "function",
    [collatz, least_factor, digits, tuples, steps, searches, matches, compares, counts_bits],
)
def test_a_function_of_integers_gives_what_python_gives(device, function):
    x = values(70, np.int64)
    assert mapped(function, x).tolist() == [function(int(n)) for n in x]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: math.sqrt(abs(x)) + math.exp(x / 8) * math.sin(x) - math.log(abs(x), 3),
        lambda x: math.atan2(x, 2) + math.hypot(x, 1, 2) + math.erf(x / 9) + x % 3 + x // 2,
        lambda x: max(x, 0, -x / 2) + abs(x) ** 1.5 + math.copysign(1, x) + math.pi,
        lambda x: (cmath.exp(1j * x) * complex(x, 1).conjugate()).imag,
    ],
)
def test_a_function_of_floats_gives_what_python_gives(device, function):
    x = values(70)
    np.testing.assert_allclose(mapped(function, x), [function(float(v)) for v in x], 1e-5, 1e-5)


def test_crosswires_functions_and_numpys_work_on_numbers(device):
    x = values(70)

    def function(v):
        return cw.where(v > 0, cw.tanh(v), np.clip(v, -3, -1)) + cw.sign(v) + np.float32(2)

    expected = np.where(x > 0, np.tanh(x), np.clip(x, -3, -1)) + np.sign(x) + 2
    np.testing.assert_allclose(mapped(function, x), expected, 1e-6, 1e-6)


def test_the_special_cases_are_those_of_arrays(device):
    x = np.array([100, -128, 7, 0], np.int8)
    assert mapped(lambda v: v + v, x).tolist() == [-56, 0, 14, 0]
    assert mapped(lambda v: 7 // v + 7 // 0, x).tolist() == [0, -1, 1, 0]
    assert mapped(lambda v: v // -1, x).tolist() == [-100, -128, -7, 0]
    assert mapped(lambda v: (v < 300) + min(v, 1000) + (1 << v), x).tolist() == [101, -127, -120, 2]
    roots = mapped(lambda v: math.sqrt(v) + 0 * math.log(1), np.array([-1, 4], f32))
    np.testing.assert_array_equal(roots, [np.nan, 2])
    assert np.isnan(mapped(lambda v: v + math.sqrt(-1), np.ones(1, f32))[0])
    huge = np.array([np.nan, 1e30, -1e30, -2.5], f32)
    assert mapped(lambda v: v, huge, cw.int32).tolist() == [0, 2**31 - 1, -(2**31), -2]


def test_a_local_has_one_type_and_numbers_are_weak(device):
    @cw.kernel
    def types(small, single, number):
        grows = small[0]
        doubled = grows + grows
        grows = single[0]
        return doubled, small[0] + 1, single[0] * number, number, 1, small[0] > 0, 1j * single[0]

    results = types(cw.asarray([100], dtype=cw.int8), cw.ones(1, dtype=cw.float32), 0.5)
    assert [x.dtype for x in results] == [
        *(cw.float32, cw.int8, cw.float32, device.default_float, cw.int64, cw.bool, cw.complex64)
    ]
    assert [x.item() for x in results] == [200, 101, 0.5, 0.5, 1, True, 1j]


def first_over(x, bound):
    for item in x:
        if item > bound:
            return item
    return -1


def test_a_narrow_local_is_widened_for_a_literal_that_it_cannot_hold(device):
    @cw.kernel
    def sentinels(x):
        least, last = 10**18, 0
        for i in cw.parallel(len(x)):
            least = min(least, x[i])
        last = x[-1]
        return least, last, x[0] if x[0] > 250 else -1, first_over(x, 250)

    results = sentinels(cw.asarray([200, 7, 9], dtype=cw.uint8))
    assert [x.item() for x in results] == [7, 9, -1, -1]
    assert [x.dtype for x in results] == [cw.int64, cw.uint8, cw.int64, cw.int64]


def test_constants_beyond_64_bits_are_exact(device):
    def uniform(z):
        z = (z * 0x9E3779B97F4A7C15 & (1 << 64) - 1) % 2**64
        return z / 2**64 + (z < 2**64) + 10**30 / 1e30

    x = np.array([0, 1, 5, 2**64 - 1], np.uint64)
    np.testing.assert_allclose(mapped(uniform, x, cw.float32), [uniform(int(z)) for z in x], 1e-6)


def test_a_long_table_of_64_bit_keys_loses_no_bit(device):
    keys = [k * 0x9E3779B97F4A7C15 % 2**64 for k in range(20)]
    found = mapped(lambda k: keys[k] ^ keys[k] >> 7, np.arange(20), cw.uint64)
    assert found.tolist() == [key ^ key >> 7 for key in keys]


def test_isinstance_tells_numbers_from_arrays(device):
    @cw.kernel
    def kinds(x, n):
        kinds = cw.Array, int, np.floating
        return tuple(isinstance(v, kind) for v in (x, n, x[0]) for kind in kinds)

    assert np.flatnonzero([*map(bool, kinds(cw.ones(1), 2))]).tolist() == [0, 4, 8]


def slices(x, ends, out):
    for i, j in cw.parallel(len(ends), len(ends)):
        a, b = ends[i], ends[j]
        for k, item in enumerate(x[a:b, 2]):
            out[i, j] += item * (k + 1)
        for k, item in enumerate(x.T[1, a:b:-2]):
            out[i, j] -= item * (k + 1)
        part = x[..., ::-1][-1, :b]
        while len(part) > 1:
            part = part[len(part) // 2 :]
        out[i, j] += len(x[a::3]) + sum(part)


def test_slices_and_transposes_are_numpys(device):
    x, ends = values((6, 5), np.int64), np.array([-9, -6, -2, 0, 1, 5, 6, 2**40])
    cw.kernel(slices)(cw.asarray(x), cw.asarray(ends), out := cw.zeros((8, 8), dtype=cw.int64))
    expected = [
        sum(v * (k + 1) for k, v in enumerate(x[a:b, 2]))
        - sum(v * (k + 1) for k, v in enumerate(x.T[1, a:b:-2]))
        + len(x[a::3])
        + x[-1, ::-1][:b][-1:].sum()
        for a in ends
        for b in ends
    ]
    assert cw.to_numpy(out).ravel().tolist() == expected


def test_a_row_or_a_slice_can_be_assigned(device):
    def fill(x, y):
        own = np.zeros(3, dtype=y.dtype)
        own[:] = y[:, 1]
        x[0], x[1], x[2, :, 0], x[3, 1:] = y, y[0], (1, 2, y[0, 0]), 7
        y.T[0] = own[::-1]

    host = [values(shape, device.default_float) for shape in ((4, 3, 2), (3, 2))]
    cw.kernel(fill)(*(ours := [cw.asarray(x, copy=True) for x in host]))
    fill(*host)
    np.testing.assert_equal([*map(cw.to_numpy, ours)], host)


class Vector(NamedTuple):
    x: float
    y: float = 2.0

    def __sub__(self, other):
        return Vector(self.x - other.x, self.y - other.y)

    def __abs__(self):
        return math.sqrt(self.x**2 + self.y**2)

    @property
    def longer(self):
        return self.x if abs(self.x) > abs(self.y) else self.y

    @classmethod
    def diagonal(cls, x):
        return cls(x, x)


def test_a_named_tuple_keeps_its_operators_properties_and_methods(device):
    def function(v):
        apart = (Vector.diagonal(v) - Vector(1))._replace(y=v / 2)
        return abs(apart) + apart.longer

    x = values(70)
    np.testing.assert_allclose(mapped(function, x), [function(float(v)) for v in x], 1e-5, 1e-5)
    assert type(cw.kernel(lambda v: v - v)(Vector(1.0))) is Vector


def test_loops_whose_estimated_work_is_vast(device):
    @cw.kernel
    def smooth(a, steps, n):
        for _ in range(steps):
            for i in range(1, n):
                for j in range(1, n):
                    a[i, j] += a[i - 1, j] + a[i, j - 1]

    smooth(a := cw.ones((3, 3), dtype=cw.int32), 1, 3)
    assert cw.to_numpy(a).tolist() == [[1, 1, 1], [1, 3, 5], [1, 5, 11]]


def test_numbers_of_each_kind_are_arguments(device):
    @cw.kernel
    def given(out, flag, z, count, *, scale=3):
        for i in cw.parallel(count):
            out[i] = z * scale if flag else z.imag

    out = cw.zeros(3, dtype=cw.complex64)
    given(out, True, 1 + 2j, np.int32(2))
    given(out, count=1, z=5j, flag=False, scale=2)
    assert cw.to_numpy(out).tolist() == [5, 3 + 6j, 0]


def test_local_arrays(device):
    @cw.kernel
    def medians(x, out):
        for i in cw.parallel(len(x)):
            row = cw.empty(x.shape[1], dtype=x.dtype)
            for k, item in enumerate(x[i]):
                place = k
                while place > 0 and row[place - 1] > item:
                    row[place] = row[place - 1]
                    place -= 1
                row[place] = item
            out[i] = row[len(row) // 2]

    for width in 5, 9:
        x, out = values((40, width)), cw.zeros(40, dtype=cw.float32)
        medians(cw.asarray(x), out)
        np.testing.assert_array_equal(cw.to_numpy(out), np.median(x, axis=1))


def test_ranges_and_negative_indices(device):
    @cw.kernel
    def shifted(x, out, step):
        for i, j in cw.parallel(range(x.shape[0] - 1, -1, -step), range(1, x.shape[1])):
            out[i, j] = x[i - 1, -j] + x[(i + 1) % len(x), j]

    x, out = values((9, 7)), cw.zeros((9, 7), dtype=cw.float32)
    shifted(cw.asarray(x), out, 2)
    expected = np.zeros_like(x)
    expected[::2, 1:] = (np.roll(x, 1, 0)[:, :0:-1] + np.roll(x, -1, 0)[:, 1:])[::2]
    np.testing.assert_array_equal(cw.to_numpy(out), expected)


def test_statements_outside_parallel_loops_run_once_and_in_order(device):
    @cw.kernel
    def normalise(x, calls):
        calls[0] += 1
        total, weights = 0, [x[0], 2]
        for i in cw.parallel(len(x)):
            total += x[i]
        mean = total / len(x)
        x[0] = mean
        for i in cw.parallel(len(x)):
            x[i] = (x[i] - mean) * weights[i % 2]
        calls[1] = x[0] == 0

    host, calls = np.arange(1, 1001, dtype=f32), cw.zeros(2, dtype=cw.int32)
    normalise(x := cw.asarray(host.copy()), calls)
    host[0] = 500.5
    np.testing.assert_array_equal(cw.to_numpy(x), (host - 500.5) * np.resize([1, 2], 1000))
    assert cw.to_numpy(calls).tolist() == [1, 1]


def test_parallel_loops_inside_other_loops(device):
    @cw.kernel
    def eliminate(a):
        n = len(a)
        for k in range(n - 1):
            for i in cw.parallel(range(k + 1, n)):
                factor = a[i, k] // a[k, k]
                for j in cw.parallel(n):
                    a[i, j] -= factor * a[k, j]

    lower, upper = (
        np.tril(values((6, 6), int), -1) + np.eye(6, dtype=int),
        np.triu(np.ones((6, 6), int)),
    )
    eliminate(a := cw.asarray(lower @ upper))
    np.testing.assert_array_equal(cw.to_numpy(a), upper)


def test_the_data_may_decide_how_often_a_parallel_loop_runs(device):
    @cw.kernel
    def halve(x, count, bound):
        rounds = 0
        while True:
            most = 0
            for i in cw.parallel(count[0]):
                x[i] //= 2
                most = max(most, x[i])
            rounds += 1
            if most <= bound:
                break
            if rounds == 5:
                return -1
        return rounds

    x = cw.arange(400)
    assert int(halve(x, cw.asarray([300]), 20)) == 4
    np.testing.assert_array_equal(cw.to_numpy(x), np.r_[np.arange(300) // 16, 300:400])
    assert int(halve(x, cw.asarray([400]), 0)) == -1


def test_a_kernel_without_a_parallel_loop(device):
    @cw.kernel
    def first_over(x, bound, place):
        for i in range(len(x)):
            x[i] += x[i - 1] if i else 0
            if x[i] > bound:
                place[()] = i
                return

    x, place = cw.arange(10), cw.zeros((), dtype=cw.int32)
    assert first_over(x, cw.asarray(7), place) is None
    assert (int(place), cw.to_numpy(x).tolist()) == (4, [0, 1, 3, 6, 10, 5, 6, 7, 8, 9])


@cw.kernel
def summary(x):
    total, least, most, odd, negative, count = 1, math.inf, -math.inf, 0, False, 0
    for i in cw.parallel(len(x)):
        total -= x[i]
        least, most = min(least, x[i]), cw.maximum(x[i], most)
        odd ^= i
        negative = negative or x[i] < 0
        for _ in range(2):
            if x[i] > 1:
                count += 1
    return total, least, most, odd, negative, count


@pytest.mark.parametrize("size", [0, 1, 200, 3001])
def test_reductions(device, size):
    x = np.round(values(size))
    expected = [1 - x.sum(), x.min(initial=np.inf), x.max(initial=-np.inf)]
    expected += [np.bitwise_xor.reduce(np.arange(size)), (x < 0).any(), 2 * (x > 1).sum()]
    assert [result.item() for result in summary(cw.asarray(x))] == expected


@cw.kernel
def total_of(x):
    total = 0
    for i in cw.parallel(len(x)):
        total += x[i]
    return total


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "float16", "complex64"])
def test_a_sum_accumulates_as_that_of_an_array(device, dtype):
    x = cw.ones(3000, dtype=dtype)
    total = total_of(x)
    assert (total.dtype, total.item()) == (cw.sum(x).dtype, 3000)


def test_a_long_sum_does_not_stall_and_has_the_same_bits_each_time(device):
    if device.backend == "reference":
        pytest.skip("it runs in Python")
    ones = cw.broadcast_to(cw.ones(1, dtype=cw.float32), (2**25,))
    assert float(total_of(ones)) == 2**25
    x = cw.asarray(values(10**6) ** 9)
    assert len({float(total_of(x)) for _ in range(5)}) == 1


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "float16", "float32"])
def test_atomics(device, dtype):
    @cw.kernel
    def scatter(keys, x, sums, least, most):
        for i in cw.parallel(len(x)):
            cw.atomic_add(sums, (keys[i], 1), x[i])
            cw.atomic_min(least, keys[i], x[i])
            cw.atomic_max(most, keys[i] - len(most), x[i])

    keys, x = np.arange(700) ** 2 % 7, (np.arange(700) % 5 - 2).astype(dtype)
    expected = [np.zeros(shape, dtype) for shape in ((7, 2), 7, 7)]
    results = [cw.asarray(each.copy()) for each in expected]
    scatter(cw.asarray(keys), cw.asarray(x), *results)
    np.add.at(expected[0], (keys, 1), x)
    np.minimum.at(expected[1], keys, x)
    np.maximum.at(expected[2], keys, x)
    for result, each in zip(results, expected, strict=True):
        np.testing.assert_array_equal(cw.to_numpy(result), each)


def test_an_atomic_gives_the_old_value(device):
    @cw.kernel
    def keep(x, out, count):
        for i in cw.parallel(len(x)):
            if x[i] % 3 == 0:
                out[cw.atomic_add(count, (), 1)] = x[i]

    out, count = cw.zeros(334, dtype=cw.int64), cw.zeros((), dtype=cw.int32)
    keep(cw.arange(1000), out, count)
    assert (int(count), sorted(cw.to_numpy(out))) == (334, list(range(0, 1000, 3)))


def test_repeated_calls_tell_keywords_and_their_order_apart(device):
    @cw.kernel
    def line(out, slope=1, offset=0):
        for i in cw.parallel(len(out)):
            out[i] = slope * i + offset

    out = cw.zeros(2, dtype=cw.int64)
    for a, b in (2, 3), (5, 7), (11, 13):
        for named in (
            {"slope": a},
            {"offset": a},
            {"slope": a, "offset": b},
            {"offset": a, "slope": b},
        ):
            line(out, **named)
            start = named.get("offset", 0)
            assert cw.to_numpy(out).tolist() == [start, start + named.get("slope", 1)]


def test_a_complex_element_of_a_written_array_reaches_a_parallel_loop(device):
    @cw.kernel
    def spread(z):
        first = z[0]
        for i in cw.parallel(len(z)):
            z[i] += first

    spread(z := cw.asarray([1 + 2j, 3j], dtype=cw.complex64))
    assert z.tolist() == [2 + 4j, 1 + 5j]
