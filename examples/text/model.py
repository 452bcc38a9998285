"""A frozen MiniLM with a new head."""

from torch import Tensor, nn
from transformers import AutoModel, BertConfig, BertModel

CLASSES = 3


class Classifier(nn.Module):
    """A text is the mean of its tokens' vectors, which is how MiniLM was trained to be used."""

    def __init__(self, trunk: BertModel) -> None:
        super().__init__()
        self.trunk = trunk.requires_grad_(False)
        self.head = nn.Linear(trunk.config.hidden_size, CLASSES)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        vectors, mask = self.trunk(input_ids, attention_mask).last_hidden_state, attention_mask[..., None]
        return self.head((vectors * mask).sum(dim=1) / mask.sum(dim=1))


def build() -> nn.Module:
    return Classifier(AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", add_pooling_layer=False))


def build_tiny() -> nn.Module:
    """The same kind of model with random weights, to try things out with no download."""
    config = BertConfig(vocab_size=64, hidden_size=64, num_hidden_layers=1, num_attention_heads=2, intermediate_size=64)
    return Classifier(BertModel(config, add_pooling_layer=False))
