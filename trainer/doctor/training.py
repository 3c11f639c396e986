"""Trains the default recipe for a few steps: on one rank, on all, and again from a checkpoint."""

import io
import os
import shutil
from collections.abc import Iterator
from contextlib import redirect_stderr
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from unicoder.trainer.base.launch import is_leader, launched_ranks
from unicoder.trainer.base.outputs import Outputs
from unicoder.trainer.corpus.options import Options, Sizes
from unicoder.trainer.corpus.prepare import prepare
from unicoder.trainer.doctor.machines import Finding
from unicoder.trainer.model_files.model_folder import read_tensors
from unicoder.trainer.pretrain.job import pretrain
from unicoder.trainer.runtime import checkpoint
from unicoder.trainer.runtime.metrics import read_lines
from unicoder.trainer.runtime.run_folder import METRICS, MODEL, STARTS
from unicoder.trainer.runtime.stopping import Signals
from unicoder.trainer.sample import demo_files
from unicoder.trainer.settings.deepspeed_file import DeepSpeedFile
from unicoder.trainer.settings.pretrain import PretrainSettings

STEPS, SAVED_STEP = 6, 3
# Heads as wide as those of the real models. At a higher rate, rounding alone would part the runs.
SETTINGS: dict[str, Any] = {
    "model": "tiny", "layers": 2, "heads": 2, "steps": STEPS, "lr": 1e-3, "warmup": 1,
    "log_every": 1, "eval_every": 0, "save_every": SAVED_STEP, "hang_timeout": 120,
}  # fmt: skip
# The largest relative difference in a loss or in the gradient's norm that rounding explains.
TOLERANCES = {"fp32": 1e-3, "fp16": 3e-2, "bf16": 3e-2}
MOST_DRIFT = 0.15  # after resuming, as some of a GPU's kernels sum in no fixed order
ALONE = {"RANK": "0", "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"}
Curve = list[float]


def prepare_sample(folder: Path) -> Path:
    """Prepares the demo's text, in two of its languages, and returns the data's folder."""
    outputs = Outputs(folder)
    for name, text in demo_files():
        outputs.write_text(name, text)
    with redirect_stderr(io.StringIO()):
        sizes = Sizes(vocabulary=400, held_out=10)
        prepare(Options(folder / "corpus", folder / "data", sizes, languages=["en", "fr"]))
    return folder / "data"


def check_training(
    settings: PretrainSettings, file: DeepSpeedFile, precision: str
) -> Iterator[tuple[str, Finding]]:
    """All ranks call it, outside any session. Only rank 0 has the findings."""
    out, file = settings.out, _scaled_down(file)
    together = _train(settings, file)
    if is_leader():
        saved, last = (_weights(checkpoint.folder_of(out, step)) for step in (SAVED_STEP, STEPS))
        shutil.rmtree(checkpoint.folder_of(out, STEPS))
        shutil.rmtree(out / MODEL)
    _train(settings, file)
    if not is_leader():
        return
    *_, (start, _) = read_lines(out / STARTS)
    if start["step"] != SAVED_STEP:
        yield "resuming", Finding(False, f"the checkpoint of step {SAVED_STEP} could not be read")
    else:
        yield "resuming", _resumed(saved, last, _weights(checkpoint.folder_of(out, STEPS)))
    # One rank has no partitions to get wrong, and plain kernels are the references themselves.
    plain = settings.model_copy(update={"out": out.with_name("alone"), "kernels": "plain"})
    with patch.dict(os.environ, ALONE):
        alone = _train(plain, file)
    yield "training", _compared(together, alone, TOLERANCES[precision])


def _scaled_down(file: DeepSpeedFile) -> DeepSpeedFile:
    """Gives the tiny model several buckets of gradients, and fp16 a scale that skips no step."""
    zero = file.owned.zero_optimization | {"reduce_bucket_size": 20_000}
    update = {"zero_optimization": zero, "fp16": file.owned.fp16 | {"initial_scale_power": 8}}
    return replace(file, owned=file.owned.model_copy(update=update))


def _train(settings: PretrainSettings, file: DeepSpeedFile) -> Curve:
    """Returns each step's loss and gradient norm, on rank 0."""
    with redirect_stderr(io.StringIO()):
        pretrain(settings, file, Signals())
    lines = read_lines(settings.out / METRICS) if is_leader() else ()
    return [line[key] or float("nan") for line, _ in lines for key in ("loss", "grad_norm")]


def _weights(folder: Path) -> Tensor:
    return torch.cat([weight.flatten() for _, weight in sorted(read_tensors(folder, "model"))])


def _resumed(saved: Tensor, last: Tensor, resumed: Tensor) -> Finding:
    if torch.equal(resumed, last):
        return Finding(True, "a resumed run ends with the same weights, bit for bit")
    drift = float((resumed - last).norm() / (last - saved).norm())
    text = f"a resumed run's weights are off by {drift:.0%} of their change since the checkpoint"
    return Finding(drift <= MOST_DRIFT, text)


def _compared(found: Curve, expected: Curve, tolerance: float) -> Finding:
    runs = f"on {launched_ranks()} rank(s) and on one with plain kernels"
    errors = [abs(a / b - 1) for a, b in zip(found, expected, strict=True)]
    if wrong := [at for at, error in enumerate(errors) if not error <= tolerance]:
        what = f"the {'gradient norms' if wrong[0] % 2 else 'losses'} {runs}"
        both = f"{found[wrong[0]]:.4g} and {expected[wrong[0]]:.4g}"
        return Finding(False, f"{what} differ at step {wrong[0] // 2 + 1}, as {both}")
    return Finding(True, f"{STEPS} steps {runs} agree to {max(errors):.0e}")
