"""Reads from a function's bytecode which names it uses, and along which constant paths.

It knows the instructions of CPython 3.11 to 3.15. One that it does not know is a reason to say no.
"""

import dis
import re
import sys
from functools import cache, lru_cache
from itertools import compress, count
from types import CodeType
from typing import Any, Literal, NamedTuple, TypeAlias

_KNOWN_VERSION = sys.version_info < (3, 16)
"""A later one may pack the arguments of its instructions in other ways."""
_ARGUMENTS = {
    **dict.fromkeys(("LOAD_METHOD", "STORE_ATTR", "STORE_GLOBAL"), "name"),
    "LOAD_ATTR": "flagged name" if sys.version_info >= (3, 12) else "name",
    "LOAD_GLOBAL": "flagged name",
    "LOAD_CONST": "constant",
}
"""What the arguments that matter here number, besides variables. A flag is their lowest bit."""
_SUBSCRIPT = 26
"""The argument of ``BINARY_OP`` for ``[]``, since 3.14."""
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_SKIPPED = {"EXTENDED_ARG", "NOP", "NOT_TAKEN", "PUSH_NULL", "RESUME"}
_PAIR = re.compile(r"(\w+_FAST)(?:_BORROW)?_(\w+_FAST)(?:_BORROW)?")
_ALIASES = {
    "LOAD_FAST_BORROW": "LOAD_FAST",
    "LOAD_FAST_CHECK": "LOAD_FAST",
    "LOAD_SMALL_INT": "LOAD_CONST",
}
_ON_PATHS = {"COPY", "LOAD_ATTR", "LOAD_CONST", "LOAD_METHOD", "STORE_ATTR"}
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
    how: Literal["read", "call", "assign", "update"]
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


_Instruction: TypeAlias = tuple[str, Any, bool]
"""Its name, its argument, and whether a jump leads to it."""


@cache
def _spelling(opcode: int) -> tuple[str, str, str]:
    """An instruction's name, what its argument numbers, and the name of any second half."""
    name = dis.opname[opcode]
    if pair := _PAIR.fullmatch(name):
        return pair[1], "variables", pair[2]
    kind = "variable" if opcode in dis.haslocal + dis.hasfree else _ARGUMENTS.get(name, "")
    return _ALIASES.get(name, name), "nothing" if name in _SKIPPED else kind, ""


def _instructions(code: CodeType) -> list[_Instruction]:
    """In one spelling for all versions. `dis.get_instructions` takes longer than a whole plan."""
    raw, names, constants = code.co_code, code.co_names, code.co_consts
    cells = [name for name in code.co_cellvars if name not in code.co_varnames]
    variables = (*code.co_varnames, *cells, *code.co_freevars)
    opcodes = raw[::2]
    jumps = not _JUMPS.isdisjoint(opcodes)
    targets = set(dis.findlabels(raw) if jumps else ())  # type: ignore[arg-type]
    program: list[_Instruction] = []
    target, high = False, 0
    for offset in compress(count(0, 2), opcodes):  # Inline caches are zeros.
        name, kind, second = _spelling(raw[offset])
        argument: Any = high | raw[offset + 1]
        high = argument << 8 if name == "EXTENDED_ARG" else 0
        target = target or offset in targets
        if kind == "variable":
            argument = variables[argument]
        elif kind == "constant":
            argument = constants[argument]
        elif kind == "name":
            argument = names[argument]
        elif kind == "flagged name":
            name = "LOAD_METHOD" if name == "LOAD_ATTR" and argument & 1 else name
            argument = names[argument >> 1]
        elif kind == "variables":
            program.append((name, variables[argument >> 4], target))
            name, argument, target = second, variables[argument & 15], False
        elif kind == "nothing":
            continue
        elif name == "BINARY_OP" and argument == _SUBSCRIPT:
            name = "BINARY_SUBSCR"
        program.append((name, argument, target))
        target = False
    return program


@cache
def _is_on_values(name: str) -> bool:
    return bool(_ON_VALUES.fullmatch(name))


def _path(program: list[_Instruction], at: int) -> tuple[tuple[Step, ...], Any, int]:
    """The steps that start at this position, what is done to the last, and the position after."""
    steps: list[Step] = []
    while at < len(program):
        name, argument, is_target = program[at]
        if is_target or name not in _ON_PATHS:
            break
        following, key, joins = program[min(at + 1, len(program) - 1)]
        if name == "STORE_ATTR":
            return (*steps, Step(True, argument)), "assign", at + 1
        if name == "LOAD_METHOD":
            return (*steps, Step(True, argument)), "call", at + 1
        if name == "LOAD_ATTR":
            steps.append(Step(True, argument))
            at += 1
        elif joins:
            break
        elif name == "COPY" and argument == 1 and following == "LOAD_ATTR":
            return (*steps, Step(True, key)), "update", at + 2
        elif name == "LOAD_CONST" and following == "BINARY_SUBSCR" and type(argument) in (int, str):
            steps.append(Step(False, argument))
            at += 2
        else:
            break
    return tuple(steps), "read", at


@lru_cache(maxsize=1024)
def summary(code: CodeType) -> Summary:
    if not _KNOWN_VERSION:
        return Summary(frozenset(), frozenset(), frozenset(), "", "its bytecode is too new")
    program = _instructions(code)
    loaded = {argument for name, argument, _ in program if name == "LOAD_ATTR"}
    cells = {*code.co_cellvars, *code.co_freevars}
    own: set[tuple[Any, ...]] = set()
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
            own.add((name == "LOAD_GLOBAL", argument, steps, how))
        elif name in ("STORE_FAST", "STORE_DEREF", "DELETE_FAST"):
            assigned.add(argument)
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            attributes.add(argument)
        elif name == "STORE_GLOBAL" or (name == "STORE_ATTR" and before[0] != "SWAP"):
            effect = f"it assigns {argument}"
        elif name == "PUSH_EXC_INFO" and program[at][0] != "WITH_EXCEPT_START":
            effect = "it handles exceptions"
        elif name == "IS_OP" and before != ("LOAD_CONST", None, False):
            effect = "it compares identities"
        elif name == "STORE_ATTR":
            if argument not in loaded:
                effect = f"it assigns {argument}"
        elif name not in ("PUSH_EXC_INFO", "IS_OP") and not _is_on_values(name):
            unknown = f"its code has the instruction {name}"
    uses = set(map(Use._make, own))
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
