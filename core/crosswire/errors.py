"""What Crosswire raises and warns of. Bad shapes, types and indices use Python's own errors."""

import numpy as np


class CrosswireError(Exception):
    """The base of every error that is particular to Crosswire."""


class DeviceNotFoundError(CrosswireError):
    """No device has that name, or its plugin cannot run."""


class DeviceMismatchError(CrosswireError):
    """One eager call was given arrays of two devices."""


class UnsupportedError(CrosswireError):
    """The device cannot hold that dtype or run that op."""


class OutOfMemoryError(CrosswireError, MemoryError):
    """The device has no room, even after its pool was emptied."""


class LinAlgError(CrosswireError, np.linalg.LinAlgError):
    """A matrix has no answer: it is singular, not positive definite, not finite or not square."""


class TraceError(CrosswireError):
    """A function with ``static=True`` reads a value, or keeps an array."""


class KernelError(CrosswireError):
    """A kernel cannot be compiled. The message shows the line that is the cause."""


class PluginError(CrosswireError):
    """A plugin failed or broke the contract."""


class LibraryVersionError(PluginError):
    """A plugin cannot work with the installed version of its library."""


class SettingError(CrosswireError, ValueError):
    """A ``CROSSWIRE_*`` variable has a value that means nothing."""


class FallbackWarning(UserWarning):
    """An op left its device and ran on the host."""


class RetraceWarning(UserWarning):
    """A function with ``static=True`` is traced again and again, which is slow."""


class PluginWarning(UserWarning):
    """A plugin's hook failed, and the call went on without that plugin."""
