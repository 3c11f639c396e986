"""Labels texts with a fine-tuned model."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray

from unicoder.errors import UserError
from unicoder.trainer.data.example import Example, segment
from unicoder.trainer.inference.batching import Inference, in_windows, language_row
from unicoder.trainer.tokenizer import Tokenizer

Texts = Sequence[str]  # a text, alone or in a list; or a pair


def windows(
    tokenizer: Tokenizer, texts: Texts, lang: str | None, row: int, length: int, cut: bool = False
) -> list[Example]:
    """Tokenises a text, or a pair, into sequences of at most `length` tokens.

    The layout is the tokenizer's own, such as `<s> A </s></s> B </s>`, with continuous positions.
    The shorter text of a pair stands whole in each window, if it takes no more than half of one.
    `row` is the language's embedding row. With `cut`, only the start is kept, as in `transformers`.
    """
    texts = [texts] if isinstance(texts, str) else texts
    start, end = tokenizer.specials.start, tokenizer.specials.end
    encoded = tokenizer.encode([texts[0], *filter(None, texts[1:])], lang)
    between, typed = tokenizer.pair_layout if encoded[1:] else (0, False)
    room, (first, second, *_) = length - 2 - between, [*encoded, []]
    shorter = min(len(first), len(second), room // 2)
    rooms = (shorter, room - shorter) if len(first) <= len(second) else (room - shorter, shorter)
    sides = [
        (ids[:own] if cut else ids, max(own, 1))
        for ids, own in zip((first, second), rooms, strict=True)
    ]
    count = max(len(in_windows(*side)) for side in sides)
    xs, ys = (
        in_windows(ids, own, count) if len(ids) > own else in_windows(ids, own) * count
        for ids, own in sides
    )
    openings = (segment(row, start, x, *[end] * between).tokens for x in xs)
    return [
        Example((segment(row, opening, y, end),), second=typed * len(opening))
        for opening, y in zip(openings, ys, strict=True)
    ]


class Classifier(Inference):
    """Gives a fine-tuned model's label for each text, or pair of texts."""

    @property
    def labels(self) -> tuple[str, ...]:
        if not self.model.config.labels:
            raise UserError("this model has no labels; train it with `unicoder finetune`")
        return self.model.config.labels

    def probabilities(self, texts: Sequence[Texts], lang: str | None) -> NDArray[np.float32]:
        """Returns each label's probability, [texts, labels]."""
        return self.classify(texts, lang)[0]

    @torch.no_grad()
    def classify(
        self, texts: Sequence[Texts], lang: str | None
    ) -> tuple[NDArray[np.float32], list[int]]:
        """Returns the outputs, from the mean logits of each text's windows, and their number."""
        if isinstance(texts, str):
            raise TypeError("give a list of texts, not one string")
        config, logits = self.model.config, torch.zeros(len(texts), len(self.labels))
        row, head = language_row(config, lang), self.model.get_submodule("classifier")
        length = config.reads or config.positions
        cut = [windows(self.tokenizer, each, lang, row, length) for each in texts]
        counts = torch.tensor(list(map(len, cut)), dtype=torch.long)
        owners, firsts_only = torch.repeat_interleave(counts), not config.mean_pooling
        for rows, packing, (states,) in self.states([*chain(*cut)], [config.layers], firsts_only):
            logits.index_add_(0, owners[rows], head(states, packing, len(rows)).cpu())
        logits /= counts[:, None]
        if config.task == "multilabel" or config.sigmoid:
            outputs = logits.sigmoid()
        else:
            outputs = (
                config.scale[0] + config.scale[1] * logits if config.task else logits.softmax(1)
            )
        return outputs.numpy(), counts.tolist()

    def predict(self, texts: Sequence[Texts], lang: str | None = None) -> list[tuple[str, float]]:
        """Returns the likeliest label of each text or pair, and its probability."""
        return [
            (self.labels[row.argmax()], float(row.max())) for row in self.probabilities(texts, lang)
        ]
