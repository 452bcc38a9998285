"""The recorder leans on PyTorch's private APIs, so it is held to what PyTorch's own tracer gives."""

import pytest
from torch.fx.experimental.proxy_tensor import make_fx

from edgemapo.export import exporter
from edgemapo.export.projection import splicing
from edgemapo.export.tracing import joint_graph
from edgemapo.export.tracing.decompositions import decompositions


@pytest.mark.slow
def test_make_fx_gives_the_same_bundle(tmp_path, monkeypatch):
    traced = []

    def trace(function, *inputs, decompose=True):
        traced.append(function)
        return make_fx(lambda *tensors: list(function(*tensors)), decompositions() if decompose else {})(*inputs)

    ours = exporter.export("motion", tmp_path / "ours.bundle", sweep=())
    monkeypatch.setattr(joint_graph, "trace", trace)
    monkeypatch.setattr(splicing, "trace", trace)
    monkeypatch.setattr(splicing, "_piece", splicing._piece.__wrapped__)  # its cache holds the recorder's pieces
    theirs = exporter.export("motion", tmp_path / "theirs.bundle", sweep=())
    assert traced
    assert theirs.path.read_bytes() == ours.path.read_bytes()
