"""The tutorials, followed block by block in a new environment, and ``new-plugin``."""

import os
import re
import site
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

import crosswire as cw
from crosswire import testing
from crosswire.cli import main

TUTORIAL = Path(__file__).parents[2] / "docs" / "plugin-tutorial.md"
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


@pytest.fixture
def shell(tmp_path):
    """Runs commands in a new environment that can import what this one has, and is offline."""
    home = tmp_path / "environment"
    venv.create(home)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    lines = (f"import site; site.addsitedir({folder!r})\n" for folder in site.getsitepackages())
    (packages / "outer.pth").write_text("".join(lines))
    for tool in ("pip", "pytest", "crosswire"):
        (home / "bin" / tool).write_text(f'#!/bin/sh\nexec python -m {tool} "$@"\n')
        (home / "bin" / tool).chmod(0o755)
    environment = {k: v for k, v in os.environ.items() if not k.startswith("CROSSWIRE_")}
    environment["PATH"] = f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}"
    # pip reads the second as the value of its opposite, so that 0 turns isolation off.
    environment |= {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}

    def run(*command):
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def follow(page, shell, folder):
    """Do what each block says, and give what the commands and scripts printed."""
    printed = []
    for language, file, text in BLOCK.findall(page):
        if file:
            with open(folder / file, "a") as module:
                module.write(f"\n\n{text}")
        elif language == "text":
            assert printed[-1] == text
        else:
            printed.append(shell(language, *(["-e"] if language == "sh" else []), "-c", text))
    return printed


posix = pytest.mark.skipif(os.name != "posix", reason="the commands need a POSIX shell")


@posix
def test_the_gpu_tutorial_ends_in_a_plugin_on_a_bare_driver(shell, tmp_path):
    try:
        cw.device("opencl:0")
    except cw.DeviceNotFoundError as error:
        pytest.skip(str(error))
    page = TUTORIAL.with_name("gpu-plugin-tutorial.md").read_text()
    tested, *_, checked, removed = follow(page, shell, tmp_path)
    assert "3 passed" in tested
    assert re.search(r"^metro:0: \d{2,} passed(, \d+ skipped)?$", checked, re.MULTILINE)
    assert "Successfully uninstalled" in removed


@posix
@pytest.mark.parametrize("share", [4, pytest.param(1, marks=pytest.mark.slow)])
def test_the_tutorial_ends_in_a_plugin_that_conforms_and_can_be_removed(shell, tmp_path, share):
    check, ops = "crosswire check --device toy", " ".join(testing.op_names()[::share])
    page = TUTORIAL.read_text().replace(check, f"{check} {ops}")
    installed, *_, checked, removed = follow(page, shell, tmp_path)
    assert "toy:0" in installed
    assert re.search(r"^toy:0: \d{3,} passed$", checked, re.MULTILINE)
    assert "toy:0" not in removed
    assert shell("python", "-c", "import crosswire as cw; print(cw.ones(2) + 1)") == "[2. 2.]\n"


def test_a_new_backend_is_short_and_never_replaces_a_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["new-plugin", "my_npu2"]) == 0
    module = tmp_path / "crosswire-my_npu2/crosswire_my_npu2/__init__.py"
    assert len(module.read_text().splitlines()) < 60
    module.write_text("mine")
    assert main(["new-plugin", "my_npu2"]) == 1
    assert module.read_text() == "mine"
    assert "File exists" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["Toy", "my-npu", "../up", "2fast", "", "gpu", "reference", "any"])
def test_a_name_that_cannot_be_a_backends_is_refused(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["new-plugin", name]) == 1
    assert repr(name) in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []
