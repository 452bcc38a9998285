"""Two character models over one fixed vocabulary."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

VOCABULARY = (*map(chr, range(32, 127)), "\N{REPLACEMENT CHARACTER}")  # printable ASCII, then all else
CONTEXT = 80
_NUMBERS = {character: number for number, character in enumerate(VOCABULARY)} | dict.fromkeys("\t\n\r", 0)


def encode(text: str) -> NDArray[np.int64]:
    """Each character's place in `VOCABULARY`. Tabs and line breaks count as spaces."""
    return np.array([_NUMBERS.get(character, len(VOCABULARY) - 1) for character in text], np.int64)


class ShakespeareLstm(nn.Module):
    """LEAF's model: characters (n, 80) -> scores (n, vocabulary) of the next one."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(len(VOCABULARY), 8)
        self.lstm = nn.LSTM(8, 256, num_layers=2, batch_first=True)
        self.head = nn.Linear(256, len(VOCABULARY))

    def forward(self, x: Tensor) -> Tensor:
        states, _ = self.lstm(self.embedding(x))
        return self.head(states[:, -1])


class Transformer(nn.Module):
    """Characters (n, 80) -> scores (n, 80, vocabulary) of the one after each."""

    def __init__(self, width: int = 128, depth: int = 2, heads: int = 4, dropout: float = 0.1) -> None:
        super().__init__()
        self.embedding = nn.Embedding(len(VOCABULARY), width)
        self.positions = nn.Embedding(CONTEXT, width)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, heads, 2 * width, dropout, batch_first=True, norm_first=True)
            for _ in range(depth)
        )
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, len(VOCABULARY))

    def forward(self, x: Tensor) -> Tensor:
        length = x.shape[1]
        causal = nn.Transformer.generate_square_subsequent_mask(length)
        states = self.embedding(x) + self.positions(torch.arange(length))
        for layer in self.layers:
            states = layer(states, causal, is_causal=True)
        return self.head(self.norm(states))
