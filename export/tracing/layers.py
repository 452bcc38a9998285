"""Stand-ins, used while a module is traced, for the layers that a plain graph cannot hold as they are."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, _refs
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from .recording import EagerMode

aten: Any = torch.ops.aten

_LONGEST_RESIZED = 1024  # each graph stores a matrix with this many rows


class Noise(EagerMode):
    """Dropout draws from `values`, uniform in [0, 1), which makes randomness an input. With None it only counts."""

    def __init__(self, values: Tensor | None) -> None:
        super().__init__()
        self._values, self.used = values, 0

    def _take(self, like: Tensor) -> Tensor:
        start, self.used = self.used, self.used + like.numel()
        return torch.rand(like.shape) if self._values is None else self._values[start : self.used].view(like.shape)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is aten.bernoulli_.float:
            return args[0].copy_(self._take(args[0]) < (args[1] if len(args) > 1 else 0.5))
        result = func(*args, **(kwargs or {}))
        return self._take(result) if func in (aten.rand.default, aten.rand_like.default) else result


def _batch_norm(
    mask: Tensor,
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """As PyTorch's, except that masked rows do not count in the batch's statistics."""
    flat = x.reshape(*x.shape[:2], -1)
    if training:
        counted = mask if len(x) == len(mask) else torch.ones(len(x))  # else its first axis is not the rows
        count = counted.sum() * flat.shape[2]
        shares = (counted / count)[:, None]
        mean = (flat.sum(2) * shares).sum(0)
        centred = flat - mean[:, None]
        variance = ((centred * centred).sum(2) * shares).sum(0)
        if running_mean is not None and running_var is not None:
            unbiased = variance.detach() * count / (count - 1).clamp(min=1)
            running_mean.copy_(running_mean + momentum * (mean.detach() - running_mean))
            running_var.copy_(running_var + momentum * (unbiased - running_var))
    else:
        assert running_mean is not None and running_var is not None
        centred, variance = flat - running_mean[:, None], running_var
    scale = (variance + eps).rsqrt() if weight is None else weight * (variance + eps).rsqrt()
    result = centred * scale[:, None]
    return (result if bias is None else result + bias[:, None]).reshape(x.shape)


def _group_norm(
    x: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    grouped = x.reshape(len(x), num_groups, -1)
    result = functional.layer_norm(grouped, grouped.shape[2:], eps=eps).reshape(*x.shape[:2], -1)
    result = result if weight is None else result * weight[:, None]
    return (result if bias is None else result + bias[:, None]).reshape(x.shape)


def _axis(setting: Any, axis: int) -> Any:
    return setting[axis % len(setting)] if isinstance(setting, tuple | list) and setting else setting


def _average_pool(axes: int, pool_1d: Callable[..., Tensor], x: Tensor, *settings: Any, **named: Any) -> Tensor:
    """Averaging is linear and separable: along each axis, a product with what it does to the identity."""
    if named.pop("divisor_override", None) or any(settings[5:]):
        raise NotImplementedError("divisor_override")
    for axis in range(-axes, 0):
        own = [_axis(each, axis) for each in settings[:5]]
        with _disable_current_modes():
            identity = torch.eye(x.shape[axis])[None]
            if own != [None]:
                identity = pool_1d(identity, *own, **{key: _axis(each, axis) for key, each in named.items()})
        x = (x.transpose(axis, -1) @ identity[0]).transpose(axis, -1)
    return x


def _adaptive_average_pool(axes: int, x: Tensor, output_size: Any) -> Tensor:
    if all(_axis(output_size, axis) == 1 for axis in range(axes)):
        return x.flatten(-axes).mean(-1).reshape(*x.shape[:-axes], *[1] * axes)
    return _average_pool(axes, functional.adaptive_avg_pool1d, x, output_size)


def _interpolate(x: Tensor, size: Any = None, scale_factor: Any = None, *settings: Any, **named: Any) -> Tensor:
    """Each way of resizing a signal or an image is linear and separable too."""
    if x.dim() not in (3, 4) or not x.is_floating_point() or max(x.shape[2:]) > _LONGEST_RESIZED:
        return functional.interpolate(x, size, scale_factor, *settings, **named)
    others = x.dim() - 3
    for axis in range(2 - x.dim(), 0):
        length = x.shape[axis]
        own_size = None if size is None else (*[length] * others, _axis(size, axis))
        own_factor = None if scale_factor is None else (*[1.0] * others, _axis(scale_factor, axis))
        with _disable_current_modes():
            identity = torch.eye(length).reshape(1, *[1] * others, length, length)
            matrix = functional.interpolate(identity, own_size, own_factor, *settings, **named).reshape(length, -1)
        x = (x.transpose(axis, -1) @ matrix).transpose(axis, -1)
    return x


def _adaptive_max_pool(axes: int, x: Tensor, output_size: Any, return_indices: bool = False) -> Tensor:
    """Windows are made equal by repeating their last place, and then pooled as usual."""
    if return_indices:
        raise NotImplementedError("return_indices")
    widths = []
    for axis in range(-axes, 0):
        length = x.shape[axis]
        count = _axis(output_size, axis) or length
        spans = [(i * length // count, math.ceil((i + 1) * length / count)) for i in range(count)]
        widths.append(width := max(stop - start for start, stop in spans))
        if width * count != length:
            places = [min(start + i, stop - 1) for start, stop in spans for i in range(width)]
            x = x.index_select(axis, torch.tensor(places))
    return (_max_pool_1d if axes == 1 else functional.max_pool2d)(x, widths)


def _max_pool_1d(
    x: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, **named: Any
) -> Any:
    """PyTorch has a kernel of its own for this when no gradient is wanted."""
    settings = (kernel_size, 1), (stride or kernel_size, 1), (padding, 0), (dilation, 1)
    pairs: Any = [(flat, _axis(each, 0)) for each, flat in settings]
    return functional.max_pool2d(x.unsqueeze(-2), *pairs, **named).squeeze(-2)


def _pad(x: Tensor, pad: Any, mode: str = "constant", value: float | None = None) -> Tensor:
    """Replication has no gradient but PyTorch's own kernel."""
    if mode != "replicate":
        return functional.pad(x, pad, mode, value)
    for axis, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True)):
        length = x.shape[-1 - axis]
        x = x.index_select(-1 - axis, torch.arange(-before, length + after).clamp(0, length - 1))
    return x


def _one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """PyTorch's own reads the values, to check their range."""
    if num_classes < 0:
        return functional.one_hot(tensor)
    return (tensor[..., None] == torch.arange(num_classes)).long()


def _visibly(read: Callable[..., Any], x: Tensor, *settings: Any, **named: Any) -> Any:
    """These ways of reading a tensor run no operator, so a trace would take what they give for a constant."""
    x.sum().item()
    return read(x, *settings, **named)


class StandIns(TorchFunctionMode):
    def __init__(self, mask: Tensor) -> None:
        super().__init__()
        self._instead: dict[Any, Callable[..., Any]] = {
            functional.batch_norm: partial(_batch_norm, mask),
            functional.group_norm: _group_norm,
            functional.avg_pool1d: partial(_average_pool, 1, functional.avg_pool1d),
            functional.avg_pool2d: partial(_average_pool, 2, functional.avg_pool1d),
            functional.adaptive_avg_pool1d: partial(_adaptive_average_pool, 1),
            functional.adaptive_avg_pool2d: partial(_adaptive_average_pool, 2),
            functional.adaptive_max_pool1d: partial(_adaptive_max_pool, 1),
            functional.adaptive_max_pool2d: partial(_adaptive_max_pool, 2),
            functional.max_pool1d: _max_pool_1d,
            functional.interpolate: _interpolate,
            functional.pad: _pad,
            functional.one_hot: _one_hot,
            **{read: partial(_visibly, read) for read in (Tensor.tolist, Tensor.numpy, Tensor.__array__)},
            torch.stft: _refs.stft,  # PyTorch's own, in terms of unfold and rfft
        }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (self._instead.get(func) or func)(*args, **(kwargs or {}))
