"""Whole studies with privacy.epsilon."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from toy_task import ToyData, ToyLearner, ToyTask

import wardround
from wardround.core.cases.patient_ids import Patient
from wardround.core.study.reading import read_study
from wardround.federation.coordinator import Coordinator
from wardround.federation.messages import Message
from wardround.federation.site.handler import SiteHandler
from wardround.report.run_record import read_rounds
from wardround.tasks.classify.networks.scaling import DirectionScaling

PRIVATE = {"privacy.epsilon": 4}


def ledger_of(folder, site="a"):
    return json.loads((folder / "sites" / site / "ledger.json").read_text())


def weights_of(run):
    return (run.model / "model.safetensors").read_bytes()


@pytest.fixture(autouse=True)
def with_a_sum(monkeypatch):
    def private_sums(self, data, min_patients, noisy_sum):
        return {"rows": noisy_sum(torch.tensor(data.rows["train"]), 3, 0.3)}

    monkeypatch.setattr(ToyLearner, "private_sums", private_sums, raising=False)


def stop_after(monkeypatch, study, folder, number):
    """The sites have answered in that round, and the coordinator has not kept it."""
    honest = Coordinator.run_round

    def run_round(self, state, update_format):
        result = honest(self, state, update_format)
        if result[0].round == number:
            raise KeyboardInterrupt
        return result

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Coordinator, "run_round", run_round)
        wardround.train(study, folder, overrides=PRIVATE)
    return folder


def test_two_runs_differ_and_each_says_what_it_spent(toy_study, tmp_path):
    one, other = (wardround.train(toy_study, tmp_path / n, overrides=PRIVATE) for n in "xy")
    assert weights_of(one) != weights_of(other)
    spent = [line["sites"]["b"]["epsilon"] for line in read_rounds(one.folder)]
    assert spent[0] < spent[1] < 3.98 < spent[2] <= 4
    assert [steps for steps, _, _ in ledger_of(one.folder)["spent"]] == [1, 3]
    for file in (one.report, one.model / "README.md"):
        assert "epsilon at most 4 and delta at most 0.01" in file.read_text()
    assert not list(one.folder.rglob("noise-secret"))


def test_only_what_is_named_leaves_without_noise(toy_study, tmp_path, monkeypatch):
    """Other patients, in the same numbers, change nothing else that is sent before the test."""
    honest, sent = SiteHandler.handle, []

    def handle(self, content):
        reply = honest(self, content)
        if Message.decode(content).body["ask"] != "test":
            # An update's length follows from the update, which has its noise already.
            sent.append(Message.decode(reply).body | {"length": None})
        return reply

    monkeypatch.setattr(SiteHandler, "handle", handle)
    settings = PRIVATE | {"privacy.secure_aggregation": False, "privacy.patients_per_step": 9}
    wardround.train(toy_study, tmp_path / "one", overrides=settings)
    first, file = sent.copy(), tmp_path / "c/rows.json"
    rows = json.loads(file.read_text())
    file.write_text(
        json.dumps({split: (np.array(own) * 3).tolist() for split, own in rows.items()})
    )
    wardround.train(toy_study, tmp_path / "other", overrides=settings)
    assert sent == first * 2


def test_a_buffer_does_not_leave(toy_study, tmp_path, monkeypatch):
    build, loss = ToyLearner.__init__, ToyLearner.loss

    def init(self, options):
        build(self, options)
        self.model.line.register_buffer("seen", torch.zeros(3))

    def remembering(self, rows):
        self.model.line.seen.copy_(rows[0])
        return loss(self, rows)

    monkeypatch.setattr(ToyLearner, "__init__", init)
    monkeypatch.setattr(ToyLearner, "loss", remembering)
    run = wardround.train(toy_study, tmp_path / "run", overrides=PRIVATE)
    assert not load_file(run.model / "model.safetensors")["line.seen"].any()


def test_a_resumed_run_neither_pays_nor_draws_twice(toy_study, tmp_path, monkeypatch):
    folder = stop_after(monkeypatch, toy_study, tmp_path / "run", 1)
    # In the copy, a site had paid for the round, and died before it could keep its update.
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "sites/a/state.safetensors").unlink()
    runs = [wardround.train(toy_study, each, overrides=PRIVATE) for each in (folder, copy)]
    assert weights_of(runs[0]) == weights_of(runs[1])
    for each in (folder, copy):
        assert [steps for steps, _, _ in ledger_of(each)["spent"]] == [1, 3]


def test_a_round_done_anew_is_paid_for_and_the_site_stops_in_time(toy_study, tmp_path, monkeypatch):
    folder = stop_after(monkeypatch, toy_study, tmp_path / "run", 2)
    for name in ("state.safetensors", "noise-secret"):
        (folder / "sites/a" / name).unlink()
    with pytest.raises(wardround.InputError, match="past the budget of 4"):
        wardround.train(toy_study, folder, overrides=PRIVATE)
    assert len(read_rounds(folder)) == 2 and ledger_of(folder)["epsilon"] <= 4


@pytest.mark.parametrize("fault", ["missing", "damaged"])
def test_a_site_without_its_ledger_does_not_train(toy_study, tmp_path, monkeypatch, fault):
    ledger = stop_after(monkeypatch, toy_study, tmp_path / "run", 2) / "sites/a/ledger.json"
    ledger.unlink() if fault == "missing" else ledger.write_text("{}")
    with pytest.raises(wardround.InputError, match=f"ledger.json is {fault}"):
        wardround.train(toy_study, tmp_path / "run", overrides=PRIVATE)


def test_cases_without_an_id_need_the_users_word(toy_study, tmp_path, monkeypatch):
    named = ToyData.patients
    monkeypatch.setattr(ToyData, "patients", lambda *a: [Patient(n, "file") for n in named(*a)])
    with pytest.raises(wardround.InputError, match="id is missing for 10 of the training cases"):
        wardround.train(toy_study, tmp_path / "run", overrides=PRIVATE)
    settings = PRIVATE | {"privacy.one_file_per_patient": True}
    run = wardround.train(toy_study, tmp_path / "run", overrides=settings)
    assert "holds for each file" in run.report.read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "synthesize"}, "has no differential privacy"),
        ({"task": "detect", "recipe": "paper"}, "BatchNorm"),
        ({"task": "classify", "classify.feature_scaling": "standard"}, '"direction"'),
        ({"task": "classify", "classify.missing_text": "mean"}, "no privacy.epsilon"),
        ({"federation.weighting": "uncertainty"}, "withholds"),
        ({"privacy.epsilon": 0}, "greater than or equal to 0.1"),
    ],
)
def test_what_cannot_be_private_is_refused_on_reading(toy_study, settings, message):
    with pytest.raises(wardround.InputError, match=message):
        read_study(toy_study, PRIVATE, settings)


def test_a_task_is_private_only_if_it_says_so(toy_study, monkeypatch):
    monkeypatch.delattr(ToyTask, "private_defaults")
    with pytest.raises(wardround.InputError, match="'toy' has no differential privacy"):
        read_study(toy_study, PRIVATE)


def test_in_a_comparison_only_the_federated_arm_has_noise_and_masks(toy_study, tmp_path):
    folder = wardround.compare(toy_study, tmp_path / "out", overrides=PRIVATE).folder
    for name in ("ledger.json", "unmasked.json"):
        own = [file for file in folder.rglob(name) if "(earlier models)" not in file.parts]
        assert [file.parts[-4] for file in own] == ["federated-seed-0"] * 3
    page = (folder / "report.html").read_text()
    assert "epsilon at most 4" in page and "other arms trained without noise" in page
    with pytest.raises(wardround.InputError, match="anew"):
        wardround.compare(toy_study, folder, overrides=PRIVATE, ablations=True)


def test_the_arms_without_noise_do_not_get_the_private_defaults(toy_study, tmp_path, monkeypatch):
    monkeypatch.setattr(ToyTask, "private_defaults", {"toy": {"rate": 0.001}})
    private, plain = (
        wardround.compare(toy_study, tmp_path / name, overrides=keys).arms
        for name, keys in (("x", PRIVATE), ("y", {}))
    )
    assert [private[arm] == plain[arm] for arm in plain] == [True, False, False, True]


@pytest.mark.parametrize("masked", [True, False])
def test_a_private_site_trains_only_the_model_that_is_named(
    toy_study, tmp_path, monkeypatch, masked
):
    honest, replies = SiteHandler.handle, []

    def with_another_model(self, content):
        request = Message.decode(content)
        if request.tensors and request.body["ask"] == "train":
            request.tensors["line.bias"] = torch.ones(1)
            replies.append(Message.decode(honest(self, request.encode())))
            return replies[-1].encode()
        return honest(self, content)

    monkeypatch.setattr(SiteHandler, "handle", with_another_model)
    keys = PRIVATE | {"privacy.secure_aggregation": masked}
    with pytest.raises(wardround.InputError, match="not the one it names"):
        wardround.train(toy_study, tmp_path / "run", overrides=keys)
    assert replies == [Message({"failed": True})] * 3


@pytest.mark.parametrize("masked", [True, False])
def test_a_private_site_that_diverges_sends_no_numbers(toy_study, tmp_path, monkeypatch, masked):
    honest, replies = SiteHandler.handle, []
    monkeypatch.setattr(SiteHandler, "handle", lambda *a: replies.append(honest(*a)) or replies[-1])
    monkeypatch.setattr(
        ToyLearner,
        "start_from",
        lambda self, _: self.model.line.bias.data.fill_(np.inf),
        raising=False,
    )
    keys = PRIVATE | {"privacy.secure_aggregation": masked}
    with pytest.raises(wardround.WardroundError, match="NaN"):
        wardround.train(toy_study, tmp_path / "run", overrides=keys)
    assert Message.decode(replies[-1]) == Message({"diverged": True})


def test_the_private_mean_is_over_patients_and_no_row_needs_clipping():
    torch.manual_seed(0)
    patients = [torch.randn(count, 6) * 50 + 20 for count in (1, 1, 200)]

    def exact_sum(rows, width, share):
        stacked = torch.stack(list(rows))
        assert stacked.shape == (3, width) and stacked.norm(dim=1).max() <= 1 + 1e-6
        return stacked.double().sum(0)

    scaling = DirectionScaling(6)
    scaling.fit(scaling.private_sums(patients, exact_sum, 1))
    means = [(own / own.norm(dim=1, keepdim=True)).mean(0) for own in patients]
    torch.testing.assert_close(scaling.mean, torch.stack(means).mean(0))
    assert scaling.count == 3


def test_a_detector_trains_privately_and_predicts(small_phantom_study, tmp_path, monkeypatch):
    monkeypatch.setattr("wardround.tasks.detect.sizing._FEWEST_PRIVATE_IMAGES", 1)
    settings = {"federation": {"rounds": 2, "local_steps": 2}, "privacy.patients_per_step": 4}
    # This is the default's name, so the model has no encoder, as a default one has none.
    settings["detect.encoder"] = "facebook/dinov2-small"
    run = wardround.train(small_phantom_study, tmp_path / "run", overrides=PRIVATE | settings)
    north = read_rounds(run.folder)[-1]["sites"]["north"]
    assert 3.98 < north["epsilon"] <= 4 and north["loss"] is north["validation"]["map50"] is None
    assert wardround.predict(
        run.model, small_phantom_study.parent / "unseen", tmp_path / "p"
    ).inputs
