"""A vector store stays whole beside the stores that stand in for it at other addresses."""

import numpy as np

from crosswire import lang
from crosswire.gpu.common.vectors import store_vector
from crosswire.lang import dialects
from crosswire.lang.builder import Builder
from crosswire.lang.render import render
from crosswire.lang.signature import Operand, traced
from crosswire.plugin import dtypes


def fill(out):
    store_vector(out + 5 * lang.local_id(), [1, 2, 3, 4])


def test_a_vector_is_stored_at_any_address(launched):
    (out,) = launched(fill, 1, 4, np.zeros(20, np.float32))
    assert out.tolist() == [1, 2, 3, 4, 0] * 4


def test_cuda_source_has_a_statement_that_keeps_the_two_ways_apart():
    dialect = dialects.cuda(90)
    function = traced(
        fill, [Operand(0, dtypes.float32)], {}, Builder(dialect.target, 4, dtypes.int32)
    )
    lines = [line.strip() for line in render(function, dialect).text.splitlines()]
    assert lines[lines.index("} else {") - 1] == 'asm volatile("");'
