"""Jitted calls that skip their Python: with ``static=True``, or where that is proven safe."""
