"""Gathers the cases of every family."""

import importlib
import pkgutil

from crosswire.plugin.call import OPS
from crosswire.runtime import selection
from crosswire.runtime.selection import DeviceLike
from crosswire.testing import families
from crosswire.testing.case import Case
from crosswire.testing.trial import check


def cases(*names: str, full: bool = False) -> list[Case]:
    """The cases of these ops and families; by default of all.

    ``full`` gives every dtype in every layout, and the inputs over 256 MiB.

    >>> {case.op for case in cases("sum")}
    {'sum'}
    """
    found: list[Case] = []
    for module in pkgutil.iter_modules(families.__path__, f"{families.__name__}."):
        found += importlib.import_module(module.name).cases(full)
    known = {name for case in found for name in _names_of(case)}
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"no op or family {unknown[0]!r} has cases: see 'crosswire ops'")
    return [case for case in found if not names or not _names_of(case).isdisjoint(names)]


def _names_of(case: Case) -> set[str]:
    return {case.op, OPS[case.op].family}


def op_names() -> list[str]:
    """The ops that have cases, to parametrise a test with.

    >>> "matmul" in op_names()
    True
    """
    return list(dict.fromkeys(case.op for case in cases()))


def assert_conforms(device: DeviceLike, *names: str, full: bool = False) -> None:
    """Raise `AssertionError`, with a script for each failure, unless the device passes `cases`.

    >>> assert_conforms("reference", "negative")
    """
    place = selection.device(device)  # First, as starting it may define ops.
    outcomes = [check(case, place) for case in cases(*names, full=full)]
    if failures := [str(outcome) for outcome in outcomes if outcome.status == "failed"]:
        raise AssertionError("\n\n".join(failures))
