#!/usr/bin/env python3
"""frouterd: see README.md, or run it with --help."""

import sys

from frouter.cli import main

if __name__ == "__main__":
    sys.exit(main())
