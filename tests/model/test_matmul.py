"""Our bf16 matrix product, on small integers, whose sums fp32 holds exactly."""

import pytest
import torch

from unicoder.model.ops import cpu

pytestmark = pytest.mark.skipif(
    not torch.cpu._is_avx512_bf16_supported(), reason="it is built only for AVX512-BF16"
)


def framed(height, width):
    """Returns a frame of NaNs, and the matrix within it."""
    frame = torch.full([height + 2, width + 3], torch.nan, dtype=torch.bfloat16)
    frame[1:-1, 1:-2] = torch.randint(-3, 4, [height, width])
    return frame, frame[1:-1, 1:-2]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_it_is_exact_and_keeps_within_its_operands(is_transposed, threads, request, monkeypatch):
    request.addfinalizer(lambda: torch.set_num_threads(1))
    torch.set_num_threads(threads)
    monkeypatch.delattr(cpu, "reference")  # so that torch cannot stand in
    torch.manual_seed(0)
    for case, (rows, depth, columns) in enumerate(torch.randint(1, 140, [40, 3]).tolist()):
        depth += case % 3 * 2000
        a, (frame, out) = framed(rows, depth)[1], framed(rows, columns)
        b = framed(columns, depth)[1].T if is_transposed else framed(depth, columns)[1]
        bias = framed(1, columns)[1][0] if case % 2 else None
        cpu.matmul(a, b, bias, out)
        assert torch.equal(out, (a.float() @ b.float() + (bias if case % 2 else 0)).bfloat16())
        assert (~frame.isnan()).sum() == rows * columns


def test_operands_that_it_cannot_read_go_to_torch():
    a, b, bias = (framed(9, 9)[1] for _ in range(3))
    assert torch.equal(cpu.matmul(a.float(), b.float()), a.float() @ b.float())
    assert torch.equal(cpu.matmul(a.T, b), a.T @ b)
    assert torch.equal(cpu.matmul(*[a.T] * 2), a.T @ a.T)
    assert torch.equal(cpu.matmul(a, b[:, ::2]), a @ b[:, ::2])
    assert torch.equal(cpu.matmul(a, b, bias[:, 0]), a @ b + bias[:, 0])
    assert torch.equal(cpu.matmul(a, b, out=a.new_empty(9, 9).T), a @ b)
    assert torch.equal(cpu.matmul(a[:, :0], b[:0], bias[0]), bias[0].expand(9, 9))
    for wrong in (b[:8], b.float()):
        with pytest.raises(RuntimeError):
            cpu.matmul(a, wrong)
