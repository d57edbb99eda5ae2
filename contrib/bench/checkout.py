"""Importing this makes `frouter` the one in this checkout, installed or not."""

import sys
from pathlib import Path

BENCH = Path(__file__).resolve().parent
ROOT = BENCH.parent.parent

sys.path.insert(1, str(ROOT))
