"""The conformance kit: the cases that ``crosswire check`` runs, for use in tests."""

from crosswire.testing.calls import apply_op, fused, fused_product
from crosswire.testing.case import Case
from crosswire.testing.samples import Sample
from crosswire.testing.suite import assert_conforms, cases, op_names
from crosswire.testing.trial import Outcome, check

__all__ = [
    "Case",
    "Outcome",
    "Sample",
    "apply_op",
    "assert_conforms",
    "cases",
    "check",
    "fused",
    "fused_product",
    "op_names",
]
