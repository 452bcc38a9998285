"""Tiny models of the families that people download, with random weights, built by their own libraries."""

import torch
from torch import nn
from torch.nn import functional as F

CLASSES, VOCABULARY = 3, 40


class Masked(nn.Module):
    """Token 0 is padding."""

    def __init__(self, classifier):
        super().__init__()
        self.classifier = classifier

    def forward(self, x):
        return self.classifier(input_ids=x, attention_mask=(x != 0).long()).logits


def bert():
    from transformers import AutoModelForSequenceClassification, BertConfig

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24}
    config = BertConfig(vocab_size=VOCABULARY, max_position_embeddings=12, num_labels=CLASSES, **sizes)
    return Masked(AutoModelForSequenceClassification.from_config(config))


def distilbert():
    from transformers import AutoModelForSequenceClassification, DistilBertConfig

    config = DistilBertConfig(vocab_size=VOCABULARY, dim=16, n_layers=1, n_heads=2, hidden_dim=24, num_labels=CLASSES)
    return Masked(AutoModelForSequenceClassification.from_config(config))


def bert_with_lora():
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(task_type="SEQ_CLS", r=2, lora_dropout=0.1, init_lora_weights=False)
    return Masked(get_peft_model(bert().classifier, config))


def dinov2():
    """Its table of positions is for larger images, and so is interpolated."""
    from transformers import AutoModelForImageClassification, Dinov2Config

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 88, "patch_size": 8}
    return AutoModelForImageClassification.from_config(Dinov2Config(num_labels=CLASSES, **sizes))


def from_timm(name, **options):
    import timm

    return timm.create_model(name, num_classes=CLASSES, **options)


def timm_resnet():
    return from_timm("resnet18", layers=(1, 1, 1, 1), channels=(8, 8, 16, 16), zero_init_last=False)


def timm_mobilenet():
    """With one block of each kind."""
    network = from_timm("mobilenetv3_small_050", drop_rate=0.2)
    network.blocks = nn.Sequential(network.blocks[0], nn.Conv2d(8, 16, 1), network.blocks[2][0], nn.Conv2d(24, 288, 1))
    return network


def timm_efficientnet():
    return from_timm("test_efficientnet", drop_path_rate=0.5)


def timm_vit():
    return from_timm("vit_tiny_patch16_224", img_size=32, embed_dim=12, depth=2, drop_path_rate=0.5)


def torchvision_resnet():
    from torchvision.models.resnet import BasicBlock, ResNet

    network = ResNet(BasicBlock, [1, 1, 1, 1])
    network.layer3, network.layer4, network.fc = nn.Identity(), nn.Identity(), nn.Linear(128, CLASSES)
    return network


def torchvision_mobilenet():
    from torchvision.models.mobilenetv3 import InvertedResidualConfig, MobileNetV3

    blocks = [(8, 3, 16, 8, True, "RE", 1), (8, 5, 16, 16, True, "HS", 2)]
    return MobileNetV3([InvertedResidualConfig(*block, 1, 1) for block in blocks], 16, num_classes=CLASSES)


def torchvision_efficientnet():
    from torchvision.models.efficientnet import EfficientNet, MBConvConfig

    return EfficientNet([MBConvConfig(2, 3, 2, 8, 8, 2)], dropout=0.2, stochastic_depth_prob=0.8, num_classes=CLASSES)


def torchvision_vit():
    from torchvision.models import VisionTransformer

    network = VisionTransformer(32, 8, num_layers=1, num_heads=2, hidden_dim=12, mlp_dim=16, num_classes=CLASSES)
    nn.init.normal_(network.heads.head.weight)  # it starts at zero, which would hide every other gradient
    return network


class UNet(nn.Module):
    def __init__(self):
        super().__init__()

        def block(inputs, outputs):
            return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(True))

        self.top, self.middle, self.bottom = block(3, 4), block(4, 6), block(6, 8)
        self.up, self.joined, self.out = nn.ConvTranspose2d(8, 6, 2, 2), block(12, 4), nn.Conv2d(8, CLASSES, 1)

    def forward(self, x):
        top = self.top(x)
        middle = self.middle(F.max_pool2d(top, 2))
        x = self.joined(torch.cat([middle, self.up(self.bottom(F.max_pool2d(middle, 2)))], 1))
        return self.out(torch.cat([top, F.interpolate(x, scale_factor=2, mode="bilinear")], 1))


def mel_spectrogram():
    from torchaudio.transforms import AmplitudeToDB, MelSpectrogram

    front = MelSpectrogram(16000, n_fft=400, hop_length=160, n_mels=20), AmplitudeToDB(top_db=80)
    return nn.Sequential(*front, nn.Conv2d(1, 4, 3), nn.GroupNorm(1, 4), nn.Flatten(), nn.Linear(360, CLASSES))


TOKENS, IMAGE, SOUND = (9,), (3, 32, 32), (1, 1000)
STOCK = {
    "bert": (bert, TOKENS),
    "distilbert": (distilbert, TOKENS),
    "bert-lora": (bert_with_lora, TOKENS),
    "dinov2": (dinov2, IMAGE),
    "timm-resnet": (timm_resnet, IMAGE),
    "timm-mobilenet": (timm_mobilenet, IMAGE),
    "timm-efficientnet": (timm_efficientnet, IMAGE),
    "timm-vit": (timm_vit, IMAGE),
    "torchvision-resnet": (torchvision_resnet, IMAGE),
    "torchvision-mobilenet": (torchvision_mobilenet, IMAGE),
    "torchvision-efficientnet": (torchvision_efficientnet, IMAGE),
    "torchvision-vit": (torchvision_vit, IMAGE),
    "u-net": (UNet, IMAGE),
    "mel-spectrogram": (mel_spectrogram, SOUND),
}


def specimen(name, rows=20):
    """The module, with x and y for it. Texts have many lengths."""
    torch.manual_seed(0)
    build, shape = STOCK[name]
    x = torch.randn(rows, *shape)
    if shape == TOKENS:
        lengths = torch.randint(2, shape[0] + 1, (rows, 1))
        x = torch.randint(1, VOCABULARY, x.shape) * (torch.arange(shape[0]) < lengths)
    return build(), x, torch.randint(CLASSES, (rows, *shape[1:])) if build is UNet else torch.arange(rows) % CLASSES
