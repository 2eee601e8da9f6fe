"""Fixtures for the tests and for the examples in docstrings."""

import pytest

import crosswire as cw


@pytest.fixture(params=cw.devices(), ids=str)
def device(request):
    """Each device of this machine in turn, as the one that new arrays go to."""
    with cw.use(request.param) as chosen:
        yield chosen


@pytest.fixture(autouse=True, scope="session")
def _example_names(doctest_namespace):
    doctest_namespace["cw"] = cw
