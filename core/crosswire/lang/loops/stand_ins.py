"""What a kernel gets in the place of an object, so that it sees only what a snapshot has taken."""

from typing import Any

from crosswire.lang.builder import current


class Holder:
    """Stands for a module or another object, with the parts of it that a function names."""

    def __init__(self, name: str) -> None:
        vars(self)[" name"] = name

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, int | str):
            raise TypeError(f"a kernel can index {vars(self)[' name']} only by a literal")
        return getattr(self, f"[{key!r}]")

    def __getattr__(self, step: str) -> Any:
        name = vars(self)[" name"]
        path = name + step if step[0] == "[" else f"{name}.{step}"
        raise AttributeError(f"a kernel can read {path} only where it is written out in full")


class Wanted(BaseException):
    """The kernel reads this attribute of an object, and must be traced again with it."""

    def __init__(self, origin: Any, name: str) -> None:
        self.origin, self.name = origin, name


class _Object:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise Wanted(vars(self)[" origin"], name)


def for_object(kind: str, origin: Any) -> Any:
    """An object that is passed around whole. It has no attribute yet, and asks for each."""
    new = type(kind, (_Object,), {})()
    vars(new)[" origin"] = origin
    return new


def for_method(function: Any) -> Any:
    """A method that is traced even where Python itself calls it, as an operator or a property."""

    def method(*args: Any, **named: Any) -> Any:
        builder: Any = current()
        return builder.callee(function)(*args, **named)

    return method


def is_method(function: Any) -> bool:
    return getattr(function, "__code__", None) is _METHOD


_METHOD = for_method(None).__code__


def for_class(kind: type) -> type:
    """A subclass of a NamedTuple, in which its methods can be replaced."""
    return type(kind.__name__, (kind,), {"__slots__": (), "__module__": __name__})


def original(tree: Any) -> Any:
    """Nested tuples, with the classes that `for_class` has replaced."""
    if not isinstance(tree, tuple | list):
        return tree
    kind: Any = type(tree).__base__ if type(tree).__module__ == __name__ else type(tree)
    return getattr(kind, "_make", kind)(map(original, tree))


def why_uncallable(function: Any) -> str:
    """Why a kernel may not call something, and what to do."""
    if isinstance(function, _Object):
        return (
            f"a kernel cannot call {type(function).__name__} itself: call a method by its name, "
            "and make new records as NamedTuples"
        )
    name = getattr(function, "__name__", type(function).__name__)
    owner = type(getattr(function, "__self__", None)).__name__
    if owner in ("Random", "RandomState", "Generator"):
        return f"a kernel cannot call {name}: pass an array of random numbers, or hash the index"
    return f"a kernel cannot call {name}: write it as a loop, or call it first and pass the result"
