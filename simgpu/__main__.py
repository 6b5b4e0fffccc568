"""`python -m simgpu` is the `simgpu` command."""

import sys

from simgpu.cli import main

if __name__ == "__main__":
    sys.exit(main())
