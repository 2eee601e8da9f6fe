"""``scipy.signal`` on every device: convolution, recursive filters, resampling and spectra.

The design of a filter takes no array of the device's, so ``butter`` and its like are SciPy's own.
"""

from crosswire.scipy.namespaces import functions_of, missing_from
from crosswire.scipy.signal import convolution, recursive, resampling, spectra, windows

_TOPICS = convolution, recursive, resampling, spectra, windows
_functions = functions_of(
    "signal",
    {name: ours for topic in _TOPICS for name, ours in topic.FUNCTIONS.items()},
    impure=[*spectra.FUNCTIONS, "resample"],
    kernels=["lfilter", "sosfilt", "filtfilt", "sosfiltfilt"],
)
globals().update(_functions)
__all__ = [*_functions]
__getattr__ = missing_from("signal")
