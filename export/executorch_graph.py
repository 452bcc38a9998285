"""Writes a traced graph as an ExecuTorch program."""

import torch
from executorch.exir import to_edge
from torch import fx


def to_executorch(traced: fx.GraphModule) -> bytes:
    examples = [node.meta["val"] for node in traced.graph.find_nodes(op="placeholder")]
    inputs = [torch.zeros(each.shape, dtype=each.dtype) for each in examples]
    return to_edge(torch.export.export(traced, (inputs,))).to_executorch().buffer
