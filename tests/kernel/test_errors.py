"""What a kernel may not do is an error that shows the line, and names the remedy."""

import dataclasses
import linecache
import random
import re
import sys
import traceback

import numpy as np
import pytest

import crosswire as cw


def counts_without_atomics(x, out):
    for i in cw.parallel(len(x)):
        out[x[i]] += 1  # here


def sums_into_an_element(x, out):
    for i, j in cw.parallel(len(x), 3):
        if x[i] > 0:
            out[i] += j  # here


def writes_one_element(x, out):
    for i in cw.parallel(len(x)):
        out[0] = x[i]  # here


def reads_a_neighbour(x, out):
    for i in cw.parallel(len(x)):
        if i > 0:
            out[i] = out[i - 1] + x[i]  # here


def carries_a_number(x, out):
    last = 0
    for i in cw.parallel(len(x)):
        out[i] = last  # here
        last = x[i]


def mixes_reductions(x, out):
    level = 0
    for i in cw.parallel(len(x)):
        level = level * 2 + x[i]  # here
    return level


def compares_its_maximum(x, out):
    best = 0
    for i in cw.parallel(len(x)):
        if x[i] > best:  # here
            best = x[i]


def reads_a_private_number(x, out):
    found = False
    for i in cw.parallel(len(x)):
        if x[i]:
            found = True
    out[0] = found  # here


def breaks(x, out):
    for i in cw.parallel(len(x)):
        if x[i]:
            break  # here


def returns_early(x, out):
    for i in cw.parallel(len(x)):
        return i  # here


def adds_slices(x, out):
    out[:2] += x[:2]  # here


def swaps_rows(x, out):
    out[:2], out[2:] = out[2:], out[:2]  # here


def swaps_arrays(x, out):
    for _ in range(3):
        out[0] = x[1]  # here
        x, out = out, x


def shifts_a_transposed_array(x, out):
    for i in cw.parallel(3):
        out.T[:][i] = out[i + 1]  # here


def masks_a_signed_hash(x, out):
    out[0] = (int(x[1]) * 5 & 0xFFFFFFFFFFFFFFFF) >> 31  # here


def starts_from_too_much(x, out):
    best = 10**20  # here
    best = x[0]
    out[0] = best


def appends(x, out):
    found = []
    found.append(x[0])  # here


@dataclasses.dataclass
class Pair:
    first: int


def makes_a_dataclass(x, out):
    out[0] = Pair(x[0]).first  # here


def matches_a_sequence(x, out):
    match x[0], x[1]:
        case 0, 1:  # here
            out[0] = 1


def adds_arrays(x, out):
    out[0] = x.sum()  # here


def sorts(x, out):
    out[0] = cw.sort(x)[0]  # here


def prints(x, out):
    print(x[0])  # here


def draws(x, out):
    out[0] = random.random()  # here


def imports(x, out):
    import math  # here

    out[0] = math.pi


def indexes_by_a_float(x, out):
    out[len(x) / 2] = 1  # here


def has_too_many_indices(x, out):
    out[0, 0] = 1  # here


def misspells(x, out):
    out[0] = missing  # noqa: F821 # here


def reads_too_early(x, out):
    for i in range(3):
        if i:
            out[i] = earlier  # noqa: F821 # here
        earlier = i  # noqa: F841


def recurses(x, out):
    recurses(x, out)  # here


def takes_too_much(x, out):
    table = cw.zeros((100, 100))  # here
    out[0] = table[0, 0]


def returns_an_array(x, out):
    return out  # here


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (counts_without_atomics, r"use atomic_add\(out, index, value\)"),
        (sums_into_an_element, "use atomic_add"),
        (writes_one_element, "index it by each counter"),
        (reads_a_neighbour, "write to a second array"),
        (carries_a_number, "only a reduction may be"),
        (mixes_reductions, "only a reduction may be"),
        (compares_its_maximum, r"best = max\(best, x\)"),
        (reads_a_private_number, r"found \|= x"),
        (breaks, "use 'continue'"),
        (returns_early, "reduce into a local"),
        (adds_slices, "out is an array here: loop over its elements"),
        (swaps_rows, "copy their elements in a loop"),
        (swaps_arrays, "swap arrays outside the kernel"),
        (shifts_a_transposed_array, "write to a second array"),
        (masks_a_signed_hash, "compute with np.uint64"),
        (starts_from_too_much, "does not fit int64"),
        (appends, "has a fixed length"),
        (makes_a_dataclass, "make new records as NamedTuples"),
        (matches_a_sequence, "match single values"),
        (adds_arrays, "no sum"),
        (sorts, "sort is none"),
        (prints, "run it on reference:0"),
        (draws, "pass an array of random numbers"),
        (imports, "move it out of the function"),
        (indexes_by_a_float, "an index is an integer"),
        (has_too_many_indices, "too many indices for out"),
        (misspells, "missing is not defined"),
        (reads_too_early, "'earlier' has no value here"),
        (recurses, "calls itself"),
        (takes_too_much, "pass a larger one as an argument"),
        (returns_an_array, "a kernel returns numbers"),
    ],
)
def test_an_error_shows_the_line_and_the_remedy(function, message):
    out = cw.zeros(4, dtype=cw.int64)
    with pytest.raises(cw.KernelError, match=message) as raised:
        cw.kernel(function)(cw.arange(4), out)
    assert str(raised.value).endswith("# here")
    assert f'File "{__file__}"' in str(raised.value)
    assert not cw.to_numpy(out).any()


def colours(x, out):
    for i in cw.parallel(range(1, len(x))):
        if i % 2 == 0:
            out[i] = out[i - 1] + 1


def pairs(x, out):
    for i in cw.parallel(len(x) // 2):
        out[2 * i], out[2 * i + 1] = out[2 * i + 1] + 1, x[i]


def has_one_writer(x, out):
    for i in cw.parallel(len(x)):
        if i == 0:
            out[0] += 1
        if x[i] == 2:
            out[1] = i


def has_runs_of_its_own(x, out):
    for i in cw.parallel(len(x) - 1):
        for k in range(x[i], x[i + 1]):
            out[k] += 1


def reuses_a_name(x, out):
    t = 5
    for i in cw.parallel(len(x)):
        t = x[i]
        out[i] = t


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (colours, [0, 0, 1, 0]),
        (pairs, [1, 0, 1, 1]),
        (has_one_writer, [1, 2, 0, 0]),
        (has_runs_of_its_own, [1, 1, 1, 0]),
        (reuses_a_name, [0, 1, 2, 3]),
    ],
)
def test_iterations_that_keep_apart_are_accepted(device, function, expected):
    cw.kernel(function)(cw.arange(4), out := cw.zeros(4, dtype=cw.int64))
    assert cw.to_numpy(out).tolist() == expected


@cw.kernel
def move(x, source, target, out):
    for i in cw.parallel(len(source)):
        out[target[i]] = x[source[i]]


@pytest.mark.parametrize("bad", [4, -5, 2**32, -(2**63)])
@pytest.mark.parametrize("side", [0, 1])
def test_an_index_out_of_range_raises_and_touches_no_memory(device, side, bad):
    indices, whole = [cw.arange(3), cw.arange(3)], cw.zeros(12, dtype=cw.int64)
    indices[side][1] = bad
    with pytest.raises(IndexError, match=f"index {bad} is out of range for an axis of length 4"):
        move(cw.arange(1, 5), *indices, whole[4:8])
        cw.to_numpy(whole)
    assert not cw.to_numpy(whole)[[0, 1, 2, 3, 5, 7, 8, 9, 10, 11]].any()
    move(cw.arange(1, 5), cw.asarray([-1]), cw.asarray([-4]), out := cw.zeros(4, dtype=cw.int64))
    assert cw.to_numpy(out).tolist() == [4, 0, 0, 0]


def shown(error):
    """The traceback that the user sees."""
    return "".join(traceback.format_exception(error))


def test_an_index_out_of_range_names_its_array_and_its_line(device):
    @cw.kernel
    def shift(x, out):
        for i in cw.parallel(len(out)):
            value = x[i + 1]
            out[i + 1] = value

    for length, name, line in (3, "x", "value = x[i + 1]"), (4, "out", "out[i + 1] = value"):
        with pytest.raises(IndexError, match=f"index 3 .* length 3, in {name}") as raised:
            shift(cw.ones(length), cw.zeros(3))
            cw.synchronize(device)
        assert line in shown(raised.value)


def sign(v):
    if v > 0:
        return 1
    if v < 0:
        return -1
    raise ArithmeticError("zero has no sign")


@cw.kernel
def signs(x, out):
    if x.ndim != 1:
        raise TypeError(f"x has {x.ndim} axes")
    assert x.shape == out.shape, "the shapes differ"
    for i in cw.parallel(len(x)):
        out[i] = sign(x[i])


def test_raise_and_assert_have_pythons_meaning(device):
    out = cw.zeros(3, dtype=cw.int8)
    for x, kind, text in [
        ([[1]], TypeError, "x has 2 axes"),
        ([1, 2], AssertionError, "the shapes differ"),
        ([1, 0, 1], ArithmeticError, "zero has no sign"),
    ]:
        with pytest.raises(kind, match=text) as raised:
            signs(cw.asarray(x), out)
            cw.synchronize(device)
        assert re.search(r"line \d+, in signs?\n *(raise|assert)", shown(raised.value))
        assert kind is ArithmeticError or not cw.to_numpy(out).any()
    signs(cw.asarray([-4, 2, 3]), out)
    assert cw.to_numpy(out).tolist() == [-1, 1, 1]


def test_a_kernel_runs_even_if_all_that_it_does_is_to_raise(device):
    @cw.kernel
    def check(x):
        total = 0
        for i in cw.parallel(len(x)):
            if x[i]:
                total += x[i]
                raise KeyError("one")
            raise KeyError("zero")

    with pytest.raises(KeyError, match="one"):
        check(cw.ones(2))
        cw.synchronize(device)
    assert check(cw.ones(0)) is None


def test_a_row_takes_only_a_value_of_its_length(device):
    @cw.kernel
    def fill(rows, x):
        rows[0] = x

    with pytest.raises(ValueError, match="different lengths"):
        fill(cw.zeros((2, 3)), cw.ones(4))
        cw.synchronize(device)


def test_print_works_on_the_reference_device(capsys):
    @cw.kernel
    def show(x):
        for i in cw.parallel(2):
            print(i, x[i, 1], f"{x[i, 0] / 3:.2f}", x.T[1:, i])

    show(cw.asarray([[1, 2, 3], [4, 5, 6]], device="reference"))
    assert capsys.readouterr().out == "0 2 0.33 array([2, 3])\n1 5 1.33 array([5, 6])\n"


def test_an_integer_argument_must_fit_int64(device):
    @cw.kernel
    def low_bits(x, seed):
        return x[0] + (seed >> 62)

    x = cw.zeros(1, dtype=cw.uint64)
    assert int(low_bits(x, 2**62)) == 1
    with pytest.raises(OverflowError, match=r"pass np.uint64\(seed\)"):
        low_bits(x, 2**63)
    assert int(low_bits(x, np.uint64(2**63))) == 2


def test_a_check_that_one_size_does_not_need_is_made_for_the_next(device):
    @cw.kernel
    def fill(out, count):
        for i in cw.parallel(count):
            out[i] = 1

    fill(cw.zeros(9), 9)
    for length, count in (9, 10), (8, 9), (0, 1):
        with pytest.raises(IndexError, match=f"length {length}"):
            fill(cw.zeros(length), count)
            cw.synchronize(device)


def test_nothing_runs_on_after_a_bad_index_outside_the_loops(device):
    @cw.kernel
    def search(x, out):
        k = 0
        while x[k] == 0:
            k += 1
        while out[0] == 0:
            for i in cw.parallel(len(out)):
                out[i] = x[k]

    with pytest.raises(IndexError, match="index 5 is out of range"):
        search(cw.zeros(5), cw.zeros(3))
        cw.synchronize(device)


@cw.kernel
def double(x, out):
    for i in cw.parallel(len(x)):
        out[i] = 2 * x[i]


def test_a_written_argument_may_interleave_with_another_but_not_overlap_it(device):
    x = cw.arange(8)
    for a, b in (x, x), (x[:4], x[3:7]), (x[::-1], x):
        with pytest.raises(ValueError, match="writes out, which overlaps x"):
            double(a, b)
    double(x[::2], x[1::2])
    assert cw.to_numpy(x).tolist() == [0, 0, 2, 4, 4, 8, 6, 12]


def test_wrong_arguments(device):
    x = cw.arange(4)
    with pytest.raises(ValueError, match="read-only"):
        double(x, cw.broadcast_to(cw.zeros(1), (4,)))
    with pytest.raises(TypeError, match="not NumPy's"):
        double(np.arange(4), x)
    with pytest.raises(TypeError, match=r"double\(\) missing 1 required positional argument"):
        double(x)
    with pytest.raises(cw.KernelError, match="only inside a function that has the decorator"):
        double.kernel_function(x, x)


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ([0, 1, 2], [0, 1, 0], r"iteration 2 .* writes out\[0\], which iteration 0 writes"),
        ([0, 1, 2], [3, -1, 0], r"iteration 1 .* writes out\[3\], which iteration 0 writes"),
    ],
)
def test_the_reference_device_finds_the_conflicts_that_depend_on_data(source, target, message):
    with cw.use("reference"), pytest.raises(cw.KernelError, match=message) as raised:
        move(cw.ones(4), cw.asarray(source), cw.asarray(target), cw.ones(4))
    assert str(raised.value).endswith("out[target[i]] = x[source[i]]")


def test_and_a_read_of_what_another_iteration_updates():
    @cw.kernel
    def peek(x, out):
        for i in cw.parallel(len(x)):
            cw.atomic_add(out, x[i], out[len(x) - 1 - i])

    with cw.use("reference"), pytest.raises(cw.KernelError, match=r"reads out\[0\], which"):
        peek(cw.arange(2), cw.ones(2))


def test_a_debugger_sees_the_users_own_lines_and_locals(monkeypatch):
    @cw.kernel
    def squares(x):
        for i in cw.parallel(len(x)):
            square = x[i] * x[i]
            breakpoint()
            x[i] = square

    def stop():
        frame = sys._getframe(1)
        line = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
        seen.append((frame.f_code.co_name, line, repr(frame.f_locals["square"])))

    seen = []
    monkeypatch.setattr(sys, "breakpointhook", stop)
    squares(cw.asarray([2, 3], dtype=cw.int8, device="reference"))
    assert seen == [("squares", "breakpoint()", f"int8({n})") for n in (4, 9)]
