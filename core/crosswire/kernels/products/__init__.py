"""Sparse and dense products for any device that compiles C in work-groups: kernels and plans."""
