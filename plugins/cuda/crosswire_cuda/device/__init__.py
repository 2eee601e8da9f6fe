"""The backend: devices and their memory, and how kernels are compiled, launched and replayed."""
