"""Runs Llama models on any mix of devices, through the public API of Crosswire."""
