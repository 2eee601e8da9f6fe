"""What a `lang.Team` joins lists of numbers with, element by element."""

import operator
from functools import partial

from crosswire.lang import apply, trees

each_sum = partial(trees.mapped, operator.add)
each_maximum = partial(trees.mapped, partial(apply, "fmax"))
"""It passes over a NaN."""
