"""Writes ``scipy-coverage.md`` from what the installed SciPy and `crosswire.scipy` have."""

import inspect
from importlib import import_module
from pathlib import Path

import scipy

PAGE = Path(__file__).with_name("scipy-coverage.md")
MODULES = ("special", "sparse", "sparse.linalg", "ndimage", "signal", "linalg", "spatial.distance")
MOST_LISTED = 80
"""More missing names than this are only counted."""


def sorted_names(module):
    """SciPy's functions and classes in one module: those that we have, and those that we lack."""
    theirs, ours = (
        import_module(f"{package}.{module}") for package in ("scipy", "crosswire.scipy")
    )
    members = {name: getattr(theirs, name) for name in sorted(theirs.__all__, key=str.lower)}
    names = [
        name
        for name, member in members.items()
        if callable(member) and not (inspect.isclass(member) and issubclass(member, Exception))
    ]
    return [n for n in names if n in ours.__all__], [n for n in names if n not in ours.__all__]


def page():
    modules = {module: sorted_names(module) for module in MODULES}
    lines = [
        "# What `crosswire.scipy` has",
        "",
        f"The functions and classes of SciPy {scipy.__version__}. `python docs/scipy_coverage.py` "
        "writes this page, and [SciPy programs](scipy.md) says how they differ.",
        "",
        "| In | SciPy has | Here | Missing |",
        "|---|--:|--:|--:|",
    ]
    for module, (here, missing) in modules.items():
        lines.append(f"| `{module}` | {len(here + missing)} | {len(here)} | {len(missing)} |")
    for module, (here, missing) in modules.items():
        lines += ["", f"## `{module}`", "", "**Here:** " + ", ".join(f"`{n}`" for n in here)]
        if 0 < len(missing) <= MOST_LISTED:
            lines += ["", "**Missing:** " + ", ".join(f"`{n}`" for n in missing)]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
