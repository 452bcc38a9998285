"""Collects ONNX nodes and constants."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

ELEMENT_TYPES = {
    torch.float32: TensorProto.FLOAT,
    torch.float64: TensorProto.DOUBLE,
    torch.int64: TensorProto.INT64,
    torch.int32: TensorProto.INT32,
    torch.uint8: TensorProto.UINT8,
    torch.bool: TensorProto.BOOL,
}


@dataclass(frozen=True)
class Value:
    """A tensor that the graph computes, with an example of it for its shape and type."""

    name: str
    example: torch.Tensor

    @property
    def shape(self) -> list[int]:
        return list(self.example.shape)

    @property
    def dtype(self) -> torch.dtype:
        return self.example.dtype


class Writer:
    """`result` is an example of what the operator being lowered returns."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.result: Any = None
        self._known: dict[tuple[Any, ...], str] = {}

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        return self.ops(1, kind, *inputs, **attributes)[0]

    def ops(self, count: int, kind: str, *inputs: Any, **attributes: Any) -> list[str]:
        """Add a node with `count` outputs. An input is a name, a value, a tensor or a list of integers."""
        names = [self.name(each) for each in inputs]
        if kind == "Reshape" and 0 in inputs[1]:
            attributes["allowzero"] = 1
        number = len(self.nodes)
        outputs = [f"{number}.{index}" if index else str(number) for index in range(count)]
        self.nodes.append(helper.make_node(kind, names, outputs, **attributes))
        return outputs

    def name(self, value: Any) -> str:
        if isinstance(value, str | Value):
            return value if isinstance(value, str) else value.name
        array = value.detach().numpy() if isinstance(value, torch.Tensor) else np.array(value, np.int64)
        if array.size > 1024 and (array == array.flat[0]).all():  # made when needed, not held for ever
            return self.op("ConstantOfShape", array.shape, value=numpy_helper.from_array(array.ravel()[:1]))
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._known:
            self._known[key] = f"c{len(self.constants)}"
            self.constants.append(numpy_helper.from_array(array, self._known[key]))
        return self._known[key]

    def typed(self, value: Any, dtype: Any = None) -> Any:
        """A value, tensor or Python number as `dtype`, by default the result's."""
        dtype = dtype or self.result.dtype
        if not isinstance(value, Value):
            return torch.as_tensor(value, dtype=dtype)
        return value if value.dtype == dtype else self.op("Cast", value, to=ELEMENT_TYPES[dtype])

    def name_output(self, value: Any, name: str) -> None:
        self.nodes.append(helper.make_node("Identity", [self.name(value)], [name]))


Lowering = Callable[..., Any]
OPERATORS: dict[str, Lowering] = {}


def lowers(*names: str) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        OPERATORS.update(dict.fromkeys(names, lowering))
        return lowering

    return register
