"""These tests need a GPU. With REHEARSE=1, most of them run on a CPU, to be tried beforehand."""

import os
from importlib.util import find_spec

import pytest
import torch


@pytest.fixture(scope="session")
def trainer():
    """Skips a test that trains, unless there is a GPU and DeepSpeed."""
    if not (torch.cuda.is_available() or os.environ.get("REHEARSE")):
        pytest.skip("needs a GPU")
    if not find_spec("deepspeed"):
        pytest.skip("needs DeepSpeed")
