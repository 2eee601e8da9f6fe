"""What needs the whole program: ``jit`` and its passes, ``profile`` and ``shard``."""
