"""Tiny models of the families that people download, with random weights, built by their own libraries."""

import torch
from torch import nn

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


TOKENS, IMAGE = (9,), (3, 32, 32)
STOCK = {
    "bert": (bert, TOKENS),
    "distilbert": (distilbert, TOKENS),
    "bert-lora": (bert_with_lora, TOKENS),
    "dinov2": (dinov2, IMAGE),
    "timm-resnet": (timm_resnet, IMAGE),
}


def specimen(name, rows=20):
    """The module, with x and y for it. Texts have many lengths."""
    torch.manual_seed(0)
    build, shape = STOCK[name]
    x = torch.randn(rows, *shape)
    if shape == TOKENS:
        lengths = torch.randint(2, shape[0] + 1, (rows, 1))
        x = torch.randint(1, VOCABULARY, x.shape) * (torch.arange(shape[0]) < lengths)
    return build(), x, torch.arange(rows) % CLASSES
