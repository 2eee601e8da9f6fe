"""The proof decodes instructions itself, and must read in them what `dis` does."""

import argparse
import dis
import inspect
from types import CodeType

import pytest

from crosswire.schedule.static import bytecode, proof

WIDE = "def f(x):\n" + "".join(f"    v{i} = g{i}.a{i}[{i + 300}]\n" for i in range(300))
NAMED = ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "LOAD_GLOBAL", "STORE_GLOBAL", "LOAD_CONST")


def codes(text):
    found = [compile(text, "<text>", "exec")]
    for code in found:
        found += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return found


def by_dis(code):
    """Each instruction's names or constant, or None where its argument is only a number."""
    jumped = False
    for found in dis.get_instructions(code):
        jumped = jumped or found.is_jump_target
        if found.opname in bytecode._SKIPPED:
            continue
        named = found.opname in NAMED or found.opcode in dis.haslocal + dis.hasfree
        for argument in found.argval if found.opname.count("_FAST") == 2 else [found.argval]:
            yield named, argument, jumped
            jumped = False


@pytest.mark.parametrize(
    "text", [inspect.getsource(argparse), inspect.getsource(proof), WIDE], ids=range(3)
)
def test_names_constants_and_jump_targets_are_those_that_dis_finds(text):
    for code in codes(text):
        for ours, theirs in zip(bytecode._instructions(code), by_dis(code), strict=True):
            (_, argument, is_target), (named, expected, jumped) = ours, theirs
            assert is_target == jumped
            assert not named or argument == expected
