"""The Deep Averaging Network (Iyyer et al., 2015) that picks hard negatives."""

import torch.nn.functional as F
from torch import Tensor, nn


class DAN(nn.Module):
    """Encodes a sentence so that its paraphrases lie close to it.

    It takes the mean of the token embeddings, and applies feed-forward layers.
    """

    def __init__(self, vocab_size: int, width: int = 64) -> None:
        super().__init__()
        self.average = nn.EmbeddingBag(vocab_size, width, mode="mean", sparse=True)
        nn.init.normal_(self.average.weight, std=0.1)
        self.layers = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, width))

    def forward(self, tokens: Tensor, starts: Tensor) -> Tensor:
        """Returns unit vectors [sentences, width] for sentences laid end to end."""
        mean = F.normalize(self.average(tokens, starts), dim=1)
        return F.normalize(mean + self.layers(mean), dim=1)
