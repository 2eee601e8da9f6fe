"""One on-disk cache for compiled kernels and measured rates. Whatever fails there is rebuilt."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from crosswire import settings
from crosswire.log import log

_CHECKSUM_BYTES = 32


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
        entry = _path(key).read_bytes()
    except OSError:
        return None
    checksum, data = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    return data if hashlib.sha256(data).digest() == checksum else None


def store(key: Sequence[object], data: bytes) -> None:
    """Write an entry whole or not at all, so that processes can share the folder."""
    try:
        path = _path(key)
        with tempfile.TemporaryDirectory(dir=path.parent) as draft:
            Path(draft, "entry").write_bytes(hashlib.sha256(data).digest() + data)
            Path(draft, "entry").replace(path)
    except OSError as error:
        log("info", "cache entry not stored", reason=str(error))


def folder() -> Path:
    """``CROSSWIRE_CACHE``, or ``crosswire`` in the user's cache folder."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "crosswire")
    return Path(os.path.expanduser(settings.text("CACHE") or default))


def _path(key: Sequence[object]) -> Path:
    root = folder()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = root.stat()
    # Entries are machine code that this process will run.
    if os.name == "posix" and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
        raise PermissionError(f"others own or can write {root}")
    return root / hashlib.sha256(repr(tuple(key)).encode()).hexdigest()
