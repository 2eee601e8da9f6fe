"""What the kernels over strided arrays share: the card's sizes, and ``loops.cuh``'s arguments."""

import numpy as np

from crosswire.plugin import Call, Device, DType, HostArray, dtypes
from crosswire.plugin.layout import Loops, fits_int32

WARP = 32
WORD_BYTES = 4
ACCESS_BYTES = 16
"""The widest load or store of one thread."""
SECTOR_BYTES = 32
"""The least that a warp moves to or from memory."""
LINE_BYTES = 4 * SECTOR_BYTES
THREADS_PER_UNIT = 2048
"""The threads that fill a multiprocessor, on the cards that hold the most."""
WORTH_TURNING = 1 << 19
"""Elements from which a transposing copy takes less time than moving a sector for each."""
COARSE_BITS = 6
"""A plan has at most 32 packs for a thread, so it loses nothing by rounding to these."""


def resident_threads(device: Device) -> int:
    """The threads that fill the card."""
    return device.info.compute_units * THREADS_PER_UNIT


def coarse(size: int) -> int:
    """A size rounded up to its leading bits, so that a plan can be kept for all sizes near it."""
    spare = size.bit_length() - COARSE_BITS
    return -(-size >> spare) << spare if spare > 0 else size


def index_dtype(call: Call) -> DType:
    """The ``Index`` of a call's kernel."""
    return dtypes.int32 if fits_int32(call) else dtypes.int64


def packed(loops: Loops, index: DType) -> HostArray:
    """The constant for a parameter of type ``Loops<depth, operands>``."""
    shape, operands = loops
    words: list[int] = []
    for loop in range(len(shape) - 1, -1, -1):
        length = shape[loop]
        # Nothing is divided by the outermost length.
        words += (length, *_reciprocal(length, 8 * index.itemsize)) if loop else (length, 0, 0)
        for strides in operands:
            words.append(strides[loop])
    return np.array(words, index)


def _reciprocal(length: int, bits: int) -> tuple[int, int]:
    """The ``magic``, as a signed word, and the ``shift`` with which ``quotient`` divides."""
    shift = (length - 1).bit_length()
    magic = (((1 << shift) - length) << bits) // length + 1
    return magic - (magic >> (bits - 1) << bits), shift


def peeled(length: int, pack: int, margin: int = 0) -> int:
    """The whole packs that ``peeling.cuh`` finds in a row, wherever it starts."""
    return (length - (pack - 1) - 2 * margin) // pack
