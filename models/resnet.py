"""ResNet-18, pretrained on ImageNet, with a new head."""

import torch
from torch import Tensor, nn

from ..core.errors import UserError

PRETRAINED = "timm/resnet18.a1_in1k"


class Residual(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.conv1 = nn.Conv2d(before, after, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(after)
        self.conv2 = nn.Conv2d(after, after, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(after)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend([nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after)])

    def forward(self, x: Tensor) -> Tensor:
        inner = self.bn1(self.conv1(x)).relu()
        return (self.bn2(self.conv2(inner)) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    """RGB images in 0..1 -> class scores. Tensors are named as in the published checkpoints."""

    mean: Tensor
    std: Tensor

    def __init__(self, classes: int = 10) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1), persistent=False)
        self.conv1 = nn.Conv2d(3, 64, 7, 2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.pool = nn.MaxPool2d(3, 2, padding=1)
        self.layer1 = nn.Sequential(Residual(64, 64), Residual(64, 64))
        self.layer2 = nn.Sequential(Residual(64, 128), Residual(128, 128))
        self.layer3 = nn.Sequential(Residual(128, 256), Residual(256, 256))
        self.layer4 = nn.Sequential(Residual(256, 512), Residual(512, 512))
        self.fc = nn.Linear(512, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.pool(self.bn1(self.conv1((x - self.mean) / self.std)).relu())
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean((2, 3)))


def resnet18(classes: int = 10) -> nn.Module:
    """Downloads 47 MB into the Hugging Face cache the first time."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    try:
        pretrained = load_file(hf_hub_download(PRETRAINED, "model.safetensors"))
    except OSError as error:
        raise UserError(f"Cannot download {PRETRAINED} ({type(error).__name__}). Check the connection.") from None
    model = ResNet18(classes)
    model.load_state_dict(pretrained | model.fc.state_dict(prefix="fc."))
    return model
