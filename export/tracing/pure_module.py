"""A user's module as a pure function of its tensors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel

from ...core import manifest
from ...core.errors import UserError
from ...core.method.layout import ROLES
from .layers import Noise, StandIns
from .modes import restoring_modes

Loss = Callable[[Tensor, Tensor], Tensor]
_BATCH_NORM = nn.modules.batchnorm._BatchNorm
_ACTIVATION_BYTES = 16 << 20


@contextmanager
def _plainly(module: nn.Module, *, training: bool, fixed: Sequence[nn.Module] = ()) -> Iterator[None]:
    """In the given mode, and with no fused kernel hiding the arithmetic. The module is left as it was.

    The `fixed` layers always act as in evaluation.
    """
    fast_path, fused = torch.backends.mha.get_fastpath_enabled(), torch._C._get_mkldnn_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    torch._C._set_mkldnn_enabled(fused and not any(isinstance(layer, nn.RNNBase) for layer in module.modules()))
    try:
        with restoring_modes(module), sdpa_kernel(SDPBackend.MATH):
            module.train(training)
            for layer in fixed:
                layer.eval()
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)
        torch._C._set_mkldnn_enabled(fused)


def _is_fixed(layer: nn.Module, keep_statistics: bool) -> bool:
    wanting_gradients = [parameter.requires_grad for parameter in layer.parameters()]
    if wanting_gradients and not any(wanting_gradients):
        return True
    variance = layer.running_var if isinstance(layer, _BATCH_NORM) else None
    return keep_statistics and variance is not None and bool((variance != 1).any())


class PureModel:
    """`tensors` describes, and `values` holds, all that the module saves: trained, then statistics, then frozen.

    A buffer is a statistic if a training pass changes it. `x` is an example batch. A layer whose parameters are all
    frozen has no dropout and keeps its statistics. With `keep_statistics`, so does any BatchNorm that has learnt some.
    """

    def __init__(self, module: nn.Module, x: Tensor, *, keep_statistics: bool = False) -> None:
        self.module, self.x = module, x
        self._fixed = [layer for layer in module.modules() if _is_fixed(layer, keep_statistics)]
        buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
        with (
            _plainly(module, training=True, fixed=self._fixed),
            torch.no_grad(),
            Noise(None) as noise,
            StandIns(torch.ones(len(x))),
        ):
            functional_call(module, buffers, (x + 1 if x.is_floating_point() else x,))
        self.noise_size = noise.used
        changed = {name for name, before in module.named_buffers() if not before.equal(buffers[name])}
        self.aliases: dict[str, str] = {}
        self.counters: dict[str, int] = {}
        found: dict[int, tuple[manifest.Tensor, Tensor]] = {}
        for name, value in module.state_dict(keep_vars=True).items():
            if not isinstance(value, Tensor) or (value.is_floating_point() and value.dtype != torch.float32):
                raise UserError(f"{name} is not a float32 tensor. Call .float() on the model before returning it.")
            if id(value) in found:
                self.aliases[name] = found[id(value)][0].name
            elif not value.is_floating_point() and value.dim() == 0:
                self.counters[name] = int(value)
            elif value.numel():
                moves = name in changed and value.is_floating_point()
                role = "trained" if value.requires_grad else "statistics" if moves else "frozen"
                found[id(value)] = manifest.Tensor(name, tuple(value.shape), role), value
        ordered = sorted(found.values(), key=lambda pair: ROLES.index(pair[0].role))
        self.tensors = tuple(tensor for tensor, _ in ordered)
        self.values = [value.detach().float().contiguous() for _, value in ordered]
        self._floating = {tensor.name for tensor, value in ordered if value.is_floating_point()}
        if not self.tensors or self.tensors[0].role != "trained":
            raise UserError("The model has nothing to train. Leave requires_grad on for some parameters.")

    def as_when_trained(self, values: Sequence[Tensor]) -> list[Tensor]:
        pairs = zip(self.tensors, values, strict=True)
        return [value.detach().requires_grad_(tensor.role == "trained") for tensor, value in pairs]

    def slices(self) -> int:
        """Into how many equal parts to cut a batch, so that its activations stay small.

        BatchNorm needs the whole batch, and a recurrent layer would spend its time reading the weights again.
        """
        moving = (layer for layer in self.module.modules() if layer not in self._fixed)
        if any(isinstance(layer, (nn.RNNBase, _BATCH_NORM)) for layer in moving) or any(
            t.role == "statistics" for t in self.tensors
        ):
            return 1
        saved: dict[int, Tensor] = {}
        with saved_tensors_hooks(lambda kept: saved.setdefault(kept.data_ptr(), kept.detach()), lambda kept: kept):
            self.forward(self.as_when_trained(self.values), self.x, torch.rand(self.noise_size))
        weights = {value.data_ptr() for value in self.values}
        size, rows = sum(kept.nbytes for at, kept in saved.items() if at not in weights), len(self.x)
        counts = [count for count in range(1, max(1, rows // 4) + 1) if rows % count == 0]
        trained = (value for tensor, value in zip(self.tensors, self.values, strict=True) if tensor.role == "trained")
        allowed = max(_ACTIVATION_BYTES, 2 * sum(value.nbytes for value in trained))  # each slice moves them all anew
        return next((count for count in counts if size <= count * allowed), counts[-1])

    def forward(
        self, values: Sequence[Tensor], x: Tensor, noise: Tensor | None = None, *, mask: Tensor | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """The output and the new statistics: in training mode if given `noise`, and with the stand-ins if a `mask`."""
        named = {name: buffer.clone() for name, buffer in self.module.named_buffers() if name not in self._floating}
        for tensor, value in zip(self.tensors, values, strict=True):
            if tensor.name in self._floating:
                named[tensor.name] = value.clone() if tensor.role == "statistics" else value
        randomness = Noise(noise) if self.noise_size else nullcontext()
        with (
            _plainly(self.module, training=noise is not None, fixed=self._fixed),
            randomness,
            nullcontext() if mask is None else StandIns(mask),
        ):
            output = functional_call(self.module, named, (x,))
        return output, [named[tensor.name] for tensor in self.tensors if tensor.role == "statistics"]
