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


KIB = 1 << 10


def on_disk(folder):
    return sum(entry.stat().st_size for entry in folder.iterdir())


def test_the_cache_stays_within_its_bound_and_keeps_what_was_used_last(folder, monkeypatch):
    monkeypatch.setenv("CROSSWIRE_CACHE_SIZE", "1 MiB")
    cache.store(["in use"], b"kept")
    for number in range(200):
        cache.store([number], bytes(30 * KIB))
        assert cache.load(["in use"]) == b"kept"
        assert on_disk(folder) <= 1024 * KIB
    kept = [number for number in range(200) if cache.load([number])]
    assert kept == list(range(200 - len(kept), 200))
    assert len(kept) >= 28


def test_a_sweep_spares_other_files_and_removes_only_old_drafts(folder, monkeypatch):
    monkeypatch.setenv("CROSSWIRE_CACHE_SIZE", "64k")
    folder.mkdir(mode=0o700)
    (folder / "thesis.tex").write_bytes(bytes(100 * KIB))
    for name in ("crosswire-draft-old", "crosswire-draft-new", "photos"):
        (folder / name).mkdir()
    for name in ("thesis.tex", "crosswire-draft-old", "photos"):
        os.utime(folder / name, (0, 0))
    assert cache.cached(["too large"], lambda: bytes(100 * KIB)) == bytes(100 * KIB)
    assert {entry.name for entry in folder.iterdir()} == {
        "thesis.tex",
        "crosswire-draft-new",
        "photos",
    }


def test_processes_that_sweep_under_each_other_get_the_right_bytes(folder, monkeypatch):
    monkeypatch.setenv("CROSSWIRE_CACHE_SIZE", "100k")
    code = """if True:
        from crosswire.plugin import cache
        for turn in range(1000):
            data = bytes([turn % 20]) * 10_000
            assert cache.cached([turn % 20], lambda: data) == data
    """
    both = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(2)]
    assert [process.wait(timeout=60) for process in both] == [0, 0]
    assert on_disk(folder) <= 100 * KIB
