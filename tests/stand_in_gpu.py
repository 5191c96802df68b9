"""Train on PyTorch's meta device, and fail on what would crash or stall a GPU.

    learner = task.learner(options, plan, STAND_IN)
    train_without_waiting(learner, prepared_on_the_cpu)

Meta tensors have shapes and no values. So this shows where tensors lie and when they are read,
and nothing about results or speed.
"""

from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from wardround.core.runtime import Runtime
from wardround.core.study import Federation
from wardround.core.work import LocalWork

STAND_IN = Runtime(torch.device("meta"), torch.float32)
aten = torch.ops.aten
_COPIES = (aten._to_copy.default, aten.copy_.default)
# The size of these results depends on values, as does that of indexing with a mask.
_WAITING = ("nonzero", "masked_select", "_unique2", "_local_scalar_dense", "equal")


class _Operations(TorchDispatchMode):
    #: Before and after the steps, a round may read a value. It is then given a 1.
    in_step = False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        on_device = any(x.is_meta for x in tensors)
        on_cpu = any(x.is_cpu and x.dim() for x in tensors)
        if func in _COPIES and tensors:
            source, target = (args[1], args[0].device) if name == "copy_" else (args[0], None)
            target = target or kwargs.get("device") or source.device
            waits = not (kwargs.get("non_blocking") or (len(args) > 2 and args[2]))
            assert not (self.in_step and source.device != target and waits), "A copy waits."
        elif on_device:
            assert not on_cpu, f"{func} is given a CPU tensor."
            masked = name.startswith("index") and any(x.dtype == torch.bool for x in tensors[1:])
            assert not (self.in_step and (masked or name in _WAITING)), f"{func} waits."
            if name == "_local_scalar_dense":
                return 1
        return func(*args, **kwargs)


class _Constructors(TorchFunctionMode):
    """These copy Python's numbers to the device, in a way that the mode above does not see."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func in (torch.tensor, torch.Tensor.new_tensor):
            assert not result.is_meta, f"{func.__name__} waits for its copy."
        return result


@contextmanager
def watching():
    """Fail on stray CPU tensors. Yield a context in which waiting for the device fails too."""
    operations = _Operations()

    @contextmanager
    def stepping():
        before, operations.in_step = operations.in_step, True
        with _Constructors():
            yield
        operations.in_step = before

    # The meta device has no autocast, and fused optimisers refuse it.
    with (
        patch("torch.autocast", lambda *args, **kwargs: nullcontext()),
        patch("torch.optim.adam._device_dtype_check_for_fused"),
        patch("torch._fused_adamw_"),
        patch("torch._fused_adam_"),
        operations,
    ):
        yield stepping


def train_without_waiting(learner, prepared, work=None):
    """Train two steps. Only the second must not wait, since the first makes optimisers' state."""
    federation = Federation(local_steps=2)
    work = work or LocalWork(federation, 1, STAND_IN, np.random.default_rng(0), {}, float)
    step, taken = work.step, []
    with watching() as stepping:

        def watched_step(*args, **kwargs):
            with stepping() if taken else nullcontext():
                step(*args, **kwargs)
            taken.append(True)

        work.step = watched_step
        learner.model.train()
        learner.train(prepared, learner.optimisers(), work)
    assert len(taken) > 1
