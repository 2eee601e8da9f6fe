"""Every device, held to the conformance kit."""

import pytest

from crosswire import testing


@pytest.mark.parametrize("op", testing.op_names())
def test_each_op_conforms(device, op):
    testing.assert_conforms(device, op)


@pytest.mark.slow
@pytest.mark.parametrize("op", testing.op_names())
def test_each_op_conforms_in_every_dtype_and_layout(device, op):
    testing.assert_conforms(device, op, full=True)
