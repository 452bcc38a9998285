"""The models of the benchmark, downloaded from Hugging Face."""

import timm
from torch import Tensor, nn
from transformers import AutoModel, AutoModelForImageClassification, AutoModelForSequenceClassification

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_KINDS_OF_RUBBISH, _INTENTS = 6, 77


def dinov2() -> nn.Module:
    model = AutoModelForImageClassification.from_pretrained("facebook/dinov2-small", num_labels=_KINDS_OF_RUBBISH)
    model.base_model.requires_grad_(False)
    return model


def resnet18() -> nn.Module:
    return timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=_KINDS_OF_RUBBISH)


class MeanPooled(nn.Module):
    """MiniLM as it was trained to be used: a text is the mean of its tokens' vectors."""

    def __init__(self, trained_layers: int = 0) -> None:
        super().__init__()
        self.body = AutoModel.from_pretrained(MINILM, add_pooling_layer=False).requires_grad_(False)
        layers = self.body.encoder.layer
        layers[len(layers) - trained_layers :].requires_grad_(True)
        self.head = nn.Linear(self.body.config.hidden_size, _INTENTS)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        vectors, mask = self.body(input_ids, attention_mask).last_hidden_state, attention_mask[..., None]
        return self.head((vectors * mask).sum(1) / mask.sum(1))


def stock_minilm() -> nn.Module:
    """Its head reads the first token, through a pooling layer that MiniLM's training never used."""
    model = AutoModelForSequenceClassification.from_pretrained(MINILM, num_labels=_INTENTS)
    model.base_model.requires_grad_(False)
    return model
