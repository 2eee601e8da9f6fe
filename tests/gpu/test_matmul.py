import numpy as np
import pytest

import crosswire as cw
from crosswire import gpu
from crosswire.gpu.matmul.tiled import Matrix, product


def numbers(shape, dtype, seed=0):
    """Small integers, whose products and sums are exact in any order."""
    real, imag = np.random.default_rng(seed).integers(-3, 4, (2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


@pytest.mark.parametrize(("dtype", "by_columns"), [("float32", False), ("complex64", True)])
def test_a_trailing_update_changes_its_own_block_alone(gpu_model, dtype, by_columns):
    size, count = 300, 2
    for start, end in (0, 20), (7, 30):
        stored = numbers((count, size, size), dtype)
        x = cw.asarray(stored)
        whole = Matrix(gpu.Operand(0, x.dtype), 0, size, 1, size * size)
        whole = whole.T if by_columns else whole
        panel, rest = whole.at(end, start), size - end
        update = panel, panel.H, whole.at(end, end), rest, rest, end - start
        product(gpu_model, *update, batch=count, alpha=-1, beta=1, lower=True)(x._handle)

        before, after = (y.mT if by_columns else y for y in (stored, cw.to_numpy(x)))
        expected, columns = before.copy(), before[:, end:, start:end]
        expected[:, end:, end:] -= columns @ columns.conj().mT
        np.testing.assert_array_equal(np.tril(after), np.tril(expected))
        assert ((after == expected) | (after == before)).all()
        np.testing.assert_array_equal(after[:, : end + 8, -8:], before[:, : end + 8, -8:])
