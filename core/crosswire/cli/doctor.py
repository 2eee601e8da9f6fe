"""``crosswire doctor``. This process imports no plugin, so that none can bring it down."""

import argparse
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import crosswire
from crosswire import settings
from crosswire.cli import common, hardware
from crosswire.cli.hardware import Finding
from crosswire.log import log
from crosswire.plugin import cache
from crosswire.runtime import backends, discovery, limits, policy
from crosswire.runtime.discovery import Plugin
from crosswire.runtime.reference import REFERENCE

Report = dict[str, Any]

# A plugin with no device, or one that was turned off, is no fault of the installation.
_HARMLESS = (discovery.READY, "unavailable", "disabled")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--timeout", type=float, default=120, metavar="S", help="seconds that a plugin may take"
    )
    common.add_json(parser)


def run(args: argparse.Namespace) -> int:
    # A bad setting raises here, where a plugin is not blamed for it.
    memory, threads = limits.parse(backends.names()), settings.count("THREADS")
    log(
        "info",
        "settings",
        fallback=policy.current(),
        memory=memory,
        threads=threads,
        cache=cache.bound(),
    )
    plugins = discovery.installed()
    with ThreadPoolExecutor() as pool:
        reports = list(pool.map(partial(_report, seconds=args.timeout), plugins))
    findings = list(_findings(reports))
    if args.json:
        common.print_json({"plugins": reports, "findings": [f._asdict() for f in findings]})
        return int(bool(findings))
    print(f"crosswire {crosswire.__version__}, Python {platform.python_version()}\n")
    rows = [
        (r["name"], r["version"], r["status"], ", ".join(d["id"] for d in r["devices"]))
        for r in reports
    ]
    common.print_table(("plugin", "version", "status", "devices"), rows)
    for report in reports:
        if report["reason"] and report["status"] in _HARMLESS:
            print(f"\nnote: {report['reason']}")
        for note in report["notes"]:
            print(f"\nnote: {note}")
    for finding in findings:
        print(f"\nproblem: {finding.problem}\n    {finding.remedy}")
    if not findings:
        print("\nno problem found")
    return int(bool(findings))


def _report(plugin: Plugin, seconds: float) -> Report:
    known = {"status": plugin.status, "reason": plugin.reason, "notes": [], "devices": []}
    found = _probe(plugin.name, seconds) if plugin.status == discovery.READY else {}
    names = {"name": plugin.name, "distribution": plugin.distribution, "version": plugin.version}
    return {**names, **known, **found}


def _probe(name: str, seconds: float) -> Report:
    alone = {**os.environ, "CROSSWIRE_PLUGINS": name, "CROSSWIRE_DEVICES": ""}
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "report.json")
        command = [sys.executable, "-P", "-m", "crosswire.cli.probe", str(answer)]
        try:
            ended = subprocess.run(command, env=alone, capture_output=True, timeout=seconds)
        except subprocess.TimeoutExpired:
            return {"status": "hung", "reason": f"plugin {name!r} took over {seconds:g} s to start"}
        if ended.returncode == 0 and answer.exists():
            return dict(json.loads(answer.read_text()))
    how = signal.strsignal(-ended.returncode) if ended.returncode < 0 else None
    last = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    reason = f"plugin {name!r} ended its process: {how or last or f'status {ended.returncode}'}"
    return {"status": "crashed", "reason": reason}


def _findings(reports: list[Report]) -> Iterator[Finding]:
    owners: dict[str, str] = {}
    for report in reports:
        name, package = report["name"], report["distribution"]
        if report["status"] not in _HARMLESS:
            yield Finding(
                report["reason"], f"pip uninstall {package}  # or install another version"
            )
        for backend in {device["id"].partition(":")[0] for device in report["devices"]}:
            if (other := owners.setdefault(backend, name)) != name:
                problem = f"plugins {other!r} and {name!r} both bring the backend {backend!r}"
                yield Finding(problem, "name the plugins to use, in order, in CROSSWIRE_PLUGINS")
    devices = [device for report in reports for device in report["devices"]]
    if all(device["kind"] == "emulator" for device in devices):  # Those are hidden.
        install = "pip install ./plugins/cpu  # in Crosswire's source folder"
        yield Finding("no plugin has a device, so work runs on the slow reference:0", install)
    gpus = [device["vendor"] for device in devices if device["kind"] == "gpu"]
    ids = [*(d["id"] for d in devices), *(f"gpu:{i}" for i in range(len(gpus))), str(REFERENCE)]
    for name in settings.names("DEVICES"):
        if not any(name in (known, known.partition(":")[0]) for known in ids):
            problem = f"CROSSWIRE_DEVICES names {name!r}, but this machine has {', '.join(ids)}"
            yield Finding(problem, "unset CROSSWIRE_DEVICES")
    yield from hardware.findings([report["name"] for report in reports], gpus)
