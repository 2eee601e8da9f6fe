"""Jitted calls that run their Python: ops are deferred until a value is needed."""
