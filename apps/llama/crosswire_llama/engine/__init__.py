"""Generates for many requests at once: continuous batching over a paged cache.

`loop` is the thread, and `streams` waits for it. `scheduler` and `pages` decide what runs and where
its keys lie. `replies` keeps each request's progress. `passes` and `sampling` are device work.
"""

from crosswire_llama.engine.loop import Engine, Statistics
from crosswire_llama.engine.streams import TokenStream

__all__ = ["Engine", "Statistics", "TokenStream"]
