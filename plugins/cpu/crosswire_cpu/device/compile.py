"""From a kernel's writer to machine code, which is kept on disk.

Every kernel is a C function ``status(words, start, stop, workspace)``, which does the work items
from ``start`` to ``stop``. A kernel that is cached loads without being written again.
"""

import hashlib
import sys
import threading
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import llvmlite
import llvmlite.binding as llvm
from llvmlite import ir

from crosswire.log import log
from crosswire.plugin.cache import cached, digest
from crosswire_cpu.common import ufuncs
from crosswire_cpu.device import devices, target

_NEAR = target.X86 and sys.platform == "linux"
"""Whether code finds its constants beside itself. Otherwise each takes a register for its address,
and is loaded again in every pass of a loop."""
_LOCK = threading.RLock()
_LOADED: dict[Hashable, int] = {}
_ABSENT: set[Hashable] = set()
_MAY_COMPILE = ContextVar("crosswire_cpu_may_compile", default=True)

T = TypeVar("T")


def compiled(write: Callable[..., Any], *constants: object) -> int:
    """The address of the function that ``write(*constants, name)`` gives, as an LLVM module.

    The cache knows ``write`` by its name, so it is defined at the top of a module, as is any
    function or class among the constants. It knows the others by their ``repr``. All are hashable.
    """
    key = write, *constants
    if key not in _LOADED:
        if key in _ABSENT and not _MAY_COMPILE.get():
            raise _NotAtHand
        with _LOCK:
            if key not in _LOADED:
                _LOADED[key] = _load(write, constants)
    return _LOADED[key]


class _NotAtHand(Exception):
    """A kernel would have to be compiled."""


def if_at_hand(make: Callable[[], T]) -> T | None:
    """What ``make`` gives, unless it needs a kernel that is neither loaded nor on disk."""
    token = _MAY_COMPILE.set(False)
    try:
        return make()
    except _NotAtHand:
        return None
    finally:
        _MAY_COMPILE.reset(token)


def new_module() -> Any:
    """An empty module for this processor."""
    module = ir.Module()
    module.triple = target.TRIPLE
    return module


def _load(write: Callable[..., Any], constants: tuple[object, ...]) -> int:
    kernel = [_text(part) for part in (write, *constants)]
    identity = kernel, _digest(), llvmlite.__version__, target.NAME, target.FEATURES
    name = "crosswire_" + hashlib.sha256(repr(identity).encode()).hexdigest()[:32]

    def build() -> bytes:
        if not _MAY_COMPILE.get():
            _ABSENT.add((write, *constants))
            raise _NotAtHand
        log("debug", "compiling", kernel=kernel)
        return machine_code(write(*constants, name), name, _machine())

    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(cached((target.TRIPLE, name), build)))
    engine.finalize_object()
    return engine.get_function_address(name)


def machine_code(module: Any, name: str, machine: Any) -> bytes:
    """An object file whose one public function is ``name``."""
    # The linker puts its table of the C library's functions among the writable data, without
    # reserving room for it. One byte there reserves a page.
    byte = ir.IntType(8)
    ir.GlobalVariable(module, byte, f"{name}_data").initializer = byte(0)
    return machine.emit_object(_optimised(module, name, machine))


def listing(module: Any) -> str:
    """The LLVM assembly of a module's first function, as it is after optimisation."""
    return str(_optimised(module, module.functions[0].name, _machine()))


def _optimised(written: Any, name: str, machine: Any) -> Any:
    module = llvm.parse_assembly(str(written))
    module.data_layout = str(machine.target_data)
    module.verify()
    for item in (*module.functions, *module.global_variables):
        if not item.name.startswith(name) and not item.is_declaration:
            item.linkage = "internal"
    # Our own loops are vectorised and unrolled as written. A user's module asks for more.
    more = getattr(written, "optimised", False)
    options = llvm.create_pipeline_tuning_options(speed_level=2 if more else 1)
    options.loop_vectorization = options.loop_unrolling = options.loop_interleaving = more
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return module


def _text(part: Any) -> str:
    return f"{part.__module__}.{part.__qualname__}" if callable(part) else repr(part)


@cache
def _digest() -> str:
    """A hash of all the source that can write a kernel: all that a plugin may import for that."""
    return digest("crosswire_cpu", "crosswire.kernels", "crosswire.lang", "crosswire.plugin")


@cache
def _machine() -> Any:
    return _new_machine()


def _new_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    processor = llvm.Target.from_triple(target.TRIPLE)
    model = {"reloc": "pic", "codemodel": "small"} if _NEAR else {}
    return processor.create_target_machine(target.NAME, target.FEATURES, opt=2, jit=True, **model)


@cache
def _engine() -> Any:
    for name, address in ufuncs.symbols():
        llvm.add_symbol(name, address)
    # An engine takes its machine for its own. llvmlite's memory manager keeps an object's code
    # and constants together, which LLVM's does not.
    empty = llvm.parse_assembly(str(new_module()))
    return llvm.create_mcjit_compiler(empty, _new_machine(), use_lmm=_NEAR or target.ARM)


devices.hold_during_fork(_LOCK)
