"""Every graph of a bundle, checked."""

from collections.abc import Collection, Mapping

from torch import Tensor, fx

from ..core.bundle import INFERENCE, PLAIN_SGD, PREDICT, graph_member, kind_of
from ..core.manifest import Head
from ..core.method.layout import Layout
from ..core.rows import Rows
from ..edge_client.engine.loading import Graph, open_graph
from .checking import Checker
from .onnx.graph import to_onnx
from .projection.graphs import plain_sgd_graph, training_graph
from .projection.splicing import inputs_of, outputs_of, readers
from .tracing.joint_graph import inference_graph, prediction_graph
from .tracing.pure_module import Loss, PureModel

_BATCH = ["x", "y", "mask", "noise", "shift"]


def make_graphs(
    model: PureModel,
    joint: fx.GraphModule,
    y: Tensor,
    rows: Rows,
    loss: Loss | None,
    offered: Mapping[str, Layout],
    engines: Collection[str],
    head: Head | None = None,
) -> dict[str, bytes]:
    """Keyed by `graph_member`. The graphs that only `profile` runs are for ONNX Runtime alone.

    With a `head`, the inference graph also gives that layer's input.
    """
    graphs, checker = dict[str, bytes](), Checker(model, y, rows, loss)
    names = [f"w{index}" for index in range(len(model.tensors))]

    def add(name: str, traced: fx.GraphModule, inputs: list[str], outputs: list[str]) -> list[Graph]:
        made = {"onnx": to_onnx(traced, names + inputs, outputs)}
        if "executorch" in engines and name != PLAIN_SGD and name == kind_of(name):
            from .executorch.graph import to_executorch

            made["executorch"] = to_executorch(traced)
        graphs.update({graph_member(engine, name): content for engine, content in made.items()})
        return [open_graph(content, engine) for engine, content in made.items()]

    for name, layout in offered.items():
        traced = training_graph(joint, model.tensors, layout)
        moments = [f"moment{index}" for index, block in enumerate(layout.blocks) if block.rank]
        checker.training(add(name, traced, ["a", "b", *_BATCH], ["loss", "gradient", *moments]), layout)
    inferring, outputs = inference_graph(model, y, rows, loss), ["losses", "output"]
    if head:
        product = next(readers(inputs_of(inferring)[head.weight]))
        inferring.graph.output_node().args = ([*outputs_of(inferring), product.args[-2]],)
        outputs.append("head_input")
    for graph in add(INFERENCE, inferring, ["x", "y"], outputs):
        checker.inference(graph)
    for graph in add(PREDICT, prediction_graph(model), ["x"], ["output"]):
        checker.prediction(graph)
    moved = [f"new{index}" for index, tensor in enumerate(model.tensors) if tensor.role != "frozen"]
    checker.plain_sgd(*add(PLAIN_SGD, plain_sgd_graph(joint, model.tensors), [*_BATCH, "factor"], moved))
    return graphs
