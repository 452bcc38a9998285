"""Modules as users write them, each with the shape of a row."""

import torch
from torch import nn
from torch.nn import functional as F


def head(*layers):
    return nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(3))


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Conv2d(4, 4, 1)
        )

    def forward(self, x):
        out = self.body(x)
        out += x
        return F.relu(out, inplace=True)


class Recurrent(nn.Module):
    def __init__(self, kind, **options):
        super().__init__()
        self.embedding = nn.Embedding(11, 5, padding_idx=0)
        self.cell, self.out = kind(5, 6, batch_first=True, **options), nn.LazyLinear(3)

    def forward(self, x):
        return self.out(self.cell(self.embedding(x))[0][:, -1])


class Tied(nn.Module):
    """Next-token prediction with a frozen table of positions, a causal mask, and one matrix at both ends."""

    def __init__(self):
        super().__init__()
        self.embedding, self.out = nn.Embedding(11, 8), nn.Linear(8, 11, bias=False)
        self.out.weight = self.embedding.weight
        self.positions = nn.Parameter(torch.randn(4, 8), requires_grad=False)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(4))
        layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.2, batch_first=True, activation="gelu")
        self.encoder = nn.TransformerEncoder(layer, 1)

    def forward(self, x):
        return self.out(self.encoder(self.embedding(x) + self.positions, mask=self.mask))


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.out = nn.MultiheadAttention(6, 2, dropout=0.1, batch_first=True), nn.Linear(6, 3)

    def forward(self, x):
        x = self.attention(x, x, x)[0]
        return self.out(F.scaled_dot_product_attention(x, x, x, is_causal=True).max(dim=1).values)


def activations():
    kinds = (nn.Tanh, nn.Sigmoid, nn.SiLU, nn.GELU, nn.ELU, nn.LeakyReLU, nn.ReLU6, nn.Hardswish, nn.Hardsigmoid)
    kinds += (nn.Softplus, nn.Mish, nn.PReLU, nn.SELU, lambda: nn.GELU("tanh"), lambda: nn.Softmax(-1))

    class Sum(nn.ModuleList):
        def forward(self, x):
            return sum(each(4 * x) for each in self)

    return head(nn.Linear(7, 9), Sum(kind() for kind in kinds))


class Joined(nn.Module):
    """The results of several functions of the input, side by side."""

    def __init__(self, *functions):
        super().__init__()
        self.functions = functions

    def forward(self, x):
        return torch.cat([function(x).flatten(1) for function in self.functions], 1)


def resizing():
    resized = Joined(
        nn.Upsample(scale_factor=2),
        nn.UpsamplingBilinear2d(size=(9, 20)),
        lambda x: F.interpolate(x, scale_factor=(1.5, 0.7), mode="bilinear"),
        lambda x: F.interpolate(x, 5, mode="bicubic", antialias=True),
        lambda x: F.interpolate(x[:, :, 0], scale_factor=2, mode="linear"),
        nn.PixelShuffle(2),
    )
    return head(nn.Conv2d(4, 4, 3), resized)


def padding():
    padded = Joined(
        nn.ReflectionPad2d((1, 2, 0, 3)),
        nn.ReplicationPad2d(2),
        nn.CircularPad2d(1),
        lambda x: F.pad(x[:, 0], (3, 1), mode="reflect"),
    )
    return head(nn.Conv2d(4, 2, 3, padding=1, padding_mode="reflect"), padded)


def choosing():
    def zeroed(x):
        x = x.clone()
        x[x < 0] = 0
        return x

    chosen = Joined(
        lambda x: x.min(1).values,
        lambda x: x[torch.arange(len(x)), :, x[:, 0].argmin(1)],
        lambda x: x[:, [0, -1], [2, 3]],
        lambda x: x.unfold(2, 5, 3),
        zeroed,
    )
    return head(nn.Conv1d(4, 3, 3), chosen)


def ranking():
    ranked = Joined(lambda x: x.topk(3).values, lambda x: x.topk(2, 1, largest=False).values, lambda x: x.sort()[0])
    return head(nn.Conv1d(4, 3, 3), ranked)


def spectra():
    def stft(x, size, **options):
        return torch.stft(x[:, 0], size, return_complex=True, **options)

    transformed = Joined(
        lambda x: stft(x, 12, hop_length=5, window=torch.hann_window(12)).abs(),
        lambda x: stft(x, 7, win_length=5, window=torch.ones(5), center=False, normalized=True, onesided=False).imag,
        lambda x: torch.view_as_real(torch.fft.rfft(x, 16, norm="forward")),
    )
    return head(nn.Conv1d(4, 2, 3), transformed)


IMAGE, SIGNAL, TOKENS = (4, 13, 14), (4, 21), (4,)
ZOO = {
    "conv2d": (
        lambda: head(
            nn.Conv2d(4, 6, (3, 2), padding=(2, 1), dilation=2),
            nn.Conv2d(6, 6, 3, groups=6, padding="same"),
            nn.ConvTranspose2d(6, 4, 3, stride=2, output_padding=1),
            nn.Conv2d(4, 8, 3, stride=2, groups=2),
            nn.Conv2d(8, 40, 4, stride=3),
        ),
        IMAGE,
    ),
    "conv1d": (
        lambda: head(
            nn.Conv1d(4, 6, 3, stride=2, dilation=2),
            nn.BatchNorm1d(6),
            nn.Conv1d(6, 12, 2, groups=6, padding=1),
            nn.MaxPool1d(2),
            nn.AvgPool1d(2, 1),
            nn.AdaptiveMaxPool1d(3),
        ),
        SIGNAL,
    ),
    "pooling": (
        lambda: head(
            nn.Conv2d(4, 3, 1),
            nn.MaxPool2d(3, 2, 1, ceil_mode=True),
            nn.AvgPool2d(3, 1, 1, count_include_pad=False),
            nn.MaxPool2d(5, 1, 2),
            nn.AdaptiveAvgPool2d((5, None)),
            nn.AdaptiveMaxPool2d(3),
        ),
        IMAGE,
    ),
    "resnet": (lambda: head(nn.Conv2d(4, 4, 3), Residual(), nn.AdaptiveAvgPool2d(1)), IMAGE),
    "norms": (
        lambda: head(nn.Conv2d(4, 6, 3), nn.GroupNorm(2, 6), nn.Dropout2d(0.3), nn.LayerNorm(12), nn.Dropout(0.4)),
        IMAGE,
    ),
    "activations": (activations, (7,)),
    "lstm": (lambda: Recurrent(nn.LSTM, num_layers=2, bidirectional=True, dropout=0.2), TOKENS),
    "gru": (lambda: Recurrent(nn.GRU), TOKENS),
    "attention": (Attention, (5, 6)),
    "transformer": (Tied, TOKENS),
    "resizing": (resizing, IMAGE),
    "padding": (padding, IMAGE),
    "choosing": (choosing, SIGNAL),
    "ranking": (ranking, SIGNAL),
    "spectra": (spectra, SIGNAL),
    "large": (lambda: head(nn.Linear(7, 700), nn.Tanh(), nn.Linear(700, 801), nn.Tanh()), (2, 7)),
}


def specimen(name, rows=20):
    """The module, with x and y for it."""
    torch.manual_seed(0)
    build, shape = ZOO[name]
    x = torch.randint(11, (rows, *shape)) if shape == TOKENS else torch.randn(rows, *shape)
    output = (module := build())(x)
    y = torch.arange(output[..., 0].numel()).reshape(output.shape[:-1]) % output.shape[-1]
    return module, x, y
