"""Notices GPUs that no plugin serves, from the operating system and the table in vendors.toml."""

import platform
import re
import subprocess
import tomllib
from collections.abc import Collection, Iterator
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

from importlib_metadata import distributions

PCI_DEVICES = Path("/sys/bus/pci/devices")
_GPU_CLASSES = (0x03, 0x12)  # Display controllers, and processing accelerators.
_COMMAND_SECONDS = 20


class Finding(NamedTuple):
    """What is wrong, and the command that mends it."""

    problem: str
    remedy: str


def findings(plugins: Collection[str], served: Collection[str]) -> Iterator[Finding]:
    """What keeps each vendor's GPUs from being used. ``served`` are the vendors of those listed."""
    table = tomllib.loads(resources.files("crosswire.cli").joinpath("vendors.toml").read_text())
    for vendor, facts in table.items():
        bound = _bound_drivers(facts.get("pci"))
        version = int(_least_printed(facts.get("version_command")))
        here = facts.get("platform") == f"{platform.system()} {platform.machine()}"
        if bound or version or here:
            works = any(vendor.lower() in name.lower() for name in served)
            # The version alone shows the driver where there is no PCI tree (Windows, WSL).
            driven = version or here or not bound.isdisjoint(facts["kernel_drivers"])
            if not (driven or works):
                yield Finding(f"the {vendor} GPU has no driver", facts["driver"])
            elif not works and "vulkan" in plugins and facts["plugin"] not in plugins:
                yield Finding(f"the vulkan plugin does not list the {vendor} GPU", facts["vulkan"])
            elif finding := _software(vendor, facts, version, works, facts["plugin"] in plugins):
                yield finding


def _software(
    vendor: str, facts: dict[str, Any], version: int, works: bool, has_plugin: bool
) -> Finding | None:
    builds = facts.get("builds", [])
    fitting = [build for build in builds if not version or build["driver"] <= version]
    if builds and not fitting:
        problem = f"the {vendor} driver, {version}, is older than {builds[-1]['driver']}"
        return Finding(problem, facts["driver"])
    needy = f"the {vendor} driver"
    if card := _least_printed(facts.get("cards_command")):
        if card < fitting[0]["card"]:
            needy = f"the {vendor} GPU of generation {card}"
        fitting = [build for build in fitting if build["card"] <= card] or fitting
    if not has_plugin:
        install = facts["install"].format(**fitting[0]) if builds else facts["install"]
        return None if works else Finding(f"the {vendor} GPU has no plugin", install)
    present = [build for build in builds if any(distributions(name=build["distribution"]))]
    if builds and (len(present) != 1 or present[0] not in fitting):
        names = [build["distribution"] for build in present]
        install = f"pip install '{fitting[0]['requirement']}'"
        if names:
            return Finding(
                f"{' and '.join(names)} installed, where {needy} needs "
                f"{fitting[0]['distribution']} alone",
                f"pip uninstall -y {' '.join(names)} && {install}",
            )
        if not works:  # Another name's build, from conda or from source, may be serving it.
            return Finding(f"the {facts['plugin']} plugin's library is not installed", install)
    problem = f"the {facts['plugin']} plugin does not list the {vendor} GPU"
    return None if works else Finding(problem, facts["runtime"])


def _bound_drivers(vendor_id: int | None) -> set[str]:
    """The kernel driver of each of a vendor's GPUs, or ``driver`` for one that has none."""
    return {
        (slot / "driver").resolve().name
        for slot in PCI_DEVICES.glob("*")
        if int((slot / "vendor").read_text(), 16) == vendor_id
        and int((slot / "class").read_text(), 16) >> 16 in _GPU_CLASSES
    }


def _least_printed(command: list[str] | None) -> float:
    """The least of the versions that start a command's lines, or 0 where there is none."""
    if command is None:
        return 0
    try:
        printed = subprocess.check_output(
            command, stderr=subprocess.DEVNULL, timeout=_COMMAND_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return 0
    return min(map(float, re.findall(rb"^\d+\.\d+", printed, re.MULTILINE)), default=0)
