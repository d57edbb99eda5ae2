import os

import pytest
from fake_model import FakeModel
from harness import Box
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=100, deadline=None, database=None)
settings.register_profile("fuzz", max_examples=int(os.environ.get("FUZZ_EXAMPLES", "20000")), deadline=None)
settings.load_profile("fuzz" if "FUZZ_EXAMPLES" in os.environ else "quick")


@pytest.fixture
def routing():
    model = FakeModel(is_routing=True)
    yield model
    model.stop()


@pytest.fixture
def upstream():
    model = FakeModel(is_routing=False)
    yield model
    model.stop()


@pytest.fixture
def box(tmp_path, routing, upstream):
    box = Box(tmp_path / "home", routing, upstream)
    yield box
    box.stop()
    assert "Traceback" not in box.stderr and "internal error" not in box.stderr, box.stderr
