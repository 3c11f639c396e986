"""The shortcuts through ZeRO. `test_parity.py` shows that whole runs are the same with them."""

import pytest
import torch

from unicoder.trainer.runtime.cpu_zero import PIECE, norms_of_pieces


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("size", [0, 5, PIECE, 3000 * PIECE + 7])
def test_the_norm_by_pieces_is_that_in_float64(dtype, size):
    gradient = (1000 * torch.rand(size, generator=torch.Generator().manual_seed(0))).to(dtype)
    exact = gradient.double().norm().item()
    assert norms_of_pieces(gradient).double().norm().item() == pytest.approx(exact, rel=1e-6)


@pytest.mark.parametrize("place", [3, -1])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_value_that_is_not_finite_shows_in_the_norm(place, value):
    gradient = torch.ones(2 * PIECE + 1, dtype=torch.bfloat16)
    gradient[place] = value
    assert not norms_of_pieces(gradient).norm().isfinite()
