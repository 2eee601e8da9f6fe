"""Tries the one plugin that ``CROSSWIRE_PLUGINS`` names, in a process that may well crash."""

import json
import sys
from pathlib import Path
from typing import Any

import crosswire as cw
from crosswire.runtime import backends, discovery


def report() -> dict[str, Any]:
    """Its status and its devices, after a small sum on each."""
    (plugin,) = (plugin for plugin in cw.plugins() if plugin.status != "disabled")
    found = [device for name in plugin.backends for device in backends.devices_of(name)]
    devices = [device for device in found if not device.info.unusable]
    for device in devices:
        try:
            x = cw.asarray([1, 2, 3], dtype=cw.float32, device=device)
            if (total := float(cw.sum(x + x))) != 12:
                raise ArithmeticError(f"2 + 4 + 6 gave {total}")
        except Exception as error:
            plugin.fail("broken", f"cannot compute on {device}: {discovery.describe(error)}")
    slow = [d for d in cw.devices() if d.info.drawback]
    return {
        "status": plugin.status,
        "reason": plugin.reason,
        "notes": [
            *backends.left_out(found),
            *(f"{d} ({d.info.name}) is listed after the CPU, as {d.info.drawback}" for d in slow),
        ],
        "devices": [
            {"id": str(d), "name": d.info.name, "kind": d.info.kind, "vendor": d.info.vendor}
            for d in devices
        ],
    }


if __name__ == "__main__":
    # To a file, as drivers write what they like to the standard streams.
    Path(sys.argv[1]).write_text(json.dumps(report()))
