"""What a backend may do besides. The core uses each where a backend has its methods."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from crosswire.plugin.backend import HostArray
from crosswire.plugin.call import Call, Handle, Kernel
from crosswire.plugin.device import Device
from crosswire.plugin.dtypes import DType
from crosswire.plugin.spec import Spec


@runtime_checkable
class Addressable(Protocol):
    """Its arrays stay at one address."""

    def address(self, handle: Handle) -> int:
        """The address of the first element."""


@runtime_checkable
class HostVisible(Protocol):
    """The host can reach its memory, on some devices."""

    def as_host(self, handle: Handle, spec: Spec) -> HostArray | None:
        """Wait for the device, then give a NumPy view that keeps the memory alive, or None."""


@runtime_checkable
class Borrowing(Addressable, Protocol):
    """It computes in NumPy's own memory."""

    def borrow(self, host: HostArray, spec: Spec) -> Handle:
        """A handle that shares a contiguous, aligned and writable NumPy array."""


@runtime_checkable
class Pinning(Protocol):
    """Its copies are faster with host memory that it has registered."""

    def pin(self, device: Device, address: int, nbytes: int) -> Callable[[], None]:
        """Register host memory, and return what must be called before that memory is freed.

        ``upload`` and ``download`` then copy from and to it directly. Where the driver refuses,
        they work as before.
        """


@runtime_checkable
class Peering(Protocol):
    """It can copy between two of its devices without the host."""

    def copy_to_peer(self, source: Handle, spec: Spec, target: Handle, peer: Device) -> bool:
        """Copy a contiguous array, in order with the work on both devices.

        False, with nothing done, where these two devices cannot reach each other.
        """


class Block(NamedTuple):
    """One allocation of a pool, which many arrays use in turn."""

    owner: object
    """It takes weak references, and they die before the memory is freed."""
    address: int
    nbytes: int


@runtime_checkable
class Pinnable(HostVisible, Protocol):
    """Its host-visible memory is pooled, so that registering it with a card pays."""

    def block(self, handle: Handle) -> Block | None:
        """The pool's block that holds this array, if one does."""


class Launch(NamedTuple):
    """A capturable kernel with all the arguments of its ``run``."""

    kernel: Kernel
    args: tuple[Handle, ...]


@runtime_checkable
class Replayable(Addressable, Protocol):
    """It can run a list of kernels as one unit."""

    def record(self, device: Device, launches: Sequence[Launch]) -> Callable[[], None]:
        """Prepare the launches without running them, and return what enqueues them all.

        The result holds addresses and scalars, and keeps no array alive. It is called only while
        arrays of the same specs are at those addresses, and by one thread at a time.
        """


@runtime_checkable
class Staging(Replayable, Protocol):
    """Its recordings can hold small copies to and from the host."""

    def stage(self, spec: Spec, to_host: bool) -> tuple[HostArray, Kernel]:
        """A new host array like ``spec``, and a capturable kernel that takes one array's handle.

        The kernel copies that array to the host array, or the other way, in the order of the
        device's queue. The host memory must outlast both the kernel and its launches.
        """


class Parameter(NamedTuple):
    """In a `Launch`, stands for an argument that each call of the linked kernels is given."""

    number: int
    offset: int = 0
    """In bytes from an array's first element."""


@runtime_checkable
class Linking(Protocol):
    """It can join kernels into one function, whose arrays and scalars differ from call to call.

    Unlike a recording, that serves any addresses, so the core links kernels at their first use.
    """

    def can_link(self, kernel: Kernel) -> bool:
        """Whether `link` takes this capturable kernel."""

    def link(self, device: Device, launches: Sequence[Launch], count: int) -> Callable[..., None]:
        """What runs the launches, given a handle or a scalar for each of ``count`` parameters.

        It keeps alive the handles that are no parameters, and is called by one thread at a time.
        """


@runtime_checkable
class Timed(Protocol):
    """It can time work on the device without waiting for it."""

    def mark(self, device: Device) -> object:
        """Enqueue a mark after the work so far."""

    def elapsed(self, start: object, end: object) -> float:
        """Wait for both marks, and give the seconds between them."""


class Processor(NamedTuple):
    """What the scheduler of loop programs knows of a device. Only the ratios of its rates count."""

    lanes: int
    """The work-items whose accesses to memory are made together."""
    group: int
    """The work-items of a group."""
    items: int
    """The work-items that fill the device."""
    operations_per_us: float
    """Additions of float32."""
    bytes_per_us: float
    launch_us: float
    float64_cost: float
    """The time of an operation in float64, over that in float32."""
    in_vectors: bool = False
    """A group is the lanes of one vector, as on a CPU."""
    has_fma: bool = True
    called: frozenset[str] = frozenset()
    """The elementwise ops for which a loop program must call a library, which is slow."""
    complex_cost: float = 1
    """How many times as long as these rates say its kernel for one op on complex numbers takes."""
    units: int = 1
    """A GPU's compute units. Each group runs on one of them."""


@runtime_checkable
class CompilesLoops(Protocol):
    """Its method ``kernel`` answers calls of the family ``loops``, with `crosswire.fusion`."""

    def processor(self, device: Device) -> Processor | None:
        """None for a device that is to get no loop programs."""


@runtime_checkable
class FusesProducts(Protocol):
    """Its method ``kernel`` answers some calls of ``fused_product``: see `plugin.neighbours`."""

    def takes_neighbours(self, call: Call) -> bool:
        """Whether one kernel for this call beats separate ones. It should compile nothing.

        It is first asked for the product alone, and no further if that gives False.
        """


@runtime_checkable
class PacksWeights(Protocol):
    """Its method ``kernel`` answers calls of ``panel_product``: see `crosswire.ops.panels`."""

    def panel_width(self, dtype: DType, filters: int) -> int:
        """How many of a weight's filters should lie side by side, or 0 to leave it as it is."""
