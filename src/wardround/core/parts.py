"""Named tensors of a model's parts. The name `head.out.weight` belongs to the part `head`."""

import hashlib
import math
from collections.abc import Mapping

import torch
from torch import Tensor

from wardround.core.task import Learner, Sharing

Tensors = dict[str, Tensor]


def part_of(name: str) -> str:
    return name.partition(".")[0]


def tensors_of(learner: Learner, sharing: Sharing) -> Tensors:
    """Return the parameters and buffers, not copies, of all parts with this kind of sharing."""
    return {
        f"{part}.{name}": tensor
        for part, part_sharing in learner.parts.items()
        if part_sharing == sharing
        for name, tensor in learner.model.get_submodule(part).state_dict().items()
    }


def snapshot(tensors: Mapping[str, Tensor]) -> Tensors:
    return {
        name: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }


def assign(live: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> None:
    for name, tensor in live.items():
        tensor.copy_(values[name])


def under(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    """Put `prefix/` before each name, so that several groups of tensors fit in one file."""
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def group(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    """Return the tensors that `under` gave this prefix, with their original names."""
    start = f"{prefix}/"
    return {name[len(start) :]: value for name, value in tensors.items() if name.startswith(start)}


def all_finite(tensor: Tensor) -> bool:
    # A sum carries any NaN or infinity, and is several times quicker than testing each value.
    return math.isfinite(tensor.sum(dtype=torch.float32))


def find_mismatch(found: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> str | None:
    """Describe the first way in which `found` cannot replace `expected`, or return None."""
    if found.keys() - expected.keys():
        return "it has a tensor with an unknown name"  # never echo an untrusted name
    for name, template in expected.items():
        if name not in found:
            return f"the tensor {name} is missing"
        tensor = found[name]
        if tensor.shape != template.shape:
            return f"{name} has the shape {list(tensor.shape)}, not {list(template.shape)}"
        if tensor.dtype != template.dtype:
            return f"{name} is {tensor.dtype}, not {template.dtype}"
        if tensor.is_floating_point() and not all_finite(tensor):
            return f"{name} holds NaN or infinity"
    return None


def sha256_of(tensors: Mapping[str, Tensor]) -> str:
    """Hash each tensor's name and then its bytes, in the order of the names."""
    hasher = hashlib.sha256()
    for name in sorted(tensors):
        hasher.update(name.encode())
        hasher.update(tensors[name].reshape(-1).numpy().data)
    return hasher.hexdigest()
