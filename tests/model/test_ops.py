"""Each back end against the literal formulas in float64. Without a GPU, Triton interprets."""

import platform
from dataclasses import replace
from itertools import accumulate

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from tests.models import mixed_examples, small_model
from unicoder.model.attention import rotary_cos_sin
from unicoder.model.batch import Packing
from unicoder.model.ops import PLAIN, cpu, onednn
from unicoder.model.ops import output_loss as losses
from unicoder.model.ops.backends import select_kernels
from unicoder.model.parallel import TensorParallel
from unicoder.trainer.data.packing import pack, to_device

GPU = torch.cuda.is_available()
TRITON_DEVICE = "cuda" if GPU else "cpu"
ERROR = {torch.float32: 1e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}
BACK_ENDS = [
    ("plain", "cpu", torch.float32),
    ("cpp", "cpu", torch.float32),
    ("cpp", "cpu", torch.bfloat16),
    ("triton", TRITON_DEVICE, torch.float16),
    pytest.param(("triton", TRITON_DEVICE, torch.float32), marks=pytest.mark.full),
    pytest.param(("triton", TRITON_DEVICE, torch.bfloat16), marks=pytest.mark.full),
]


class BackEnd:
    def __init__(self, name, device, dtype):
        self.device, self.dtype = torch.device(device), dtype
        self.kernels = select_kernels(name, self.device, dtype)

    def random(self, *shape):
        return torch.randn(shape).to(self.device, self.dtype)

    def packing(self, *lengths):
        bounds = torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=self.device)
        return Packing(lengths, bounds)

    def check(self, fused, literal, *inputs):
        """Compares values and gradients, by the relative norm of the error."""
        results = []
        for function, dtype in ((fused, self.dtype), (literal, torch.float64)):
            leaves = [x.detach().to(dtype).requires_grad_() for x in inputs]
            torch.manual_seed(1)
            outputs = function(*leaves)
            outputs = outputs if isinstance(outputs, tuple) else (outputs,)
            torch.manual_seed(2)
            total = sum((y * self.random(*y.shape)).sum() for y in outputs)
            results.append([*outputs, *torch.autograd.grad(total, leaves)])
        for ours, exact in zip(*results, strict=True):
            assert ours.shape == exact.shape
            assert (ours - exact).norm() <= ERROR[self.dtype] * (exact.norm() + 0.01)


@pytest.fixture(params=BACK_ENDS, ids=lambda p: f"{p[0]}-{str(p[2])[6:]}")
def back_end(request):
    torch.manual_seed(0)
    return BackEnd(*request.param)


# On a GPU, more rows than the programs that sum the gradients; on a CPU 67 is that already.
SHAPES = [(0, 16), (1, 33), (67, 100), (3, 2500), *[(3000, 1024)] * GPU]


EPS = 0.1  # large enough that a misplaced one shows in half precision


def literal_add_norm(x, bias, residual, gain, shift, pre_norm=False, mask=1):
    total = residual + (x + bias) * mask
    centred = total - total.mean(1, keepdim=True)
    normed = centred / ((centred**2).mean(1, keepdim=True) + EPS).sqrt() * gain + shift
    return (total, normed) if pre_norm else (normed, normed)


@pytest.mark.parametrize("pre_norm", [False, True])
@pytest.mark.parametrize(("rows", "width"), SHAPES)
def test_add_norm(back_end, rows, width, pre_norm):
    x, residual = back_end.random(2, rows, width)
    bias, gain, shift = back_end.random(3, width)
    back_end.check(
        lambda *inputs: back_end.kernels.add_norm(*inputs, EPS, 0.0, pre_norm),
        lambda *inputs: literal_add_norm(*inputs, pre_norm),
        x, bias, residual, gain, shift,
    )  # fmt: skip


def residual_mask(back_end, rows, width, seed):
    ones = torch.ones_like(back_end.random(rows, width))
    torch.manual_seed(seed)
    return (
        back_end.kernels.add_norm(ones, 0 * ones[0], 0 * ones, ones[0], ones[0], 1e-5, 0.25, True)[
            0
        ]
        > 0
    )


def test_add_norm_uses_one_dropout_mask_forward_and_backward(back_end):
    mask = residual_mask(back_end, 9, 70, seed=1)
    x, residual = back_end.random(2, 9, 70)
    bias, gain, shift = back_end.random(3, 70)
    back_end.check(
        lambda *inputs: back_end.kernels.add_norm(*inputs, EPS, 0.25, False),
        lambda *inputs: literal_add_norm(*inputs, mask=mask.double() / 0.75),
        x, bias, residual, gain, shift,
    )  # fmt: skip


def test_dropout_is_independent_across_rows_columns_and_calls(back_end):
    first, second = (residual_mask(back_end, 40, 2048, seed).double() for seed in (1, 2))
    assert first.mean().item() == pytest.approx(0.75, abs=0.006)
    for a, b in ((first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])):
        assert (a * b).mean().item() == pytest.approx(0.75**2, abs=0.009)


def literal_bias_gelu(x, bias):
    return (x + bias) * (1 + torch.erf((x + bias) / 2**0.5)) / 2


@pytest.mark.parametrize(("rows", "width"), SHAPES)
def test_bias_gelu(back_end, rows, width):
    inputs = 3 * back_end.random(rows, width), back_end.random(width)
    back_end.check(back_end.kernels.bias_gelu, literal_bias_gelu, *inputs)


@pytest.mark.parametrize(("rows", "width"), SHAPES)
def test_geglu(back_end, rows, width):
    inputs = 3 * back_end.random(2, rows, width)
    back_end.check(back_end.kernels.geglu, lambda x, gate: literal_bias_gelu(x, 0) * gate, *inputs)


def test_add_norm_without_a_bias_or_a_shift(back_end):
    add_norm = back_end.kernels.add_norm
    back_end.check(
        lambda x, residual, gain: add_norm(x, None, residual, gain, None, EPS, 0.0, True),
        lambda x, residual, gain: literal_add_norm(x, 0, residual, gain, 0, True),
        *back_end.random(2, 9, 70), back_end.random(70),
    )  # fmt: skip


@pytest.mark.parametrize("shape", [(1, 5, 33), (67, 100, 16), (300, 64, 97)])
@pytest.mark.parametrize(
    ("linear", "dtype"), [(onednn.Linear, torch.float32), (cpu.Linear, torch.bfloat16)]
)
def test_a_processors_own_linear_layer(linear, dtype, shape):
    back_end, (rows, inputs, outputs) = BackEnd("plain", "cpu", dtype), shape
    shapes = (rows, inputs), (outputs, inputs), (outputs,)
    back_end.check(linear.apply, F.linear, *(back_end.random(*shape) for shape in shapes))


def literal_attention(qkv, lengths, mask=1):
    q, k, v = qkv.transpose(0, 1).unbind(2)
    sequence = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths)).to(qkv.device)
    scores = (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(sequence[:, None] != sequence, -torch.inf)
    return ((scores.softmax(-1) * mask) @ v).transpose(0, 1)


@pytest.mark.parametrize("size", [5, 32, 64, 80])
def test_attention_stays_within_each_sequence(back_end, size):
    lengths = 1, 17, 17, 256, 3, 70, 129
    packing = back_end.packing(*lengths)
    back_end.check(
        lambda qkv: back_end.kernels.attention(qkv, packing, 0.0),
        lambda qkv: literal_attention(qkv, lengths),
        back_end.random(sum(lengths), 2, 3, size),
    )


@pytest.mark.parametrize("window", [0, 3, 64])
def test_long_and_local_attention(back_end, window):
    lengths = 1, 7, 130, *[1100] * (back_end.kernels.name != "triton" or bool(window) or GPU)
    packing = replace(back_end.packing(*lengths), window=window)

    def literal(qkv):
        mixed = []
        for own in qkv.split(lengths):
            (q, k, v), places = (
                own.transpose(0, 1).unbind(2),
                torch.arange(len(own), device=own.device),
            )
            far = (places[:, None] - places).abs() > (window or len(own))
            mixed.append(
                ((q @ k.mT / 4).masked_fill(far, -torch.inf).softmax(2) @ v).transpose(0, 1)
            )
        return torch.cat(mixed)

    qkv = back_end.random(sum(lengths), 2, 3, 16)
    back_end.check(lambda qkv: back_end.kernels.attention(qkv, packing, 0.0), literal, qkv)


@pytest.mark.parametrize(("heads", "size"), [(1, 2), (3, 10), (12, 64)])
def test_rotary_positions_multiply_by_a_complex_number(back_end, heads, size):
    positions = torch.tensor([0, 1, 2, 0, 40], device=back_end.device)
    speeds = 100.0 ** (-torch.arange(size // 2, device=back_end.device).double() / (size // 2))

    def literal(qkv):
        turn = torch.exp(1j * positions[:, None, None, None] * speeds)
        turned = torch.complex(*qkv[:, :, :2].chunk(2, dim=3)) * turn
        return torch.cat([torch.cat([turned.real, turned.imag], dim=3), qkv[:, :, 2:]], dim=2)

    cos_sin = rotary_cos_sin(positions, size, 100)
    qkv = back_end.random(5, heads, 3, size)
    back_end.check(lambda qkv: back_end.kernels.rotate(qkv, cos_sin), literal, qkv)


@pytest.mark.full
@pytest.mark.skipif(platform.machine() != "x86_64", reason="narrows an x86 build")
def test_a_processor_without_avx_512(monkeypatch, request):
    monkeypatch.setenv("CXX", "c++ -mno-avx512f")
    cpu.library.cache_clear()
    request.addfinalizer(cpu.library.cache_clear)
    test_attention_stays_within_each_sequence(BackEnd("cpp", "cpu", torch.bfloat16), size=20)
    assert not cpu.has_matmul()
    test_a_processors_own_linear_layer(cpu.Linear, torch.bfloat16, (67, 100, 16))


def test_attention_uses_one_dropout_mask_forward_and_backward(back_end):
    lengths = 40, 24
    packing, probe = back_end.packing(*lengths), 0 * back_end.random(64, 2, 3, 64)
    probe[:, :, 2] = torch.eye(64)[:, None]  # with these values, the output is the weights
    torch.manual_seed(1)
    mask = back_end.kernels.attention(probe, packing, 0.25).transpose(0, 1) > 0
    assert mask[:, :40, :40].double().mean().item() == pytest.approx(0.75, abs=0.03)
    assert not torch.equal(mask[0], mask[1])
    back_end.check(
        lambda qkv: back_end.kernels.attention(qkv, packing, 0.25),
        lambda qkv: literal_attention(qkv, lengths, mask.double() / 0.75),
        back_end.random(64, 2, 3, 64),
    )


@pytest.mark.parametrize(("rows", "vocabulary"), [(0, 50), (1, 7), (37, 1001), (3, 9001)])
def test_output_loss_is_the_weighted_cross_entropy(back_end, rows, vocabulary, monkeypatch):
    monkeypatch.setattr(losses, "CPU_CHUNK_ROWS", 16)
    monkeypatch.setattr(losses, "GPU_CHUNK_ROWS", 16)
    labels = torch.randint(vocabulary, [rows], device=back_end.device)
    weights = torch.rand(rows, device=back_end.device)
    inputs = (
        back_end.random(rows, 16),
        back_end.random(vocabulary, 16) / 4,
        back_end.random(vocabulary),
    )

    def fused(*inputs):
        return losses.output_loss(*inputs, labels, weights, back_end.kernels, TensorParallel())

    def plain(*inputs):
        return (F.cross_entropy(F.linear(*inputs), labels, reduction="none") * weights).sum()

    back_end.check(lambda *inputs: fused(*inputs)[0], plain, *inputs)
    leaves = [x.clone().requires_grad_() for x in inputs]
    loss = 3 * fused(*leaves)[0]
    once = [each.clone() for each in torch.autograd.grad(loss, leaves, retain_graph=True)]
    assert_close(torch.autograd.grad(loss, leaves), once, atol=0, rtol=0)
    labels[::2] = F.linear(*inputs).argmax(1)[::2]
    assert torch.equal(fused(*inputs)[1][:, 1] == 1, F.linear(*inputs).argmax(1) == labels)


def test_a_nan_is_never_hidden(back_end):
    x = back_end.random(2, 48)
    x[0, 40] = torch.nan
    kernels, vector = back_end.kernels, back_end.random(48)
    for output in (
        kernels.bias_gelu(x, vector),
        kernels.geglu(x, vector.expand(2, 48)),
        kernels.add_norm(x, vector, x, vector, vector, 1e-5, 0.0, False)[1],
        kernels.logit_statistics(x)[0],
        kernels.matmul(x, back_end.random(48, 5)),
        kernels.attention(x.view(2, 1, 3, 16), back_end.packing(1, 1), 0.0),
    ):
        assert [bool(row.isnan().any()) for row in output] == [True, False]


def test_logit_rows_beyond_two_to_the_31(back_end):
    """Three rows a billion apart: memory between them is reserved, and never touched."""
    stride = 2**30 + 64
    logits = torch.empty_strided(
        (3, 100), (stride, 1), dtype=back_end.dtype, device=back_end.device
    )
    values, labels = back_end.random(3, 100), torch.tensor([1, 2, 99], device=back_end.device)
    logits.copy_(values)
    log_total = back_end.kernels.logit_statistics(logits)[0].contiguous()
    back_end.kernels.softmax_(logits, log_total, labels)
    expected = values.float().softmax(1) - F.one_hot(labels, 100)
    assert_close(logits.float(), expected, atol=ERROR[back_end.dtype], rtol=0)


@pytest.mark.parametrize("decoupled", [False, True])
def test_adam_decays_the_weights_or_adds_to_their_gradient(decoupled):
    weight, gradient = torch.tensor([1.0, -2.0, 3.0]), torch.tensor([-0.2, 0.4, 0.1])
    pull = gradient if decoupled else gradient + 0.5 * weight
    # At the first step, the corrected moments are the gradient and its square.
    expected = weight - 0.1 * (pull / (pull.abs() + 0.01) + 0.5 * weight * decoupled)
    weight.grad = gradient
    PLAIN.adam([weight], decoupled, lr=0.1, eps=0.01, weight_decay=0.5).step()
    assert_close(weight, expected)


def loss_curve(kernels, device, architecture, steps=50):
    model = small_model(architecture, kernels).to(device)
    optimizer = kernels.adam(model.parameters(), True, lr=3e-3)
    weights, curve = torch.full([3], 0.05, device=device), []
    for step in range(steps):
        examples = mixed_examples(step % 3)
        loss, _ = model(to_device(pack([examples[1], examples[2], examples[6]]), device), weights)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        curve.append(loss.item())
    return curve


@pytest.mark.parametrize(
    ("name", "architecture"),
    [
        ("cpp", "megatron"),
        ("cpp", "xlm"),
        ("cpp", "modernbert"),
        pytest.param("triton", "xlm", marks=pytest.mark.full),
    ],
)
def test_back_ends_follow_the_plain_loss_curve(name, architecture):
    device = torch.device("cuda" if GPU and name == "triton" else "cpu")
    plain = loss_curve(PLAIN, device, architecture)
    assert plain[-1] < plain[0] / 2
    kernels = select_kernels(name, device, torch.float32)
    steps = 5 if name == "triton" and not GPU else 50  # its interpreter takes seconds a step
    curve = loss_curve(kernels, device, architecture, steps)
    assert curve == pytest.approx(plain[:steps], abs=1e-4)
