"""The device and precision that this machine computes in."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch.utils._pytree import tree_map_only

from wardround.core.errors import InputError

DeviceChoice = Literal["auto", "cpu", "cuda"]
PrecisionChoice = Literal["auto", "fp32", "bf16"]

# A GPU is kept busy only by batches that are this many times as large as a CPU's.
_GPU_BATCH_FACTOR = 4


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype != torch.float32)

    def at_once(self, on_cpu: int) -> int:
        """Return how many inputs to predict in one batch, given the number that suits a CPU."""
        return on_cpu * _GPU_BATCH_FACTOR if self.on_gpu else on_cpu

    def send[T](self, tensors: T) -> T:
        """Copy a tensor, or those in nested tuples, to the device without waiting for it."""

        def copy(tensor: torch.Tensor) -> torch.Tensor:
            source = tensor.pin_memory() if self.on_gpu and tensor.is_cpu else tensor
            return source.to(self.device, non_blocking=True)

        sent: T = tree_map_only(torch.Tensor, copy, tensors)
        return sent

    def describe(self) -> dict[str, str | int]:
        """List what must be equal on two machines for them to train the same model, bit for bit."""
        return {
            "device": torch.cuda.get_device_name() if self.on_gpu else "cpu",
            "instructions": torch.backends.cpu.get_cpu_capability(),
            "precision": "fp32" if self.dtype == torch.float32 else "bf16",
            "threads": torch.get_num_threads(),
            "torch": str(torch.__version__),
        }


def choose_runtime(device: DeviceChoice = "auto", precision: PrecisionChoice = "auto") -> Runtime:
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("The device 'cuda' was asked for, but PyTorch finds none here.")
    on_gpu = device != "cpu" and torch.cuda.is_available()
    bf16 = _has_fast_bf16(on_gpu) if precision == "auto" else precision == "bf16"
    if on_gpu:  # by default, cuDNN rounds fp32 convolutions to TF32's ten bits
        torch.backends.cudnn.allow_tf32 = bf16
    return Runtime(
        torch.device("cuda" if on_gpu else "cpu"), torch.bfloat16 if bf16 else torch.float32
    )


def _has_fast_bf16(on_gpu: bool) -> bool:
    """Emulated bf16 works everywhere, but is several times slower than fp32."""
    if on_gpu:
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
