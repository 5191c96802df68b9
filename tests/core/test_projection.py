"""A change in PyTorch's private operations costs speed, and never the result."""

import subprocess
import sys

import pytest
import torch
from torch.nn import functional as F

from wardround.encoders import projection


def gone(*arguments):
    raise AttributeError("'_OpNamespace' 'mkldnn' object has no attribute")


@pytest.mark.parametrize("name", ["_packed", "_product", "_product_onto"])
@pytest.mark.parametrize("changed", [gone, lambda first, *rest: first * 2])
def test_a_missing_or_changed_operation_is_not_used(monkeypatch, name, changed):
    monkeypatch.setattr(projection, name, changed)
    monkeypatch.setattr(projection, "_onednn_has", projection._onednn_has.__wrapped__)
    layer, tokens = projection.Projection(8, 8).requires_grad_(False), torch.randn(2, 5, 8)
    plain = F.linear(tokens, layer.weight, layer.bias)
    torch.testing.assert_close(layer(tokens, tokens), plain + tokens)
    torch.testing.assert_close(layer.with_gelu(tokens), F.gelu(plain))


def test_the_library_leaves_its_hosts_allocator_alone(small_phantom_study, tmp_path):
    script = f"""import sys, wardround
sys.addaudithook(lambda event, given: given[1:] == ("mallopt",) and print("mallopt"))
wardround.train(r"{small_phantom_study}", r"{tmp_path}")
print("trained")"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == ["trained"]
