"""Turns the Python functions that a kernel calls into functions that trace themselves."""

import functools
import inspect
import linecache
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import CellType, CodeType, FunctionType, TracebackType
from typing import Any, TypeVar

from crosswire.errors import CrosswireError, KernelError
from crosswire.lang import rewrite, sources
from crosswire.lang.builder import current
from crosswire.lang.desugar import UnsupportedSyntax

F = TypeVar("F", bound=Callable[..., Any])

_NATIVE = ("crosswire.lang.", "crosswire.plugin.", "numpy", "ml_dtypes")
"""The functions of these modules run as they are, like those of the standard library."""
_REWRITTEN: dict[int, CodeType] = {}
"""Every code object that rewriting has made, by its `id`."""


def function(plain: F) -> F:
    """Let a function branch and loop on a kernel's values, even where untraced code calls it.

    A function that a kernel calls by name needs no decorator. One that ``map`` or a property calls
    does.
    """

    @functools.wraps(plain)
    def traced(*args: Any, **named: Any) -> Any:
        return converted(plain, checked=False)(*args, **named)

    traced.runs_untraced = True  # type: ignore[attr-defined]
    return traced  # type: ignore[return-value]


def compile_time(plain: F) -> F:
    """Have a function run as ordinary Python when a kernel calls it, loops and all."""
    plain.runs_untraced = True  # type: ignore[attr-defined]
    return plain


def is_rewritten(code: CodeType) -> bool:
    return id(code) in _REWRITTEN


def is_plain(callee: FunctionType) -> bool:
    """Whether a function is part of the kernel that calls it."""
    module = callee.__module__ or ""
    return not (
        hasattr(callee, "runs_untraced")
        or module.startswith(_NATIVE)
        or module.partition(".")[0] in sys.stdlib_module_names
        or module.startswith("namedtuple_")
    )


def converted(plain: Any, checked: bool) -> Any:
    """The function that traces what ``plain`` does."""
    code = plain.__code__
    if is_rewritten(code) or (inspect.isgeneratorfunction(plain) and not checked):
        return plain
    tree = sources.definition(plain)
    try:
        new = _code(tree, code, checked)
    except UnsupportedSyntax as error:
        raise located(str(error), code.co_filename, error.line, code.co_name) from None
    return with_code(plain, new, import_module("crosswire.lang.hooks"))


def with_code(plain: FunctionType, code: CodeType, hooks: object) -> FunctionType:
    """A function with the globals, the defaults and the closure of another."""
    cells = dict(zip(plain.__code__.co_freevars, plain.__closure__ or (), strict=True))
    cells[sources.RUNTIME] = CellType(hooks)
    closure = tuple([cells[name] for name in code.co_freevars])
    new = FunctionType(code, plain.__globals__, plain.__name__, plain.__defaults__, closure)
    new.__kwdefaults__ = plain.__kwdefaults__
    return new


@functools.cache
def _code(tree: sources.Definition, like: CodeType, checked: bool) -> CodeType:
    return registered(sources.compiled(rewrite.rewritten(tree, checked), like))


def registered(top: CodeType) -> CodeType:
    """Note that a function and those inside it have been rewritten."""
    pending = [top]
    while pending:
        code = pending.pop()
        _REWRITTEN[id(code)] = code
        pending += sources.nested(code)
    return top


def located(message: str, file: str, line: int, name: str) -> KernelError:
    """An error that shows a line of the kernel."""
    return KernelError(f"{message}\n{shown(file, line, name)}")


def shown(file: str, line: int, name: str) -> str:
    """A line of the kernel, as a traceback shows it."""
    text = linecache.getline(file, line).strip()
    return f'  File "{file}", line {line}, in {name}\n    {text}'.rstrip()


def place() -> tuple[str, int, str]:
    """The file, line and function of the kernel that are being traced."""
    frames, frame = [], inspect.currentframe()
    while frame:
        frames.append((frame.f_code, frame.f_lineno))
        frame = frame.f_back
    return _innermost(frames[::-1]) or ("", 0, "")


@contextmanager
def errors_located() -> Iterator[None]:
    """Turn what goes wrong while tracing into a `KernelError` that shows the kernel's line."""
    try:
        yield
    except CrosswireError:
        raise
    except Exception as error:
        if (found := _innermost(list(_frames(error.__traceback__)))) is None:
            raise
        message = str(error) or type(error).__name__
        if isinstance(error, NameError) and "free variable" in message:
            message = f"{message.split(chr(39))[1]!r} has no value here: give it one earlier"
        elif isinstance(error, RecursionError):
            message = "a kernel's functions cannot call themselves without end: use a loop"
        message = current().reworded(message)
        raise located(message, *found) from (None if current().checked else error)


def _frames(traceback: TracebackType | None) -> Iterator[tuple[CodeType, int]]:
    while traceback:
        yield traceback.tb_frame.f_code, traceback.tb_lineno
        traceback = traceback.tb_next


def _innermost(frames: list[tuple[CodeType, int]]) -> tuple[str, int, str] | None:
    found, name = None, ""
    for code, line in frames:
        if is_rewritten(code) and not code.co_filename.startswith(_FOLDER):
            name = name if code.co_name.startswith((sources.RUNTIME, "<")) else code.co_name
            found = code.co_filename, line, name
    return found


_FOLDER = __file__.removesuffix("tracing.py")
