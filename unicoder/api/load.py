"""`unicoder.load`."""

from unicoder.api.command import StrPath, command
from unicoder.trainer.inference.classifier import Classifier
from unicoder.trainer.inference.embedder import Embedder


class Model(Embedder, Classifier):
    """A trained model, which can `embed`; and `predict`, if it was fine-tuned.

    Its `model` is a plain `torch.nn.Module`.
    """


@command
def load(model: StrPath, device: str | None = None) -> Model:
    """Opens a run, a model folder, XLM or XLM-R. `device` defaults to a GPU if there is one."""
    return Model.open(model, device)
