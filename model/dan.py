"""The Deep Averaging Network (Iyyer et al., 2015) that picks hard negatives."""

import torch.nn.functional as F
from torch import Tensor, nn


class DAN(nn.Module):
    """A sentence's mean token embedding, then feed-forward layers. Paraphrases come out close."""

    def __init__(self, vocab_size: int, width: int = 64) -> None:
        super().__init__()
        self.average = nn.EmbeddingBag(vocab_size, width, mode="mean", sparse=True)
        nn.init.normal_(self.average.weight, std=0.1)
        self.layers = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, width))

    def forward(self, tokens: Tensor, starts: Tensor) -> Tensor:
        """Unit vectors [sentences, width] for sentences laid end to end."""
        mean = F.normalize(self.average(tokens, starts), dim=1)
        return F.normalize(mean + self.layers(mean), dim=1)
