"""The user's module with the trained weights in it, and as an ExecuTorch file."""

import copy
import logging
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ...core.errors import UserError
from ...core.rows import Rows
from ...edge_client.data.table import Array
from ..calling import taking_rows
from ..user_model import build


def loaded(model: object, state: Mapping[str, Array], *, fix: str) -> nn.Module:
    """A module of its own, holding `state`."""
    module = copy.deepcopy(model) if isinstance(model, nn.Module) else build(str(model)).module
    try:
        module.load_state_dict({name: torch.from_numpy(value) for name, value in state.items()})
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:300]
        raise UserError(f"The weights do not fit ({cause}). {fix}") from None
    return module


class Scaled(nn.Module):
    """`module` between the scalings that `Rows` states."""

    def __init__(self, module: nn.Module, rows: Rows) -> None:
        super().__init__()
        self.module, self.rows = module, rows
        self.mean, self.std = (torch.tensor(each).reshape(rows.scaling_shape) for each in (rows.mean, rows.std))
        self.target_mean, self.target_std = torch.tensor(rows.target_mean), torch.tensor(rows.target_std)

    def forward(self, *inputs: Tensor) -> Tensor:
        x = inputs[0]
        if self.rows.inputs:
            x = torch.cat([each.reshape(len(x), -1).to(getattr(torch, self.rows.dtype)) for each in inputs], dim=1)
        if self.rows.mean:
            x = (x - self.mean) / self.std
            x = torch.where(x.isnan(), 0.0, x)
        with taking_rows(self.module, self.rows):
            output = self.module(x)
        return output * self.target_std + self.target_mean if self.rows.target_mean else output

    def predict(self, *inputs: Array) -> Array:
        with torch.no_grad():
            return self(*map(torch.from_numpy, inputs)).numpy()


def to_pte(module: nn.Module, example: Sequence[Array], description: str) -> bytes:
    """`forward` takes a batch shaped like `example`, on XNNPACK. The method `edgemapo` gives `description` as UTF-8."""
    logging.getLogger("torch.utils._pytree").setLevel(logging.ERROR)  # it scolds executorch's imports
    with warnings.catch_warnings(action="ignore"):
        from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
        from executorch.exir import to_edge_transform_and_lower

        about = {"edgemapo": torch.tensor(list(description.encode()), dtype=torch.uint8)}
        try:
            program = torch.export.export(module, tuple(map(torch.from_numpy, example)))
            lowered = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()], constant_methods=about)
            return lowered.to_executorch().buffer
        except Exception as error:  # the exporters share no class of error
            raise _refusal(error) from None


def run_pte(pte: bytes, inputs: Sequence[Array]) -> Array:
    from executorch.runtime import Runtime

    try:
        program = Runtime.get().load_program(pte)
        method = program.load_method("forward")
        assert method
        return np.from_dlpack(method.execute(list(map(torch.from_numpy, inputs)))[0]).copy()
    except RuntimeError as error:
        raise _refusal(error) from None


def _refusal(error: Exception) -> UserError:
    cause = str(error).strip().partition("\n")[0][:200]
    return UserError(f"ExecuTorch cannot take this model ({cause}). Ask for a .onnx or .safetensors file instead.")
