"""`make test-gpu`. Without a GPU these fail, since a skip could be taken for a pass."""

import pytest
import torch


@pytest.fixture(scope="package", autouse=True)
def a_gpu():
    assert torch.cuda.is_available(), f"these tests need a GPU, and torch {torch.__version__} finds none"
