"""``python -m crosswire_llama``."""

import sys

from crosswire_llama.cli import main

if __name__ == "__main__":
    sys.exit(main())
