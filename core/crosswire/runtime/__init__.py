"""Plugins, devices, arrays, and the path from a call to its kernel."""
