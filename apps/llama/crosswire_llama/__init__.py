"""Runs language models on any mix of Crosswire's devices.

model = crosswire_llama.load("HuggingFaceTB/SmolLM2-135M-Instruct")
print(model.chat("Why is the sky blue?", max_tokens=50))
"""

from crosswire_llama.checkpoint import ModelError
from crosswire_llama.model import Model, load

__all__ = ["Model", "ModelError", "load"]
