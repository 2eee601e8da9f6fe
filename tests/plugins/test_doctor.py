"""``crosswire doctor``, with plugins that crash and with made-up hardware."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from crosswire.cli import hardware

NVIDIA, INTEL, AMD = "0x10de", "0x8086", "0x1002"


@pytest.fixture(scope="module")
def site(install):
    wrong = """
        crosswire_backend = backend("wrong")

        @hookimpl
        def crosswire_reduce(call):
            return Kernel(lambda x, out: out.fill(0))
    """
    return install(
        good="print('a chatty driver')\ncrosswire_backend = backend('good')",
        twin=("crosswire_backend = backend('good')", ["good"]),
        crashes="import signal\nos.kill(os.getpid(), signal.SIGKILL)",
        leaves="os._exit(0)",
        hangs="time.sleep(200)",
        wrong=wrong,
        lesser="""
            crosswire_backend = backend(
                "lesser",
                DeviceInfo("old", kind="gpu", unusable="is too old: install another build"),
                DeviceInfo("bare", kind="gpu", drawback="it has no kernels"),
            )
        """,
        nodriver="@hookimpl\ndef crosswire_backend(): raise OSError('no card')",
    )


def test_each_plugin_is_tried_alone_so_that_a_crash_is_reported(site):
    report = site.json("doctor", plugins="good,twin,crashes,leaves,wrong,nodriver", devices="godo")
    statuses = {plugin["name"]: plugin["status"] for plugin in report["plugins"]}
    assert (
        statuses.items()
        >= {
            "good": "ready",
            "crashes": "crashed",
            "leaves": "crashed",
            "wrong": "broken",
            "nodriver": "unavailable",
            "hangs": "disabled",
        }.items()
    )
    text = "\n".join(f"{found['problem']} -> {found['remedy']}" for found in report["findings"])
    assert "'crashes' ended its process: Killed" in text
    assert "-> pip uninstall crosswire-crashes" in text
    assert "2 + 4 + 6 gave 0.0" in text
    assert "'good' and 'twin' both bring" in text
    assert "CROSSWIRE_DEVICES names 'godo'" in text
    assert "nodriver" not in text


def test_a_card_that_is_left_out_and_one_without_kernels_each_get_a_word(site):
    printed = site.command("doctor", plugins="lesser").stdout
    assert "note: lesser:0 (old) is too old: install another build" in printed
    assert "note: lesser:1 (bare) is listed after the CPU, as it has no kernels" in printed


def test_a_plugin_that_hangs_is_given_up_on(site):
    done = site.command("doctor --timeout 1", plugins="hangs")
    assert done.returncode == 1
    assert "problem: plugin 'hangs' took over 1 s" in done.stdout


def write_nvidia_smi(folder, version, cards):
    """It answers queries, and without one prints the banner of driver 610."""
    answers = {
        "driver_version": [version for _ in cards],
        "compute_cap": cards,
        "driver_version,compute_cap": [f"{version}, {card}" for card in cards],
    }
    cases = [
        f"--query-gpu={query}) printf '%s\\n' {shlex.join(lines)};;"
        for query, lines in answers.items()
    ]
    banner = "*) echo '| KMD Version: 610.43  CUDA UMD Version: 13.3 |';;"
    (folder / "nvidia-smi").write_text(
        "\n".join(["#!/bin/sh", "case $1 in", *cases, banner, "esac"])
    )
    (folder / "nvidia-smi").chmod(0o755)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Gives the findings on a machine with one PCI device, and these things installed."""

    def findings(
        vendor,
        bound=None,
        version=None,
        builds=(),
        plugins=(),
        served=(),
        kind=0x030000,
        cards=("8.9",),
    ):
        slot = tmp_path / "pci" / "0000:01:00.0"
        slot.mkdir(parents=True)
        (slot / "vendor").write_text(f"{vendor}\n")
        (slot / "class").write_text(f"{kind:#08x}\n")
        if bound:
            (slot / "driver").symlink_to(tmp_path / bound)
        if version:
            write_nvidia_smi(tmp_path, version, cards)
        for build in builds:
            (tmp_path / f"cupy_cuda{build}x-14.2.dist-info").mkdir()
        with monkeypatch.context() as patch:
            patch.setattr(hardware, "PCI_DEVICES", slot.parent)
            patch.setattr(hardware.platform, "machine", lambda: "x86_64")
            patch.setattr(sys, "path", [str(tmp_path)])
            patch.setenv("PATH", str(tmp_path))
            return [f"{f.problem} -> {f.remedy}" for f in hardware.findings(plugins, served)]

    return findings


WITH_CUDA = {"vendor": NVIDIA, "bound": "nvidia", "plugins": ["cuda"]}


@pytest.mark.skipif(os.name != "posix", reason="the made-up driver is a shell script")
@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"vendor": NVIDIA, "bound": "nouveau"}, "NVIDIA GPU has no driver -> sudo"),
        (
            {"vendor": NVIDIA, "version": "550.54"},
            "no plugin -> pip install './plugins/cuda[cu12]'",
        ),
        (
            {"vendor": NVIDIA, "version": "580.65"},
            "no plugin -> pip install './plugins/cuda[cu13]'",
        ),
        ({**WITH_CUDA, "version": "470.1", "builds": [12]}, "470, is older than 525"),
        (
            {**WITH_CUDA, "version": "550.54", "builds": [13]},
            "pip uninstall -y cupy-cuda13x && pip install 'cupy-cuda12x[ctk]'",
        ),
        (
            {**WITH_CUDA, "version": "580.65", "builds": [12, 13]},
            "pip uninstall -y cupy-cuda13x cupy-cuda12x && pip install 'cupy-cuda13x[ctk]'",
        ),
        ({**WITH_CUDA, "version": "580.65"}, "not installed -> pip install 'cupy-cuda13x[ctk]'"),
        ({**WITH_CUDA, "version": "580.65", "builds": [13]}, "CUDA_VISIBLE_DEVICES"),
        ({"vendor": NVIDIA, "version": "610.43.02"}, "pip install './plugins/cuda[cu13]'"),
        ({"vendor": NVIDIA, "version": "580.65", "cards": ["6.1"]}, "'./plugins/cuda[cu12]'"),
        (
            {**WITH_CUDA, "version": "580.65", "builds": [13], "cards": ["8.9", "7.0"]},
            "GPU of generation 7.0 needs cupy-cuda12x alone -> pip uninstall -y cupy-cuda13x && "
            "pip install 'cupy-cuda12x[ctk]'",
        ),
        ({"vendor": INTEL}, "Intel GPU has no driver"),
        ({"vendor": INTEL, "bound": "xe"}, "no plugin -> pip install ./plugins/sycl"),
        ({"vendor": INTEL, "bound": "i915", "plugins": ["sycl"]}, "intel-opencl-icd"),
        ({"vendor": AMD, "bound": "amdgpu"}, "no plugin -> pip install ./plugins/opencl"),
        ({"vendor": AMD, "bound": "amdgpu", "plugins": ["opencl"]}, "rocm-opencl-runtime"),
        ({"vendor": AMD, "bound": "amdgpu", "plugins": ["vulkan"]}, "mesa-vulkan-drivers"),
        ({"vendor": NVIDIA, "version": "580.65", "plugins": ["vulkan"]}, "libvulkan1 libegl1"),
    ],
)
def test_hardware_that_cannot_be_used_comes_with_the_command_that_mends_it(machine, state, words):
    (finding,) = machine(**state)
    assert words in finding


@pytest.mark.skipif(os.name != "posix", reason="the made-up driver is a shell script")
@pytest.mark.parametrize(
    "state",
    [
        {**WITH_CUDA, "version": "580.65", "builds": [12], "served": ["NVIDIA"]},
        {"vendor": NVIDIA, "version": "580.65", "plugins": ["torch"], "served": ["NVIDIA"]},
        {"vendor": INTEL, "bound": "xe", "plugins": ["sycl"], "served": ["Intel(R) Corporation"]},
        {"vendor": AMD, "bound": "amdgpu", "plugins": ["vulkan"], "served": ["AMD"]},
        {"vendor": INTEL, "kind": 0x020000},
    ],
)
def test_a_gpu_that_works_and_a_network_card_are_no_problem(machine, state):
    assert machine(**state) == []


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize(
    ("version", "cards", "extra"),
    [
        ("610.43.02", ["12.0"], "cu13"),
        ("580.65.06", ["7.5"], "cu13"),
        ("550.54.14", ["8.9"], "cu12"),
        ("580.65.06", ["6.1", "8.9"], "cu12"),
        ("580.65.06", ["8.9", "7.0"], "cu12"),
        ("470.256.02", ["7.0"], None),
    ],
)
def test_make_installs_the_build_that_suits_the_driver_and_cards(tmp_path, version, cards, extra):
    write_nvidia_smi(tmp_path, version, cards)
    commands = subprocess.check_output(
        ["make", "--dry-run", "install"],
        cwd=Path(__file__).parents[2],
        env={"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"},
        text=True,
    )
    assert f"plugins/cuda[{extra}]" in commands if extra else "plugins/cuda" not in commands


@pytest.mark.skipif(not shutil.which("make") or sys.platform != "linux", reason="needs both")
@pytest.mark.parametrize(
    ("vendors", "wanted"), [([], False), ([NVIDIA], False), (["0x5143"], True)]
)
def test_make_installs_vulkan_for_a_gpu_that_nothing_else_serves(tmp_path, vendors, wanted):
    write_nvidia_smi(tmp_path, "580.65.06", ["8.9"])
    for vendor in vendors:
        (tmp_path / "renderD128/device").mkdir(parents=True)
        (tmp_path / "renderD128/device/vendor").write_text(f"{vendor}\n")
    commands = subprocess.check_output(
        ["make", "--dry-run", "install", f"DRM={tmp_path}"],
        cwd=Path(__file__).parents[2],
        env={"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"},
        text=True,
    )
    assert ("plugins/vulkan" in commands) == wanted
