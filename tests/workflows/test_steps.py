"""Each 2D task's training step: on a stand-in for a GPU, and with a gradient for each patient."""

from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import torch
from stand_in_gpu import STAND_IN, train_without_waiting, watching
from torch.nn import functional as F

from wardround.core.cache import Cache
from wardround.core.privacy import dp_sgd
from wardround.core.privacy.dp_sgd import PrivateWork, by_patient
from wardround.core.privacy.noise import Noise
from wardround.core.progress import Silent
from wardround.core.registry import find_task
from wardround.core.runtime import choose_runtime
from wardround.core.seeds import seeded
from wardround.core.study import Federation, Privacy
from wardround.core.study.reading import read_study
from wardround.imaging.fetal_phantom import SCANNERS
from wardround.tasks.classify import phantom as chests
from wardround.tasks.detect import phantom as boxes
from wardround.tasks.measure import phantom as outlines

CPU = choose_runtime("cpu", "fp32")
WRITERS = {
    "detect": lambda folder: boxes.write_site(folder, SCANNERS["north"], 8, 0),
    "measure": lambda folder: outlines.write_site(folder, SCANNERS["north"], 8, 0),
    "classify": lambda folder: chests.write_site(folder, 10, 0, reports=True),
}
PYRAMID, PAPER = ["detect.head_width=16"], ["recipe=paper"]


@pytest.fixture
def site(made_once, tiny_encoder, tiny_text_encoder, tmp_path):
    """Return a function that gives a way to build the learner, and a site's prepared data."""
    tables = {
        "detect": f"image_size = 64, encoder = '{tiny_encoder}'",
        "measure": "image_size = 64, width = 8",
        "classify": f"image_size = 56, image_encoder = '{tiny_encoder}', "
        f"text_encoder = '{tiny_text_encoder}'",
    }

    def prepare(name, settings):
        def write(folder):
            WRITERS[name](folder / "site")

        folder = made_once(f"one-{name}-site", write)
        with (file := tmp_path / "study.toml").open("w") as text:
            print(f"task = '{name}'\n{name} = {{ {tables[name]} }}", file=text)
            print(f"privacy.min_patients = 1\nsites.a.data = '{folder / 'site'}'", file=text)
        study, task = read_study(file, settings), find_task(name)
        data = task.read_site(study.options, study.sites["a"], Silent())
        plan = task.plan(study.options, {"a": data.summary(1)})

        def build(runtime):
            with seeded(0):
                return task.learner(study.options, plan, runtime)

        prepared = build(CPU).prepare(data, cache, Silent())
        return build, prepared, by_patient(data.patients("train"))

    with Cache() as cache:
        yield prepare


def private_work(learner, patients, runtime, clip_norm=1.0):
    return PrivateWork(
        *(Federation(), 1, runtime, np.random.default_rng(0), {}, float),
        privacy=Privacy(epsilon=8, clip_norm=clip_norm),
        patients=patients,
        trainable=set(learner.model.parameters()),
        rate=1,
        steps=2,
        multiplier=0,
        noise=Noise(bytes(16)),
    )


@pytest.mark.parametrize(
    ("task", "settings", "private"),
    [
        ("detect", PYRAMID, False),
        ("detect", PAPER, False),
        ("measure", [], False),
        ("classify", [], False),
        ("classify", ["classify.adapter_rank=2", "classify.network=attention"], False),
        ("classify", [], True),
    ],
)
def test_a_step_leaves_no_tensor_on_the_cpu_and_never_waits(site, task, settings, private):
    build, prepared, patients = site(task, settings)
    # The cache was filled on the CPU, and its keys name the device.
    with patch.object(type(STAND_IN), "__str__", lambda runtime: repr(CPU)):
        learner = build(STAND_IN)
    work = private_work(learner, patients, STAND_IN) if private else None
    train_without_waiting(learner, prepared, work)


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x + torch.ones(3),
        lambda x: x.sum().item(),
        lambda x: x[x > 0],
        lambda x: x.new_tensor([1, 2]),
        lambda x: torch.ones(3).to(x.device),
    ],
)
def test_the_stand_in_notices_each_kind_of_fault(fault):
    with pytest.raises(AssertionError), watching() as stepping, stepping():
        fault(torch.ones(3, device="meta"))


class OneByOne(dp_sgd.Vectorised):
    """The oracle: an ordinary backward pass for each patient."""

    def gradients(self, parameters, runtime, before_each_pass):
        for patient in self.patients:
            found = torch.autograd.grad(self.loss_of(patient), parameters, materialize_grads=True)
            yield [gradient[None] for gradient in found]


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("detect", [*PYRAMID, "detect.tuning=lora"]),
        ("detect", PYRAMID),
        ("measure", []),
        ("classify", []),
    ],
)
def test_patients_taken_together_get_the_gradients_that_they_get_alone(
    site, task, settings, monkeypatch
):
    build, prepared, patients = site(task, settings)
    # The two ways draw random numbers in another order, so chance is taken out.
    monkeypatch.setattr(F, "dropout2d", lambda features, *args: features)
    for name in ("rand_like", "randn_like"):
        monkeypatch.setattr(torch, name, partial(torch.full_like, fill_value=0.7))
    monkeypatch.setattr(torch, "randn", lambda shape, device: torch.full(shape, 0.7))

    def gradients(clip_norm):
        learner = build(CPU)
        if task == "classify":
            learner.start_from(learner.sums(prepared, 1))
        trained = [p for p in learner.model.parameters() if p.requires_grad]
        work = replace(private_work(learner, patients, CPU, clip_norm), steps=1)
        work.trainable = set(trained)
        learner.train(prepared, {"plain": torch.optim.SGD(trained)}, work)
        return torch.cat([parameter.grad.flatten() for parameter in trained])

    together = gradients(0.01)
    monkeypatch.setattr(dp_sgd, "Vectorised", OneByOne)
    alone = gradients(0.01)
    assert 0.001 < alone.norm() < 0.01
    assert (together - alone).norm() < 1e-3 * alone.norm()


@pytest.mark.parametrize(("task", "settings"), [("detect", PYRAMID), ("measure", [])])
def test_patients_are_taken_together_in_bf16_too(site, task, settings):
    build, prepared, patients = site(task, settings)
    runtime = choose_runtime("cpu", "bf16")
    learner = build(runtime)
    work = replace(private_work(learner, patients, runtime), steps=1)
    work.trainable = {p for p in learner.model.parameters() if p.requires_grad}
    learner.train(prepared, learner.optimisers(), work)
    assert 0.01 < torch.cat([p.grad.flatten() for p in work.trainable]).norm() <= 1
