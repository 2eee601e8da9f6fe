"""Branches, loops and jumps mean what they mean in Python, which is the oracle."""

from typing import NamedTuple

import numpy as np
import pytest

from crosswire import lang
from crosswire.errors import KernelError


class Pair(NamedTuple):
    low: int
    high: int


def swaps(n):
    a, b = 0, 1
    for _ in range(n):
        a, b = b, (a + b) % 1000
    return a


def keeps_an_earlier_value(n):
    v = n
    while True:
        old = v
        v += 3
        if v > 40:
            break
    return old * 100 + v


def keeps_the_last_counter(n):
    for i in range(n + 1):
        last = i
    return last


def returns_from_loops(n):
    for i in range(2, n):
        for j in range(2, i + 1):
            if i * j == n:
                return i * 100 + j
            if j > 5:
                break
        if i % 3 == 0:
            continue
        n += 0
    return -1


def breaks_an_unrolled_loop(n):
    total = 0
    for k in (3, 5, 7, 11):
        if n % k == 0:
            continue
        if n % k == 4:
            break
        if n == 23:
            return 99
        total += k
    return total


def changes_containers(n):
    def bump(items, by):
        items[1] += by

    items, table, pair = [0, 1], {"sum": 0}, Pair(0, n)
    alias = items
    for i in range(n):
        if i % 2:
            bump(alias, i)
        else:
            pair = Pair(pair.low + 1, pair.high)
        table["sum"] += items[1]
    return items[1] + table["sum"] + pair.low * pair.high


def changes_a_closure(n):
    count = 0

    def tick():
        nonlocal count
        count += 2

    for i in range(n):
        if i > 3:
            tick()
    return count


def short_circuits(n):
    return (n and 60 // n) + (n > 5 and n < 9) + (3 < n <= 20) * 2 + (n % 4 or 7) + (not n)


def chooses(n):
    if n < 3:
        kind = 1
    elif n in (5, 8):
        kind = 2
    elif n > 20:
        return 50 if n % 2 else 60
    else:
        kind = max(n, 10)
    return kind


def counts_down(n):
    total = 0
    for i in reversed(range(1, n, 3)):
        total = total * 3 % 1009 + i
    for i in range(n, 0, -2):
        total += i
    return total


def widens(n):
    x = 0
    for _ in range(n):
        x = x + 0.5
    return x * 2


def each(out, *, function):
    out[lang.local_id()] = function(lang.local_id())


@pytest.mark.parametrize(
    "function",
    [
        swaps,
        keeps_an_earlier_value,
        keeps_the_last_counter,
        returns_from_loops,
        breaks_an_unrolled_loop,
        changes_containers,
        changes_a_closure,
        short_circuits,
        chooses,
        counts_down,
        widens,
    ],
)
def test_a_function_gives_what_python_gives(launched, function):
    (out,) = launched(each, 1, 64, np.zeros(64, np.int32), function=function)
    assert out.tolist() == [function(n) for n in range(64)]


def differs_in_kind(n):
    x = (1, 2) if n > 2 else 3
    return x + 1


def indexes_a_list(n):
    return [1, 2, 3][n]


def catches(n):
    try:
        return n
    except ValueError:
        return 0


@pytest.mark.parametrize(
    ("function", "message", "line"),
    [
        (differs_in_kind, "only numbers may differ", "return x + 1"),
        (indexes_a_list, "must be a constant", "return [1, 2, 3][n]"),
        (catches, "cannot use 'try'", "try:"),
    ],
)
def test_an_error_shows_its_line(launched, function, message, line):
    with pytest.raises(KernelError, match=message) as raised:
        launched(each, 1, 64, np.zeros(64, np.int32), function=function)
    assert str(raised.value).endswith(f"in {function.__name__}\n    {line}")
