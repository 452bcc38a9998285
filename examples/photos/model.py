"""A frozen DINOv2 with a new head."""

from torch import nn
from transformers import AutoModelForImageClassification, Dinov2Config

CLASSES = 3


def build() -> nn.Module:
    model = AutoModelForImageClassification.from_pretrained("facebook/dinov2-small", num_labels=CLASSES)
    model.base_model.requires_grad_(False)
    return model


def build_tiny() -> nn.Module:
    """The same kind of model with random weights, to try things out with no download."""
    config = Dinov2Config(
        hidden_size=32, num_hidden_layers=1, num_attention_heads=2, image_size=112, num_labels=CLASSES
    )
    model = AutoModelForImageClassification.from_config(config)
    model.base_model.requires_grad_(False)
    return model
