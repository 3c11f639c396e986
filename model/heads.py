"""The small parts around the encoder that the objectives need."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unicoder.model.batch import Contrast, Packing, Recovery
from unicoder.model.config import ModelConfig
from unicoder.model.encoder import Norm
from unicoder.model.parallel import new_parameter

SHARPNESS = 20  # cosines are multiplied by it


class Linear(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = new_parameter(outputs, inputs)
        self.bias = new_parameter(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)


class OutputTransform(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.dense = Linear(config.hidden, config.hidden)
        self.norm = Norm(config)

    def forward(self, x: Tensor) -> Tensor:
        transformed: Tensor = self.norm(F.gelu(self.dense(x)))
        return transformed


class Classifier(nn.Module):
    """A fine-tuned model's head. It has the shape that `transformers` gives its architecture."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.dropout = config.dropout
        self.dense = None if config.architecture == "xlm" else Linear(config.hidden, config.hidden)
        self.scores = Linear(config.hidden, len(config.labels))

    def forward(self, x: Tensor) -> Tensor:
        if self.dense is not None:
            x = self.dense(F.dropout(x, self.dropout, self.training)).tanh()
        logits: Tensor = self.scores(F.dropout(x, self.dropout, self.training))
        return logits.float()


class WordRecovery(nn.Module):
    """Rewrites each word of X as a mixture of the words of its translation Y.

        A_ij = W · [x_i ; y_j ; x_i ⊙ y_j]        z_i = Σ_j softmax_j(A_ij) y_j

    With W = [w1; w2; w3], w1 · x_i cancels in the softmax, which leaves (x_i ⊙ w3 + w2) · y_j.
    A reads x and y standardised: at their raw scale of 0.02 every score is near zero, each z_i is
    the same average of Y, and almost nothing is learnt.
    """

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.scorer = new_parameter(3 * hidden)

    def forward(self, embedded: Tensor, recovery: Recovery) -> Tensor:
        """z for every real query, [queries, h], from the batch's embeddings."""
        x = F.embedding(recovery.queries, embedded)  # [R, n, h]
        y = F.embedding(recovery.keys, embedded)  # [R, m, h]
        _, w2, w3 = self.scorer.chunk(3)
        scores = (F.layer_norm(x, w3.shape) * w3 + w2) @ F.layer_norm(y, w3.shape).mT  # [R, n, m]
        scores = scores.masked_fill(~recovery.key_mask[:, None], -torch.inf)
        return (scores.softmax(-1) @ y).flatten(0, 1).index_select(0, recovery.real_queries)


def sentence_means(states: Tensor, packing: Packing, count: int) -> Tensor:
    """The mean state of each of the first `count` sequences, [count, h], in fp32."""
    rows = states[: sum(packing.lengths[:count])].float()
    if not count:
        return rows
    return torch.segment_reduce(rows, "mean", offsets=packing.bounds[: count + 1], unsafe=True)


def contrast_logits(states: Tensor, packing: Packing, contrast: Contrast, margin: float) -> Tensor:
    """[C, P, 2, P]: each sentence's scores for the other side's. Pair p's answer is p.

    As in LaBSE, the translation must win by a `margin` of cosine.
    """
    means = sentence_means(states, packing, contrast.groups.numel())
    x, y = F.normalize(means, dim=1).view(*contrast.groups.shape, means.shape[1]).unbind(2)
    own = torch.eye(x.shape[1], dtype=torch.bool, device=x.device)
    scores = (SHARPNESS * (x @ y.mT - margin * own)).masked_fill(
        ~(own | contrast.rivals), -torch.inf
    )
    return torch.stack([scores, scores.mT], dim=2)
