"""A kernel chooses between two arrays while it runs."""

import numpy as np
import pytest

from crosswire import lang


def alternate(a, b):
    i = lang.local_id()
    a.or_else(b + 1, only_if=i % 2 == 0)[i] = i + 1


@pytest.mark.parametrize("dtype", [np.uint8, np.complex64])
def test_each_work_item_writes_to_the_array_that_it_chose(launched, dtype):
    a, b = launched(alternate, 1, 4, np.zeros(5, dtype), np.zeros(5, dtype))
    assert a.tolist() == [1, 0, 3, 0, 0]
    assert b.tolist() == [0, 0, 2, 0, 4]
