"""Runs kernels on Oclgrind, which interprets them and reports races and invalid accesses.

``make sanitize`` starts these tests under it. Anywhere else they are skipped.
"""

import dataclasses
import os
import re
from contextlib import ExitStack

import pytest

import crosswire as cw
from crosswire.gpu.memory import DeviceMemory, View
from crosswire.plugin import Device
from crosswire.testing import samples

# With the least that a GPU may have, small inputs reach the schedules for large ones.
LEAST = {"compute_units": 2, "work_group_size": 64, "local_memory": 16 << 10}


@pytest.fixture
def oclgrind(monkeypatch):
    """Switches to Oclgrind's device, described with changes to `LEAST`.

    Each array gets a new buffer of its exact size, as a pool's blocks would hide small overruns.
    """
    if "OCLGRIND_DATA_RACES" not in os.environ:
        pytest.skip("it runs under 'make sanitize'")
    real = cw.device("opencl:0")
    assert "Oclgrind" in real.info.name

    def allocator(memory, nbytes):
        return lambda: View(memory._allocate(max(nbytes, 1)))

    monkeypatch.setattr(DeviceMemory, "allocator", allocator)
    monkeypatch.setattr(samples, "MARGIN_BYTES", 0)

    def switch(**facts):
        info = dataclasses.replace(real.info, **LEAST | facts)
        return stack.enter_context(cw.use(Device(real.runtime, real.index, info)))

    with ExitStack() as stack:
        yield switch


@pytest.fixture
def reports(capfd):
    """Waits for a device, and gives each report that Oclgrind has written since the last call."""

    def written(device):
        cw.synchronize(device)
        # Its compiler counts the loops that it has not unrolled.
        text = re.sub(r"\d+ warnings? generated\.", "", capfd.readouterr().err)
        return [report for report in re.split(r"\n(?=\S)", text) if report.strip()]

    return written
