"""The recorder leans on PyTorch's private APIs, so it is held to what PyTorch's own tracer gives."""

import weakref

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from edgemapo.export import exporter
from edgemapo.export.projection import splicing
from edgemapo.export.tracing import joint_graph
from edgemapo.export.tracing.decompositions import decompositions
from edgemapo.export.tracing.recording import trace as record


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


def test_tensors_are_freed_while_tracing_and_a_reused_id_confuses_nothing():
    freed = []

    def function(x):
        for step in range(50):
            doubled = x * 2
            x, seen = doubled - torch.from_numpy(np.full(3, step, np.float32)), weakref.ref(doubled)
            del doubled
            freed.append(seen() is None)
        return [x]

    traced = record(function, torch.zeros(3))
    assert all(freed)
    assert traced(x := torch.rand(3))[0].equal(function(x)[0])


def test_large_results_are_not_kept_but_the_graph_computes_them():
    seen = []

    def function(x):
        seen.append(x.exp())
        return [seen[-1].sum(0)]

    traced = record(function, x := torch.rand(1000, 200).T)
    assert not seen[0].any() and seen[0].stride() == x.stride()
    assert traced(x)[0].equal(x.exp().sum(0))
