"""The on-disk cache: whatever is wrong with it, the caller gets the right bytes."""

import os
import subprocess
import sys

import pytest

from crosswire.plugin import cache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CROSSWIRE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_an_entry_is_built_once_for_each_key(folder):
    assert cache.cached(["a", 1], lambda: b"first") == b"first"
    assert cache.cached(["a", 1], lambda: b"second") == b"first"
    assert cache.cached(["a", 2], lambda: b"third") == b"third"


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?"])
def test_a_truncated_or_changed_entry_is_rebuilt_and_replaced(folder, damage):
    cache.store(["a"], b"code")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.cached(["a"], lambda: b"rebuilt") == b"rebuilt"
    assert cache.load(["a"]) == b"rebuilt"


def test_a_read_only_folder_still_serves_what_it_has(folder):
    cache.store(["old"], b"kept")
    folder.chmod(0o500)
    assert cache.cached(["old"], lambda: b"rebuilt") == b"kept"
    assert cache.cached(["new"], lambda: b"built") == b"built"
    folder.chmod(0o700)


def test_a_folder_that_cannot_be_made_costs_only_the_rebuild(folder):
    folder.write_text("a file in its place")
    assert cache.cached(["a"], lambda: b"first") == b"first"
    assert cache.cached(["a"], lambda: b"second") == b"second"


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_a_folder_that_others_can_write_is_not_trusted(folder):
    cache.store(["a"], b"planted")
    folder.chmod(0o777)
    assert cache.cached(["a"], lambda: b"built") == b"built"


def test_two_processes_that_write_one_entry_always_read_a_whole_one(folder):
    code = """if True:
        import sys
        from crosswire.plugin import cache
        print(flush=True), input()
        for _ in range(100):
            cache.store(["shared"], sys.argv[1].encode() * 100_000)
            assert cache.load(["shared"]) in (b"a" * 100_000, b"b" * 100_000)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    both = [subprocess.Popen([sys.executable, "-c", code, letter], **pipes) for letter in "ab"]
    for process in both:
        process.stdout.readline()
    for process in both:
        process.stdin.write(b"\n")
        process.stdin.flush()
    for process in both:
        process.communicate(timeout=60)
    assert [process.returncode for process in both] == [0, 0]
    assert len(list(folder.iterdir())) == 1
