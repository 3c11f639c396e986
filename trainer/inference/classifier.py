"""Labels texts with a fine-tuned model."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from unicoder.errors import UserError
from unicoder.trainer.data.example import Example, segment
from unicoder.trainer.inference.batching import Inference, language_row
from unicoder.trainer.tokenizer import Tokenizer

Texts = Sequence[str]  # a text, alone or in a list; or a pair


def to_example(
    tokenizer: Tokenizer,
    texts: Texts,
    lang: str | None,
    row: int,
    length: int,
    label: int | None = None,
) -> Example:
    """Tokenises a text, or a pair, into one sequence of at most `length` tokens.

    The layout is the tokenizer's own, such as `<s> A </s></s> B </s>`, with continuous positions.
    The longer text is cut first, as `transformers` cuts it. `row` is the language's embedding row.
    """
    texts = [texts] if isinstance(texts, str) else texts
    start, end = tokenizer.specials.start, tokenizer.specials.end
    encoded = tokenizer.encode([texts[0], *filter(None, texts[1:])], lang)
    first, *rest = (np.array(ids, np.int32) for ids in encoded)
    if not rest:
        return Example((segment(row, start, first[: length - 2], end),), label=label)
    between, typed = tokenizer.pair_layout
    room, (second,) = length - 2 - between, rest
    shorter = min(len(first), len(second), room // 2)
    kept = shorter if len(first) <= len(second) else room - shorter
    opening = segment(row, start, first[:kept], *[end] * between).tokens
    text = segment(row, opening, second[: room - kept], end)
    return Example((text,), label=label, second=typed * len(opening))


class Classifier(Inference):
    """Gives a fine-tuned model's label for each text, or pair of texts."""

    @property
    def labels(self) -> tuple[str, ...]:
        if not self.model.config.labels:
            raise UserError("this model has no labels; train it with `unicoder finetune`")
        return self.model.config.labels

    @torch.no_grad()
    def probabilities(self, texts: Sequence[Texts], lang: str | None) -> NDArray[np.float32]:
        """Returns each label's probability, [texts, labels]. Texts are cut to fit the model."""
        if isinstance(texts, str):
            raise TypeError("give a list of texts, not one string")
        config, found = self.model.config, np.empty((len(texts), len(self.labels)), np.float32)
        row, head = language_row(config, lang), self.model.get_submodule("classifier")
        mean, deviation = config.scale
        examples = [to_example(self.tokenizer, each, lang, row, config.positions) for each in texts]
        for rows, packing, (states,) in self.states(
            examples, [config.layers], not config.mean_pooling
        ):
            logits = head(states, packing, len(rows)).cpu()
            outputs = {"multilabel": logits.sigmoid(), "scores": mean + deviation * logits}
            found[rows] = outputs.get(config.task, logits.softmax(1)).numpy()
        return found

    def predict(self, texts: Sequence[Texts], lang: str | None = None) -> list[tuple[str, float]]:
        """Returns the likeliest label of each text or pair, and its probability."""
        return [
            (self.labels[row.argmax()], float(row.max())) for row in self.probabilities(texts, lang)
        ]
