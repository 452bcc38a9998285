import pytest
import torch

from edgemapo.models import TASKS, text


def test_any_text_has_tokens():
    assert "".join(text.VOCABULARY[number] for number in text.encode("A~\né")) == "A~ \N{REPLACEMENT CHARACTER}"


def test_the_transformer_cannot_see_ahead():
    model, x = TASKS["transformer"].build().eval(), torch.ones(2, text.CONTEXT, dtype=torch.int64)
    x[1, 40] = 5
    first, second = model(x)
    assert torch.allclose(first[:40], second[:40], atol=1e-5) and not torch.allclose(first[41], second[41], atol=1e-5)


@pytest.mark.parametrize("name", ["cifar-cnn", "shakespeare-lstm", pytest.param("resnet18", marks=pytest.mark.slow)])
def test_a_task_scores_its_classes(name):
    build, rows, _ = TASKS[name]
    assert build()(torch.zeros(2, *rows.shape, dtype=getattr(torch, rows.dtype))).shape == (2, len(rows.classes))
