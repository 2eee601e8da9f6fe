import os
import subprocess
import sys
import textwrap

import pytest

import crosswire as cw


def pytest_ignore_collect():
    return None if cw.devices(backend="cpu") else True


@pytest.fixture(autouse=True)
def cpu():
    with cw.use("cpu") as chosen:
        yield chosen


@pytest.fixture
def python():
    """Run a script in a new interpreter on ``cpu``, and give what it printed."""

    def run(script, timeout=120, **variables):
        text = "import numpy as np, crosswire as cw\n" + textwrap.dedent(script)
        env = os.environ | {"CROSSWIRE_DEVICES": "cpu"} | {k: str(v) for k, v in variables.items()}
        done = subprocess.run(
            [sys.executable, "-c", text], env=env, capture_output=True, text=True, timeout=timeout
        )
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout.strip()

    return run
