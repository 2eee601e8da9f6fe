"""The layers that all architectures share."""
