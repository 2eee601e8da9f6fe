import pytest

import crosswire as cw

DEVICES = ["reference:0", *map(str, cw.devices()), "wide", "bare"]


@pytest.fixture(params=dict.fromkeys(DEVICES))
def device(request, described_gpu):
    """Each device, the interpreter, and two described GPUs."""
    with cw.use(request.param if ":" in request.param else described_gpu(request.param)) as chosen:
        yield chosen
