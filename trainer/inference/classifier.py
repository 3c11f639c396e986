"""Labels from a fine-tuned model."""

from collections.abc import Sequence
from os import PathLike, fspath

import numpy as np
import torch
from numpy.typing import NDArray

from unicoder.errors import UserError
from unicoder.model.unicoder import Unicoder
from unicoder.trainer.data.example import Example, segment
from unicoder.trainer.data.packing import pack, to_device
from unicoder.trainer.inference.embedder import by_length, language_row
from unicoder.trainer.model_files.saved_model import SavedModel
from unicoder.trainer.tokenizer import Tokenizer

Texts = Sequence[str]  # one, or a pair


def to_example(
    tokenizer: Tokenizer,
    texts: Texts,
    lang: str | None,
    row: int,
    length: int,
    label: int | None = None,
) -> Example:
    """`<s> A </s></s> B </s>`, or XLM's `</s> A </s> B </s>`, with continuous positions.

    The longer text is cut first, as `transformers` cuts it.
    """
    start, end = tokenizer.specials.start, tokenizer.specials.end
    encoded = tokenizer.encode([texts[0], *filter(None, texts[1:])], lang)
    first, *rest = (np.array(ids, np.int32) for ids in encoded)
    if not rest:
        return Example((segment(row, start, first[: length - 2], end),), label=label)
    between = [end] * (1 if start == end else 2)
    room, (second,) = length - 2 - len(between), rest
    shorter = min(len(first), len(second), room // 2)
    kept = shorter if len(first) <= len(second) else room - shorter
    return Example(
        (segment(row, start, first[:kept], *between, second[: room - kept], end),), label=label
    )


class Classifier:
    def __init__(self, model: Unicoder, tokenizer: Tokenizer) -> None:
        self.model, self.tokenizer, self.labels = model, tokenizer, model.config.labels

    @classmethod
    def open(cls, model: str | PathLike[str], device: str | None = None) -> "Classifier":
        stored = SavedModel(fspath(model))
        if not stored.config.labels:
            raise UserError(f"{model} has no labels; train it with `unicoder finetune`")
        return cls(stored.model(device), stored.tokenizer)

    @torch.no_grad()
    def probabilities(self, texts: Sequence[Texts], lang: str | None) -> NDArray[np.float32]:
        """[texts, labels]. Each is cut to the model's positions."""
        config, head = self.model.config, self.model.classifier
        assert head is not None
        row = language_row(config, lang)
        examples = [to_example(self.tokenizer, each, lang, row, config.positions) for each in texts]
        found = np.empty((len(texts), len(self.labels)), np.float32)
        for rows in by_length([example.length for example in examples]):
            batch = to_device(pack([examples[row] for row in rows]), self.model.output_bias.device)
            firsts = self.model.encode(batch).index_select(0, batch.packing.bounds[:-1])
            found[rows] = head(firsts).softmax(1).cpu().numpy()
        return found

    def predict(self, texts: Sequence[Texts], lang: str | None = None) -> list[tuple[str, float]]:
        """The likeliest label of each, and its probability."""
        return [
            (self.labels[row.argmax()], float(row.max())) for row in self.probabilities(texts, lang)
        ]
