"""How a sparse matrix is stored on every device: CSR, cut into tiles of equal work.

A matrix is three arrays. ``data`` holds the values, and ``columns`` their columns, counted from the
base of the entry's tile. ``structure`` holds a record for each tile, one more that closes the last,
and then ``indptr``. A record is `RECORD` integers:

- `ROW` and `ENTRY`: where the tile starts. It ends where the next one starts, and holds at most
  `TILE` rows and `TILE` entries. It writes the sums of its own entries for the rows that end in
  it. The sum of the entries after those rows is its *carry*.
- `BASE`: what to add to its ``columns``. It lets banded matrices of any size have 16-bit columns.
- `CARRIES`: how many of the tiles just before it have a carry that belongs to its first row.
"""

from typing import NamedTuple

import numpy as np

from crosswire.plugin import dtypes
from crosswire.plugin.backend import HostArray
from crosswire.plugin.call import Call, Convert

TILE = 2048
ROW, ENTRY, BASE, CARRIES = range(4)
RECORD = 4


class Layout(NamedTuple):
    """What a kernel must know of a matrix besides the specs of its arrays."""

    rows: int
    cols: int
    tiles: int
    longest: int
    """The most entries in one row."""
    split: bool
    """Some row is cut, so carries must be added up."""

    @property
    def indptr_start(self) -> int:
        """Where ``indptr`` begins in ``structure``."""
        return RECORD * (self.tiles + 1)


def counted_columns(
    indices: HostArray, starts: HostArray, dtype: dtypes.DType
) -> tuple[HostArray, HostArray]:
    """What ``csr_columns`` gives, computed by NumPy."""
    counts = starts[1:] - starts[:-1]
    filled, bounds = counts > 0, np.zeros((len(counts), 2), indices.dtype)
    bounds[filled, 0] = np.minimum.reduceat(indices, starts[:-1][filled])
    bounds[filled, 1] = np.maximum.reduceat(indices, starts[:-1][filled])
    return indices.astype(dtype) - np.repeat(bounds[:, 0].astype(dtype), counts), bounds


def unpack(columns: HostArray, structure: HostArray, layout: Layout) -> tuple[HostArray, HostArray]:
    """The ``indices`` and ``indptr`` that were packed."""
    records = structure[: layout.indptr_start].reshape(-1, RECORD)
    bases = np.repeat(records[:-1, BASE], np.diff(records[:, ENTRY]))
    return bases + columns, structure[layout.indptr_start :]


def conversion(call: Call) -> Convert | None:
    """The copies, if any, after which a call's ``x`` is contiguous and of the output's dtype.

    No input is then a 16-bit float, and the output is not boolean. ``data`` may still be narrower
    than the output.
    """
    (data, columns, structure, *factors), dtype = call.inputs, call.outputs[0].dtype
    values = data.dense(dtypes.int32 if dtype == dtypes.bool_ else dtypes.widened(data.dtype))
    wanted = (values, columns, structure, *[x.dense(dtypes.widened(dtype)) for x in factors])
    return None if wanted == call.inputs else Convert(*wanted)
