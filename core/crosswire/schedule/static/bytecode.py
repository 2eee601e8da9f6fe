"""Reads from a function's bytecode which names it uses, and along which constant paths.

It knows the instructions of CPython 3.11 to 3.14. One that it does not know is a reason to say no.
"""

import dis
import re
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any, Literal, NamedTuple

_SKIPPED = {"EXTENDED_ARG", "NOP", "NOT_TAKEN", "PUSH_NULL", "RESUME"}
_PAIR = re.compile(r"(\w+_FAST)(?:_BORROW)?_(\w+_FAST)(?:_BORROW)?")
_ALIASES = {
    "LOAD_FAST_BORROW": "LOAD_FAST",
    "LOAD_FAST_CHECK": "LOAD_FAST",
    "LOAD_METHOD": "LOAD_ATTR",
    "LOAD_SMALL_INT": "LOAD_CONST",
}
# These work on the values that the function already has, and reach no others.
_ON_VALUES = re.compile(
    r"(BINARY|BUILD|CALL|JUMP|POP|UNARY|UNPACK|FORMAT|LIST|END)(_\w+)?"
    r"|COMPARE_OP|CONTAINS_OP|CONVERT_VALUE|COPY|COPY_FREE_VARS|DELETE_SUBSCR|DICT_(MERGE|UPDATE)"
    r"|FOR_ITER|GET_ITER|KW_NAMES|LOAD_(ASSERTION_ERROR|CLOSURE|COMMON_CONSTANT|CONST|FAST_AND_CLEAR)"
    r"|MAKE_(CELL|FUNCTION)|MAP_ADD|PRECALL|RAISE_VARARGS|RERAISE|RETURN_(CONST|GENERATOR|VALUE)"
    r"|SET_(ADD|FUNCTION_ATTRIBUTE|UPDATE)|STORE_(SLICE|SUBSCR)|SWAP|TO_BOOL|YIELD_VALUE"
    r"|BEFORE_WITH|CHECK_EXC_MATCH|LOAD_SPECIAL|WITH_EXCEPT_START"
)


class Step(NamedTuple):
    """``.key``, or ``[key]`` with a constant."""

    attribute: bool
    key: Any


class Use(NamedTuple):
    """A name, and the constant path that follows it."""

    is_global: bool
    name: str
    steps: tuple[Step, ...]
    how: Literal["read", "assign", "update"]
    """What is done to the path's last attribute. ``update`` is an augmented assignment."""


class Summary(NamedTuple):
    """What a code object does, with the functions and comprehensions inside it."""

    uses: frozenset[Use]
    attributes: frozenset[str]
    """Those that it reads of values that no path leads to."""
    assigned: frozenset[str]
    """The local and closure variables that it rebinds."""
    effect: str
    """Why running it once may differ from running it at each call, if its instructions show it."""
    unknown: str
    """What it does that may reach any value."""


class _Instruction(NamedTuple):
    name: str
    argument: Any
    is_target: bool


def _instructions(code: CodeType) -> Iterator[_Instruction]:
    """In one spelling for all versions."""
    target = False
    for found in dis.get_instructions(code):
        name, target = found.opname, target or found.is_jump_target
        if name in _SKIPPED:
            continue
        if pair := _PAIR.fullmatch(name):
            yield _Instruction(pair[1], found.argval[0], target)
            yield _Instruction(pair[2], found.argval[1], False)
        else:
            subscript = name == "BINARY_OP" and found.argrepr == "[]"
            name = "BINARY_SUBSCR" if subscript else _ALIASES.get(name, name)
            yield _Instruction(name, found.argval, target)
        target = False


def _path(program: list[_Instruction], at: int) -> tuple[tuple[Step, ...], Any, int]:
    """The steps that start at this position, what is done to the last, and the position after."""
    steps: list[Step] = []
    while at < len(program) and not program[at].is_target:
        this, following = program[at], program[min(at + 1, len(program) - 1)]
        if this.name == "STORE_ATTR":
            return (*steps, Step(True, this.argument)), "assign", at + 1
        if this.name == "LOAD_ATTR":
            steps.append(Step(True, this.argument))
            at += 1
        elif following.is_target:
            break
        elif this[:2] == ("COPY", 1) and following.name == "LOAD_ATTR":
            return (*steps, Step(True, following.argument)), "update", at + 2
        elif this.name == "LOAD_CONST" and following.name == "BINARY_SUBSCR":
            if type(this.argument) not in (int, str):
                break
            steps.append(Step(False, this.argument))
            at += 2
        else:
            break
    return tuple(steps), "read", at


@lru_cache(maxsize=1024)
def summary(code: CodeType) -> Summary:
    program = list(_instructions(code))
    cells = {*code.co_cellvars, *code.co_freevars}
    uses: set[Use] = set()
    attributes: set[str] = set()
    assigned: set[str] = set()
    effect = unknown = ""
    at = 0
    while at < len(program):
        (name, argument, _), before = program[at], program[at - 1]
        at += 1
        if name == "LOAD_FAST" and argument in cells:
            continue  # It passes the cell to an inner function, whose uses are found below.
        if name in ("LOAD_GLOBAL", "LOAD_FAST", "LOAD_DEREF"):
            steps, how, at = _path(program, at)
            uses.add(Use(name == "LOAD_GLOBAL", argument, steps, how))
        elif name in ("STORE_FAST", "STORE_DEREF", "DELETE_FAST"):
            assigned.add(argument)
        elif name == "LOAD_ATTR":
            attributes.add(argument)
        elif name == "STORE_GLOBAL" or (name == "STORE_ATTR" and before.name != "SWAP"):
            effect = f"it assigns {argument}"
        elif name == "PUSH_EXC_INFO" and program[at].name != "WITH_EXCEPT_START":
            effect = "it handles exceptions"
        elif name == "IS_OP" and before != ("LOAD_CONST", None, False):
            effect = "it compares identities"
        elif name == "STORE_ATTR":
            if not any(i.name == "LOAD_ATTR" and i.argument == argument for i in program):
                effect = f"it assigns {argument}"
        elif name not in ("PUSH_EXC_INFO", "IS_OP") and not _ON_VALUES.fullmatch(name):
            unknown = f"its code has the instruction {name}"
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner, free = summary(constant), constant.co_freevars
            for use in inner.uses:
                if use.is_global or use.name in free:
                    uses.add(use)
                else:
                    attributes.update(step.key for step in use.steps if step.attribute)
                    effect = (
                        effect or (use.how == "assign") * f"it assigns an attribute of {use.name}"
                    )
            attributes |= inner.attributes
            assigned |= inner.assigned.intersection(free)
            effect, unknown = effect or inner.effect, unknown or inner.unknown
    return Summary(frozenset(uses), frozenset(attributes), frozenset(assigned), effect, unknown)
