"""Unicoder: a multilingual encoder, and the trainer that makes it."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING

from unicoder.errors import UserError

if TYPE_CHECKING:
    from unicoder.trainer.inference.embedder import Embedder

__all__ = ["UserError", "__version__", "load"]
__version__ = "0.1.0"


def load(model: str | PathLike[str], device: str | None = None) -> Embedder:
    """Open a run, a model folder, XLM or XLM-R: `load("runs/pretrain").embed(["Hi"], lang="en")`.

    The result's `model` is a plain `torch.nn.Module`. `device` defaults to a GPU if there is one.
    """
    # Imported here so that `unicoder --help` does not wait for torch.
    from unicoder.trainer.inference.embedder import Embedder

    return Embedder.open(model, device)
