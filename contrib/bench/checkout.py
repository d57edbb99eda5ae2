"""Importing this finds `frouter`, and the tests' `harness` and `fake_model`, in this checkout."""

import sys
from pathlib import Path

BENCH = Path(__file__).resolve().parent

sys.path[1:1] = str(BENCH.parents[1]), str(BENCH.parents[1] / "tests")
