import numpy as np
import pytest

import crosswire as cw
from crosswire import gpu


@pytest.fixture
def launched(gpu_model):
    """Runs a group-level kernel on copies of NumPy arrays, and gives them back."""

    def run(kernel, groups, size, *args, **constants):
        arrays = [cw.asarray(arg) for arg in args if isinstance(arg, np.ndarray)]
        numbers = iter(range(len(arrays)))
        given = [
            gpu.Operand(next(numbers), arg.dtype) if isinstance(arg, np.ndarray) else arg
            for arg in args
        ]
        gpu.launch(gpu_model, kernel, groups, size, *given, **constants)(
            *[x._handle for x in arrays]
        )
        return [cw.to_numpy(x) for x in arrays]

    return run
