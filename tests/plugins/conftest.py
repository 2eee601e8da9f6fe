"""Distributions that pip really installs, each set in a folder of its own, and processes that
see them."""

import json
import os
import subprocess
import sys
import textwrap
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest

# The start of each plugin's module. `backend(...)` makes a hook that brings a working backend.
HEADER = """
import os, sys, time
import numpy as np
from crosswire.plugin import *

def backend(called, *infos, base=NumpyBackend):
    class Made(base):
        name = called
        def devices(self):
            return infos or [DeviceInfo(called)]
    return hookimpl(lambda: Made())
"""


@dataclass
class Site:
    folder: Path

    def run(self, *arguments, **settings):
        """Python with these arguments. ``devices="a"`` sets ``CROSSWIRE_DEVICES``."""
        environment = {k: v for k, v in os.environ.items() if not k.startswith("CROSSWIRE_")}
        environment |= {f"CROSSWIRE_{name.upper()}": value for name, value in settings.items()}
        environment["PYTHONPATH"] = os.pathsep.join([str(self.folder), *sys.path])
        environment["OMP_NUM_THREADS"] = "1"  # Idle threads would spin beside the other tests.
        command = [sys.executable, *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)

    def output(self, code, **settings):
        """What a program prints, which must succeed."""
        done = self.run("-c", f"import sys, crosswire as cw\n{textwrap.dedent(code)}", **settings)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def command(self, line, **settings):
        return self.run("-m", "crosswire", *line.split(), **settings)

    def json(self, line, **settings):
        done = self.command(f"{line} --json", **settings)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)


def write_wheel(folder, name, source, backends=None, requires="crosswire"):
    module, path = f"crosswire_{name}", folder / f"crosswire_{name}-1.2-py3-none-any.whl"
    entries = "".join(f"{backend} = {module}\n" for backend in backends or [name])
    about = f"Metadata-Version: 2.1\nName: crosswire-{name}\nVersion: 1.2\n"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{module}.py", HEADER + textwrap.dedent(source))
        for file, text in {
            "METADATA": f"{about}Requires-Dist: {requires}\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": f"[crosswire.plugins]\n{entries}",
            "RECORD": "",
        }.items():
            wheel.writestr(f"{module}-1.2.dist-info/{file}", text)
    return path


@pytest.fixture(scope="session")
def install(tmp_path_factory):
    """Installs source folders, and plugins given as ``name=source`` or as arguments for a wheel."""

    def install(*folders, **plugins):
        root = tmp_path_factory.mktemp("plugins")
        wheels = [
            write_wheel(root, name, *(given if isinstance(given, tuple) else [given]))
            for name, given in plugins.items()
        ]
        offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
        pip = [sys.executable, "-m", "pip", "install", "-q", *offline, "--target", root / "site"]
        subprocess.run([*pip, *folders, *wheels], check=True)
        return Site(root / "site")

    return install
