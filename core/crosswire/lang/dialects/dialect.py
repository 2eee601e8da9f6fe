"""What tells one C-like language from another. `render` does the rest."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from crosswire.lang import ir

WORDS = ("int32", "uint32")
WIDE_WORDS = ("int64", "uint64")
C_TYPES = {
    "bool": "bool",
    "int16": "short",
    "int32": "int",
    "float32": "float",
    "float64": "double",
}


@dataclass(frozen=True, eq=False)
class Dialect:
    """Each string is a template for `str.format`."""

    name: str
    types: Mapping[str, str]
    """By NumPy's name of the dtype."""
    operations: Mapping[str, str]
    """By ``op.dtype`` of the last operand, or else by ``op``. The operands are ``{0}``, ``{1}`` and
    so on, and an atomic's first is its address. ``{type}`` is the result's type, and ``{space}``
    that of the pointer. An op of `ir.MATH` that is missing is C's function of that name."""
    kernel: str
    """What precedes the parameters. It has ``{name}``, the ``{size}`` of a work-group, and how many
    of those should be ``{resident}`` on a compute unit."""
    spaces: Mapping[str, str]
    """What precedes the type of a pointer."""
    shared: str
    """Declares ``{name}``, as ``{length}`` elements of ``{type}`` aligned to 16 bytes."""
    vector: str
    """The type of ``{count}`` elements of ``{type}``, whose short name is ``{dtype}``."""
    new_vector: str
    """A ``{vector}`` with these ``{items}``."""
    component: str
    """Element ``{1}`` of the vector ``{0}``."""
    long_suffix: str
    sub_group: int = 1
    """How many work-items the shuffles span. With 1, ``operations`` need none."""
    float64: bool = True
    fast_float64: bool = False
    """See `ir.Target`."""
    preamble: Mapping[str, str] = field(default_factory=dict)
    """Declarations, each with the word that calls for it. That of ``""`` is always there."""
    vector_declaration: str = ""
    """Declares the type ``{vector}`` of ``{nbytes}``, in a language that lacks it."""
    contraction: tuple[str, str] = ("", "")
    """The line that forbids fusing ``a * b + c``, and the line that allows it."""
    before_memory: str = ""
    """What precedes the first access to memory, if kernels have an ``early_start``."""
    cluster: str = ""
    """What precedes the name of a kernel whose groups form clusters of ``{0}``. It goes with the
    operations ``cluster_barrier`` and ``of_peer``."""
    offsets: bool = False
    """A pointer is passed as a buffer, and as an offset in bytes among the numbers."""
    most_static_shared: int = 1 << 62
    """Bytes. A kernel that needs more declares ``dynamic_shared``, which its launch sizes."""
    dynamic_shared: str = ""

    @cached_property
    def target(self) -> ir.Target:
        optional = frozenset([*self.operations, *["early_start"] * bool(self.before_memory)])
        return ir.Target(self.sub_group, self.float64, optional, self.fast_float64)

    @cached_property
    def identity(self) -> str:
        """All that generated source depends on, for the key of a cache."""
        return repr([(key, getattr(self, key)) for key in self.__dataclass_fields__])

    def extended(self, operations: Mapping[str, str], **changes: Any) -> "Dialect":
        """This dialect with more operations, more ``preamble``, and other changes."""
        changes["preamble"] = {**self.preamble, **changes.get("preamble", {})}
        return replace(self, operations={**self.operations, **operations}, **changes)


def for_each(dtypes: Iterable[str], templates: Mapping[str, str]) -> dict[str, str]:
    """Entries of ``operations`` that hold for some dtypes only."""
    return {f"{op}.{dtype}": text for dtype in dtypes for op, text in templates.items()}
