"""Our transformer against the transformers and peft libraries."""

import copy

import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model
from torch import nn

from wardround import InputError
from wardround.encoders.pretrained import find_pretrained
from wardround.encoders.vit import Adapter
from wardround.encoders.vit_weights import load_vit

TINY = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
TINY |= {"patch_size": 14, "image_size": 70}


def saved(kind, folder, **extra):
    torch.manual_seed(0)
    reference = getattr(transformers, f"{kind}Model")(
        getattr(transformers, f"{kind}Config")(**TINY, **extra)
    )
    for parameter in reference.parameters():  # no ones or zeros that would hide a mix-up
        parameter.data += torch.randn_like(parameter) * 0.1
    reference.save_pretrained(folder)
    return reference.eval(), load_vit(find_pretrained(str(folder)))


def reference_features(reference, ours, grey, **arguments):
    mean, std = (
        torch.tensor(v)[:, None, None] for v in (ours.shape.pixel_mean, ours.shape.pixel_std)
    )
    tokens = reference(pixel_values=(grey - mean) / std, **arguments).last_hidden_state
    return tokens[:, -12:].transpose(1, 2).reshape(2, 32, 3, 4)


@pytest.mark.parametrize(
    ("kind", "extra", "arguments"),
    [
        ("Dinov2", {}, {}),
        ("Dinov2WithRegisters", {}, {}),
        ("ViT", {"intermediate_size": 48}, {"interpolate_pos_encoding": True}),
    ],
)
def test_features_equal_the_librarys(tmp_path, kind, extra, arguments):
    reference, ours = saved(kind, tmp_path, **extra)
    grey = torch.rand(2, 1, 42, 56)
    expected = reference_features(reference, ours, grey, **arguments)
    torch.testing.assert_close(ours(grey), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("frozen", [False, True])
def test_lora_and_its_gradients_equal_pefts(tmp_path, frozen):
    reference, ours = saved("Dinov2", tmp_path)
    if frozen:
        ours.freeze(torch.float32)
    targets = ["query", "value", "q_proj", "v_proj"]
    reference = get_peft_model(reference, LoraConfig(r=4, lora_alpha=4, target_modules=targets))
    adapters = nn.ModuleList(Adapter(32, 4) for _ in range(2))
    theirs = [parameter for parameter in reference.parameters() if parameter.requires_grad]
    for mine, other in zip(adapters.parameters(), theirs, strict=True):
        other.data.copy_(mine.data.normal_(std=0.2))
    grey, direction = torch.rand(2, 1, 42, 56), torch.randn(2, 32, 3, 4)
    found, expected = ours(grey, adapters), reference_features(reference, ours, grey)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    ((found + expected) * direction).sum().backward()
    for mine, other in zip(adapters.parameters(), theirs, strict=True):
        torch.testing.assert_close(mine.grad, other.grad, atol=1e-3, rtol=1e-3)
    ours.absorb(adapters)
    torch.testing.assert_close(ours(grey), expected, atol=1e-4, rtol=1e-4)


def test_bf16_training_path_stays_near_fp32(tmp_path):
    _, ours = saved("Dinov2", tmp_path)
    grey, adapters = torch.rand(2, 1, 42, 56), nn.ModuleList(Adapter(32, 4) for _ in range(2))
    expected = copy.deepcopy(ours)(grey, adapters)
    direction = torch.randn_like(expected)
    ours.freeze(torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16):
        trained, predicted = ours(grey, adapters), ours(grey)
    for found in (trained, predicted):
        assert (found - expected).norm() < 0.03 * expected.norm()
    slope, true = (
        torch.autograd.grad((one * direction).sum(), adapters[0].value.b)[0]
        for one in (trained, expected)
    )
    assert (slope - true).norm() < 0.05 * true.norm()


def test_an_encoder_is_known_by_its_hash_wherever_it_lies(tiny_encoder, monkeypatch):
    sha256 = find_pretrained(str(tiny_encoder)).sha256
    with pytest.raises(InputError, match="WARDROUND_ENCODERS"):
        find_pretrained("some-lab/tiny")
    monkeypatch.setenv("WARDROUND_ENCODERS", str(tiny_encoder.parent))
    assert find_pretrained("some-lab/tiny", sha256).folder == tiny_encoder
    with pytest.raises(InputError, match="not the one that this model was made with"):
        find_pretrained("some-lab/tiny", "0" * 64)


def test_an_encoders_own_preprocessing_is_used_and_is_part_of_its_hash(tmp_path):
    saved("Dinov2", tmp_path)
    hashes = {find_pretrained(str(tmp_path)).sha256}
    for file, content in (
        ("preprocessor_config.json", '{"image_mean": [0.1]}'),
        ("vocab.txt", "a"),
    ):
        (tmp_path / file).write_text(content)
        hashes.add(find_pretrained(str(tmp_path)).sha256)
    assert len(hashes) == 3
    assert load_vit(find_pretrained(str(tmp_path))).shape.pixel_mean == (0.1,)


def test_other_architectures_and_pickles_are_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "resnet", "hidden_act": "relu"}')
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(InputError, match="pickled weights"):
        find_pretrained(str(tmp_path))
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(InputError, match="'resnet' model"):
        load_vit(find_pretrained(str(tmp_path)))
