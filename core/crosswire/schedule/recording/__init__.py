"""Writes calls down without running them, and turns what was written into a graph."""
