import numpy as np

from crosswire import gpu, lang
from crosswire.lang import ir
from crosswire.lang.builder import Builder
from crosswire.lang.signature import traced


def split(x, out, *, divisors):
    i = lang.local_id()
    for k, divisor in enumerate(divisors):
        (out + (k * lang.group_size() + i) * 2).store(divmod(x[i], divisor))


def test_constant_divisors_give_pythons_quotients_and_remainders(launched):
    x, divisors = np.array([*range(63), 2**31 - 1], np.int32), (1, 2, 3, 32, 2**30)
    _, out = launched(split, 1, 64, x, np.zeros((5, 64, 2), np.int32), divisors=divisors)
    np.testing.assert_array_equal(out, np.stack(np.divmod(x, np.c_[list(divisors)]), -1))


def test_a_power_of_two_divides_by_a_shift_and_a_mask():
    arrays = [gpu.Operand(k, np.dtype(np.int32)) for k in range(2)]
    body = traced(split, arrays, {"divisors": (32,)}, Builder(ir.Target(), 64)).body
    ops = {statement.op for statement in body}
    assert {"shift_right", "and"} <= ops and not {"divide", "modulo"} & ops
