"""The arithmetic and the planning that the kernels of more than one backend share."""
