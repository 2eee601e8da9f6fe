"""``python -m crosswire_onnx``."""

import sys

from crosswire_onnx.cli import main

if __name__ == "__main__":
    sys.exit(main())
