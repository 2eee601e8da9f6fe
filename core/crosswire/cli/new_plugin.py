"""``crosswire new-plugin``."""

import argparse
import re
from importlib import resources
from pathlib import Path
from string import Template

import crosswire
from crosswire.errors import PluginError
from crosswire.runtime import backends, discovery
from crosswire.runtime.reference import REFERENCE

_FILES = {
    "pyproject.toml.in": "pyproject.toml",
    "{}plugin.py.in": "crosswire_{}/__init__.py",
    "{}test.py.in": "tests/test_{}.py",
}
"""Each template, which has a prefix if it is for a driver, and the file that it gives."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the backend's name, as in device='NAME:0'")
    parser.add_argument(
        "--driver",
        action="store_true",
        help="for a driver that compiles and launches kernels, in place of an array library",
    )


def run(args: argparse.Namespace) -> int:
    name, folder = args.name, Path(f"crosswire-{args.name}")
    if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name):
        raise PluginError(
            f"{name!r} cannot name a backend: use lower-case letters, then also digits and "
            "single underscores, as in 'my_npu2'"
        )
    if name in (*backends.names(), "gpu", REFERENCE.backend, discovery.EVERY_BACKEND):
        raise PluginError(f"the name {name!r} is taken: choose another")
    fields = {
        "name": name,
        "title": name.title().replace("_", ""),
        "version": crosswire.__version__,
        "library": ', "pyopencl"' if args.driver else "",
    }
    try:
        folder.mkdir()
        for source, target in _FILES.items():
            file = source.format("driver_" if args.driver else "")
            template = resources.files("crosswire.cli").joinpath("template", file).read_text()
            path = folder / target.format(name)
            path.parent.mkdir(exist_ok=True)
            path.write_text(Template(template).substitute(fields))
            print(f"wrote {path}")
    except OSError as error:
        raise PluginError(f"cannot write {error.filename}: {error.strerror}") from None
    check = f"pytest {folder}" if args.driver else f"crosswire check --device {name}"
    print(f"next: pip install -e ./{folder} && {check}")
    return 0
