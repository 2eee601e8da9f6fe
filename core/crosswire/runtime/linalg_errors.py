"""What happens to a matrix that has no answer: an error at the call, or NaN."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, TypeAlias, get_args

Policy: TypeAlias = Literal["raise", "nan"]

_POLICY: ContextVar[Policy] = ContextVar("crosswire_linalg_errors", default="raise")
current = _POLICY.get
"""The policy in force."""


@contextmanager
def errors(policy: Policy) -> Iterator[None]:
    """Say what a matrix without an answer gives, in this thread or task.

    With ``"raise"``, the default, the call waits for the device and raises `LinAlgError`. With
    ``"nan"`` it does not wait: that matrix gives NaN, and the rest of its batch is right.

    >>> with cw.linalg.errors("nan"):
    ...     print(cw.linalg.inv(cw.asarray([[[0.0]], [[4.0]]]))[:, 0, 0])
    [ nan 0.25]
    """
    if policy not in get_args(Policy):
        raise ValueError(f"linalg.errors takes 'raise' or 'nan', not {policy!r}")
    token = _POLICY.set(policy)
    try:
        yield
    finally:
        _POLICY.reset(token)
