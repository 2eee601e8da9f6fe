"""Kernel source, and the planning of its launches, that more than one backend shares."""
