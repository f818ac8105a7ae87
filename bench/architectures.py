"""Common models for speech, time series, DNA and text, in plain torch and at their usual sizes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm

from examples.text_cnn import TextCNN


class Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


class CausalLevel(nn.Module):
    def __init__(self, channels: int, filters: int, width: int, dilation: int) -> None:
        super().__init__()
        self.reach = (width - 1) * dilation
        self.convs = nn.ModuleList(
            weight_norm(nn.Conv1d(inputs, filters, width, padding=self.reach, dilation=dilation))
            for inputs in (channels, filters)
        )
        self.dropout = nn.Dropout(0.2)
        self.skip = nn.Conv1d(channels, filters, 1) if channels != filters else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        out = x
        for conv in self.convs:
            out = self.dropout(conv(out)[:, :, : -self.reach].relu())
        return (out + self.skip(x)).relu()


def tcn() -> tuple[nn.Module, Tensor]:
    levels = [CausalLevel(128 if i else 32, 128, 3, 2**i) for i in range(6)]
    return nn.Sequential(*levels, nn.Conv1d(128, 8, 1)), torch.randn(4, 32, 512)


class SeparatorBlock(nn.Module):
    def __init__(self, narrow: int, wide: int, dilation: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *(nn.Conv1d(narrow, wide, 1), nn.PReLU(), nn.GroupNorm(1, wide)),
            nn.Conv1d(wide, wide, 3, padding=dilation, dilation=dilation, groups=wide),
            *(nn.PReLU(), nn.GroupNorm(1, wide)),
        )
        self.residual, self.skip = nn.Conv1d(wide, narrow, 1), nn.Conv1d(wide, narrow, 1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.body(x)
        return x + self.residual(hidden), self.skip(hidden)


class Separator(nn.Module):
    """Two speakers from one recording, by masks on a learned filter bank."""

    def __init__(self, bands: int = 512, narrow: int = 128, wide: int = 512) -> None:
        super().__init__()
        self.encoder = nn.Conv1d(1, bands, 16, stride=8, bias=False)
        self.bottleneck = nn.Sequential(nn.GroupNorm(1, bands), nn.Conv1d(bands, narrow, 1))
        self.blocks = nn.ModuleList(SeparatorBlock(narrow, wide, 2 ** (i % 8)) for i in range(24))
        self.masks = nn.Sequential(nn.PReLU(), nn.Conv1d(narrow, 2 * bands, 1), nn.Sigmoid())
        self.decoder = nn.ConvTranspose1d(bands, 1, 16, stride=8, bias=False)

    def forward(self, sound: Tensor) -> Tensor:
        bands = self.encoder(sound).relu()
        x, skips = self.bottleneck(bands), torch.zeros(())
        for block in self.blocks:
            x, skip = block(x)
            skips = skips + skip
        masks = self.masks(skips).view(-1, 2, *bands.shape[1:])
        return self.decoder((masks * bands[:, None]).flatten(0, 1))


class OverTime(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(channels, channels, num_layers=2)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.lstm(x.permute(2, 0, 1))[0].permute(1, 2, 0)


def codec() -> tuple[nn.Module, Tensor]:
    def conv(channels: int, filters: int, width: int) -> nn.Module:
        return weight_norm(nn.Conv1d(channels, filters, width, padding=width // 2))

    def unit(size: int) -> nn.Module:
        return Residual(nn.ELU(), conv(size, size // 2, 3), nn.ELU(), conv(size // 2, size, 1))

    down: list[nn.Module] = []
    up: list[nn.Module] = []
    for size, stride in {32: 2, 64: 4, 128: 5, 256: 8}.items():
        settings = (2 * stride, stride, (stride + 1) // 2)
        down += [unit(size), nn.ELU(), weight_norm(nn.Conv1d(size, 2 * size, *settings))]
        wider = nn.ConvTranspose1d(2 * size, size, *settings, output_padding=stride % 2)
        up = [nn.ELU(), weight_norm(wider), unit(size), *up]
    middle = [OverTime(512), nn.ELU(), conv(512, 128, 7), conv(128, 512, 7), OverTime(512)]
    model = nn.Sequential(conv(1, 32, 7), *down, *middle, *up, nn.ELU(), conv(32, 1, 7))
    return model, torch.randn(1, 1, 24_000)


class VocoderStack(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            weight_norm(nn.Conv1d(channels, channels, width, padding=d * (width // 2), dilation=d))
            for d in (1, 1, 3, 1, 5, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        for first, second in zip(self.convs[::2], self.convs[1::2], strict=True):
            x = x + second(functional.leaky_relu(first(functional.leaky_relu(x, 0.1)), 0.1))
        return x


class Vocoder(nn.Module):
    """Sound from a mel spectrogram."""

    def __init__(self) -> None:
        super().__init__()
        strides = {128: 8, 64: 8, 32: 2, 16: 2}
        self.first = weight_norm(nn.Conv1d(80, 256, 7, padding=3))
        self.ups = nn.ModuleList(
            weight_norm(nn.ConvTranspose1d(2 * size, size, 2 * stride, stride, stride // 2))
            for size, stride in strides.items()
        )
        self.stacks: Any = nn.ModuleList(
            nn.ModuleList(VocoderStack(size, width) for width in (3, 7, 11)) for size in strides
        )
        self.last = weight_norm(nn.Conv1d(16, 1, 7, padding=3))

    def forward(self, mel: Tensor) -> Tensor:
        x = self.first(mel)
        for up, stacks in zip(self.ups, self.stacks, strict=True):
            x = up(functional.leaky_relu(x, 0.1))
            x = (stacks[0](x) + stacks[1](x) + stacks[2](x)) / 3
        return self.last(functional.leaky_relu(x)).tanh()


def _one_hot(batch: int, symbols: int, length: int) -> Tensor:
    return functional.one_hot(torch.randint(symbols, (batch, length))).float().mT.contiguous()


def dna_cnn() -> tuple[nn.Module, Tensor]:
    model = nn.Sequential(
        *(nn.Conv1d(4, 320, 8), nn.ReLU(), nn.MaxPool1d(4), nn.Dropout(0.2)),
        *(nn.Conv1d(320, 480, 8), nn.ReLU(), nn.MaxPool1d(4), nn.Dropout(0.2)),
        *(nn.Conv1d(480, 960, 8), nn.ReLU(), nn.Dropout(0.5), nn.Flatten()),
        *(nn.Linear(960 * 53, 925), nn.ReLU(), nn.Linear(925, 919)),
    )
    return model, _one_hot(8, 4, 1000)


class SpectrogramMasker(nn.Module):
    def __init__(self, bins: int = 2049, hidden: int = 512) -> None:
        super().__init__()
        self.first = nn.Sequential(
            nn.Linear(bins, hidden, False), nn.BatchNorm1d(hidden), nn.Tanh()
        )
        self.lstm = nn.LSTM(hidden, hidden // 2, num_layers=3, bidirectional=True)
        self.last = nn.Sequential(
            *(nn.Linear(2 * hidden, hidden, False), nn.BatchNorm1d(hidden), nn.ReLU()),
            *(nn.Linear(hidden, bins, False), nn.BatchNorm1d(bins), nn.ReLU()),
        )

    def forward(self, frames: Tensor) -> Tensor:
        x = self.first(frames)
        return frames * self.last(torch.cat([x, self.lstm(x[:, None])[0][:, 0]], dim=1))


def character_cnn() -> tuple[nn.Module, Tensor]:
    layers: list[nn.Module] = []
    for i, width in enumerate((7, 7, 3, 3, 3, 3)):
        layers += [nn.Conv1d(256 if i else 70, 256, width), nn.ReLU()]
        layers += [nn.MaxPool1d(3)] * (i in (0, 1, 5))
    for inputs in (256 * 34, 1024):
        layers += [nn.Flatten(), nn.Linear(inputs, 1024), nn.ReLU(), nn.Dropout(0.5)]
    return nn.Sequential(*layers, nn.Linear(1024, 14)), _one_hot(8, 70, 1014)


ARCHITECTURES: dict[str, Callable[[], tuple[nn.Module, Tensor]]] = {
    "a dilated TCN of 128 channels, 4 x 512 steps": tcn,
    "a separator of 1 x 1 and depthwise convolutions, 1 s": lambda: (
        Separator(),
        torch.randn(1, 1, 8000),
    ),
    "an audio codec around LSTMs, 1 s": codec,
    "a vocoder of 16 to 128 channels, 1 s": lambda: (Vocoder(), torch.randn(1, 80, 86)),
    "a DNA CNN with a large linear head, 8 x 1,000 bases": dna_cnn,
    "a spectrogram Bi-LSTM between linear layers, 256 frames": lambda: (
        SpectrogramMasker(),
        torch.rand(256, 2049),
    ),
    "a character CNN, 8 x 1,014 characters": character_cnn,
    "Kim's text CNN, 64 x 40 words": lambda: (
        TextCNN(5000, 300, 100),
        torch.randint(5000, (64, 40)),
    ),
}


@torch.no_grad()
def built(name: str) -> tuple[nn.Module, Tensor]:
    """In eval mode, with its input. Its weights keep a signal's size, as trained ones do.

    With torch's first weights the signal fades layer by layer, and rounding errors fade with it.
    """
    torch.manual_seed(0)
    model, x = ARCHITECTURES[name]()
    model.eval()

    def rescale(layer: Any, inputs: Any, out: Tensor) -> Tensor:
        factor = 1 / out.std()
        is_normed = nn.utils.parametrize.is_parametrized(layer)
        (layer.parametrizations.weight.original0 if is_normed else layer.weight).mul_(factor)
        return layer.forward(*inputs)

    kinds = nn.Linear | nn.Conv1d | nn.Conv2d | nn.ConvTranspose1d
    hooks = [
        each.register_forward_hook(rescale) for each in model.modules() if isinstance(each, kinds)
    ]
    model(x)
    for hook in hooks:
        hook.remove()
    return model, x
