"""Fixtures for the OpenCL plugin: its first device, that device in disguise, and new processes."""

import os
import subprocess
import sys
from dataclasses import replace
from textwrap import dedent

import pytest

import crosswire as cw
from crosswire.plugin import Device


@pytest.fixture(scope="session")
def opencl():
    try:
        return cw.device("opencl:0")
    except cw.DeviceNotFoundError as error:
        pytest.skip(str(error))


@pytest.fixture
def fresh(opencl):
    """That device as a GPU with a queue, a pool and kernels of its own. New arrays go there."""
    with cw.use(Device(opencl.runtime, opencl.index, replace(opencl.info, kind="gpu"))) as device:
        yield device


@pytest.fixture
def python(opencl, tmp_path):
    """Runs a file whose only device is ``opencl:0``. It must end well, and warn of nothing."""

    def run(script, **variables):
        (tmp_path / "main.py").write_text(f"import crosswire as cw\n{dedent(script)}")
        settings = {"CROSSWIRE_DEVICES": "opencl:0", **variables}
        command = [sys.executable, tmp_path / "main.py"]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, timeout=60)
        assert not done.returncode and not done.stderr, done.stderr.decode()
        return done.stdout.decode().splitlines()

    return run
