"""The ``crosswire`` command.

Each command is a module here with ``add_arguments(parser)`` and ``run(args)``, which returns the
exit status. Only the command that was asked for is imported.
"""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

import crosswire
from crosswire.errors import CrosswireError

COMMANDS = {
    "devices": "list the devices of this machine",
    "doctor": "try each plugin, and say how to mend what is missing",
    "ops": "show how each op runs on each device",
    "check": "run the conformance kit",
    "bench": "time workloads beside other libraries",
    "tune": "refine the choice of kernels for this machine",
    "demo": "run five workloads on every device, then on all at once",
    "new-plugin": "write a plugin package to start from",
}
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and give its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="crosswire")
    parser.add_argument("--version", action="version", version=crosswire.__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:
            module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(words)
    try:
        return int(args.run(args))
    except CrosswireError as error:
        print(f"crosswire: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # The reader has had enough, as in `crosswire ops | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
