"""Writes ``numpy-coverage.md`` from what the installed NumPy and `crosswire.numpy` have."""

import inspect
from collections import defaultdict
from operator import attrgetter
from pathlib import Path

import numpy

import crosswire.numpy
from crosswire.numpy.routines import files

PAGE = Path(__file__).with_name("numpy-coverage.md")
PLACES = ("", "linalg", "fft", "lib.stride_tricks", "random", "random.Generator", "ndarray")
DEVICE, FILES, SHARED, MISSING = KINDS = (
    "On the device",
    "Files and text, through the host",
    "NumPy's own, as they take no array",
    "Missing",
)


def sorted_names(place):
    """NumPy's functions in one of its modules or classes, by what Crosswire makes of them."""
    theirs, ours = (attrgetter(place)(m) if place else m for m in (numpy, crosswire.numpy))
    found = defaultdict(list)
    for name in sorted(getattr(theirs, "__all__", None) or dir(theirs), key=str.lower):
        member = getattr(theirs, name)
        if name.startswith("_") or not callable(member) or inspect.isclass(member):
            continue
        own = getattr(ours, name, None)
        through_host = name in ("tobytes", "tofile") or (not place and name in files.FUNCTIONS)
        kind = SHARED if own is member else FILES if through_host else DEVICE
        found[MISSING if own is None else kind].append(name)
    return found


def page():
    places = {".".join(filter(None, ["numpy", place])): sorted_names(place) for place in PLACES}
    lines = [
        "# What `crosswire.numpy` has",
        "",
        f"The functions and methods of NumPy {numpy.__version__}. `python docs/numpy_coverage.py` "
        "writes this page, and [NumPy programs](numpy.md) says how they differ.",
        "",
        f"| In | NumPy has | {' | '.join(KINDS)} |",
        "|---|--:|" + "--:|" * len(KINDS),
    ]
    for title, found in places.items():
        counts = [len(found[kind]) for kind in KINDS]
        lines.append(f"| `{title}` | {sum(counts)} | {' | '.join(map(str, counts))} |")
    for title, found in places.items():
        lines += ["", f"## `{title}`"]
        for kind in filter(found.get, KINDS):
            lines += ["", f"**{kind}:** " + ", ".join(f"`{name}`" for name in found[kind])]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
