"""Makes the errors of a replay name the op, the device and the user's line."""

import contextlib
from collections.abc import Sequence

from crosswire.schedule.graph import Node
from crosswire.schedule.running.operands import Env, Step

MOST_NAMED = 3


def blaming(nodes: Sequence[Node], step: Step) -> Step:
    """A step whose errors name these nodes."""

    def guarded(env: Env) -> None:
        try:
            step(env)
        except Exception as error:
            blame(error, nodes)
            raise

    return guarded


def blame(error: Exception, nodes: Sequence[Node]) -> None:
    """Add the nodes to an error's message, unless a step within has done so."""
    if hasattr(error, "_blamed"):
        return
    suspects = [*dict.fromkeys(f"{n.name} on {n.lane}, from {n.source}" for n in nodes)]
    if len(suspects) > MOST_NAMED:
        suspects[MOST_NAMED:] = ["a later op"]
    where = f"in {' or '.join(suspects)}"
    if len(error.args) == 1 and str(error) == error.args[0]:
        error.args = (f"{error} ({where})",)
    else:
        error.add_note(where)
    with contextlib.suppress(AttributeError):
        error._blamed = True  # type: ignore[attr-defined]
