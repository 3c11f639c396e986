"""Word recovery's attention, which rewrites the encoder's input."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unicoder.model.batch import Recovery
from unicoder.model.parallel import new_parameter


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
        """Returns z for every real query, [queries, h], from the batch's embeddings."""
        x = F.embedding(recovery.queries, embedded)  # [R, n, h]
        y = F.embedding(recovery.keys, embedded)  # [R, m, h]
        _, w2, w3 = self.scorer.chunk(3)
        scores = (F.layer_norm(x, w3.shape) * w3 + w2) @ F.layer_norm(y, w3.shape).mT  # [R, n, m]
        scores = scores.masked_fill(~recovery.key_mask[:, None], -torch.inf)
        return (scores.softmax(-1) @ y).flatten(0, 1).index_select(0, recovery.real_queries)
