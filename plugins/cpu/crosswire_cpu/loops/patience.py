"""Lets Ctrl-C end a user's kernel, however long one of its iterations takes."""

from crosswire.plugin.dtypes import int32, int64
from crosswire_cpu.common.code import Code, Variable
from crosswire_cpu.common.pointers import Pointer
from crosswire_cpu.common.values import Value
from crosswire_cpu.device import threads

STRIP = 1 << 16
"""The most passes of a loop between two counts."""
PASSES = 1 << 19
"""Of any loops, between two looks. That is between a millisecond and a few tenths of a second."""
INTERRUPTED = 3
"""The status of a stage for which a signal's handler has raised."""


class Patience:
    """Counts the passes of loops. ``long`` says that the sizes alone make an iteration long."""

    def __init__(self, code: Code, words: Pointer, long: bool) -> None:
        self.long = long
        self._code, self._status = code, words[threads.STATUS_WORD]
        self._left = Variable(code.number(PASSES))
        _write_look(Code(code.builder.module, "look", 1))

    def spend(self, passes: Value | int) -> None:
        code = self._code
        self._left.value -= passes
        with code.builder.if_then((self._left.value < 0).raw, likely=False):
            self._left.value = code.number(PASSES)
            with code.when((status := code.call("look", self._status)) != 0):
                code.leave(status)


def _write_look(code: Code) -> None:
    """Gives the status to end with, or 0. Another thread may have ended the job already."""
    code.function.attributes.add("noinline")
    code.function.attributes.add("cold")
    with code.when((status := threads.read(Pointer.at(code.args[0], int64))) != 0):
        code.leave(status)
    with code.when(code.call("PyGILState_GetThisThreadState") == 0):  # A thread of the pool.
        code.leave()
    state = code.call("PyGILState_Ensure", returns=int32)
    raised = code.call("PyErr_CheckSignals", returns=int32) != 0
    code.call("PyGILState_Release", state, returns=None)
    code.leave(raised.to(int64) * INTERRUPTED)
