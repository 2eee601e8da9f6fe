"""One on-disk cache for compiled kernels and measured rates. Whatever fails there is rebuilt.

An entry's modification time is that of its last use. No lock is needed between processes: entries
appear whole, and one that is removed under a reader is a miss.
"""

import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from crosswire import settings
from crosswire.log import log

DEFAULT_BOUND = 256 << 20
"""Bytes: about 20,000 kernels, of which a sweep takes 0.2 s."""
SLACK = 16
"""A sweep frees this fraction of the bound, as a denominator, for a process to fill unchecked."""
ABANDONED_SECONDS = 3600
"""A draft of this age belongs to a process that was killed."""

_CHECKSUM_BYTES = 32
_DISK_BLOCK = 4096
_ENTRY_NAME, _DRAFT = re.compile("[0-9a-f]{64}"), "crosswire-draft-"
_UNCHECKED: dict[Path, int] = {}
"""The bytes that this process may still add to a folder before it sweeps that again."""


def cached(key: Sequence[object], build: Callable[[], bytes]) -> bytes:
    """What ``build`` gives. ``key`` names all it depends on: source, versions, processor."""
    data = load(key)
    if data is None:
        data = build()
        store(key, data)
    return data


def load(key: Sequence[object]) -> bytes | None:
    """The entry for ``key``, if it is there and whole."""
    try:
        path = _path(key)
        entry = path.read_bytes()
    except OSError:
        return None
    with suppress(OSError):  # A read-only folder still serves.
        _touch(path)
    checksum, data = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    return data if hashlib.sha256(data).digest() == checksum else None


def store(key: Sequence[object], data: bytes) -> None:
    """Write an entry whole or not at all, so that processes can share the folder."""
    try:
        path = _path(key)
        with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=path.parent) as draft:
            Path(draft, "entry").write_bytes(hashlib.sha256(data).digest() + data)
            _touch(Path(draft, "entry"))
            Path(draft, "entry").replace(path)
        root = path.parent
        _UNCHECKED[root] = _UNCHECKED.get(root, 0) - _on_disk(_CHECKSUM_BYTES + len(data))
        if _UNCHECKED[root] < 0:
            _UNCHECKED[root] = _sweep(root)
    except OSError as error:
        log("info", "cache entry not stored", reason=str(error))


def digest(*packages: str) -> str:
    """A hash of the Python source of some packages, for the key of what their code generates."""
    found = hashlib.sha256()
    for package in packages:
        spec = find_spec(package)  # Unlike an import, this runs none of the package.
        assert spec and spec.origin
        for path in sorted(Path(spec.origin).parent.rglob("*.py")):
            found.update(path.read_bytes())
    return found.hexdigest()


def folder() -> Path:
    """``CROSSWIRE_CACHE``, or ``crosswire`` in the user's cache folder."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "crosswire")
    return Path(os.path.expanduser(settings.text("CACHE") or default))


def bound() -> int:
    """``CROSSWIRE_CACHE_SIZE``: the most bytes that the entries may take."""
    return settings.size("CACHE_SIZE") or DEFAULT_BOUND


def _sweep(root: Path) -> int:
    """Remove the least recently used entries, and give the bytes that may then be added.

    The folder may be one where the user keeps other files, which are neither counted nor removed.
    """
    entries, most = [], bound()
    with os.scandir(root) as listing:
        for item in listing:
            with suppress(OSError):  # Another process may be sweeping too.
                status = item.stat()
                if _ENTRY_NAME.fullmatch(item.name) and item.is_file():
                    entries.append((status.st_mtime_ns, _on_disk(status.st_size), item.path))
                elif item.name.startswith(_DRAFT) and (
                    time.time() - status.st_mtime > ABANDONED_SECONDS
                ):
                    shutil.rmtree(item.path)
    excess = sum(size for _, size, _ in entries) - (most - most // SLACK)
    for _, size, path in sorted(entries):
        if excess <= 0:
            break
        with suppress(OSError):
            os.unlink(path)
        excess -= size
    return most // SLACK


def _on_disk(nbytes: int) -> int:
    return nbytes + -nbytes % _DISK_BLOCK


def _touch(path: Path) -> None:
    """With the exact time, as a file system's own clock ticks only every few milliseconds."""
    now = time.time_ns()
    os.utime(path, ns=(now, now))


def _path(key: Sequence[object]) -> Path:
    root = folder()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = root.stat()
    # Entries are machine code that this process will run.
    if os.name == "posix" and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
        raise PermissionError(f"others own or can write {root}")
    return root / hashlib.sha256(repr(tuple(key)).encode()).hexdigest()
