"""A hospital that is added to the study file continues the study from its current model."""

import json
import shutil

import numpy as np
import pytest
from prv_accountant import GaussianMechanism, PRVAccountant
from safetensors.numpy import load_file

import wardround
from wardround.federation.coordinator import Coordinator
from wardround.federation.differential_privacy.accounting import Spending, epsilon_of
from wardround.federation.output_names import on_late_names
from wardround.report.run_record import read_rounds

ROUNDS = {"federation.rounds": 5}


def add_site(study, name="d"):
    x = np.random.default_rng(1).normal(size=(52, 2))
    rows = np.c_[x, x @ [2, -1] + 4].tolist()
    (study.parent / name).mkdir()
    splits = {"train": rows[:40], "val": rows[40:46], "test": rows[46:]}
    (study.parent / name / "rows.json").write_text(json.dumps(splits))
    study.write_text(f'{study.read_text()}[sites.{name}]\ndata = "{name}"\n')


def remove_last_site(study):
    study.write_text(study.read_text().rpartition("[sites.")[0])


def stop_in_round(patch, number, *, after_its_sum=False):
    honest = Coordinator.run_round

    def run_round(self, state, update_format):
        if state.round + 1 < number:
            return honest(self, state, update_format)
        if after_its_sum:
            honest(self, state, update_format)
        raise KeyboardInterrupt

    patch.setattr(Coordinator, "run_round", run_round)


def train_until(study, out, number, keys=ROUNDS, **when):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_in_round(patch, number, **when)
        wardround.train(study, out, overrides=keys)


def ledger(run, site):
    return json.loads((run.site(site) / "ledger.json").read_text())


def test_the_model_is_gradient_descent_on_whoever_is_there(toy_study, tmp_path):
    train_until(toy_study, tmp_path / "run", 3)
    add_site(toy_study)
    run = wardround.train(toy_study, tmp_path / "run", overrides=ROUNDS)

    weights = np.zeros(3)
    for sites in ("abc", "abc", "abcd", "abcd", "abcd"):
        files = [tmp_path / site / "rows.json" for site in sites]
        rows = np.concatenate([json.loads(file.read_text())["train"] for file in files])
        x = np.c_[rows[:, :2], np.ones(len(rows))]
        weights -= 0.1 * x.T @ (x @ weights - rows[:, 2]) / len(rows)
    model = load_file(run.model / "model.safetensors")
    assert np.allclose([*model["line.weight"][0], *model["line.bias"]], weights, atol=1e-5)
    card = (run.model / "README.md").read_text()
    assert "| d | joined in round 3; trained in 3 of 5 rounds | 40 |" in card
    assert "| a | trained |" in card and "It joined in round 3." in run.report.read_text()


def test_a_round_that_was_already_unmasked_is_dropped(toy_study, tmp_path):
    train_until(toy_study, tmp_path / "run", 3, after_its_sum=True)
    add_site(toy_study)
    train_until(toy_study, tmp_path / "run", 4)  # and a stop before the late site's first round
    run = wardround.train(toy_study, tmp_path / "run", overrides=ROUNDS)
    sites = {line["round"]: "".join(line["sites"]) for line in read_rounds(run.folder)}
    assert sites == {1: "abc", 2: "abc", 4: "abcd", 5: "abcd"}
    card, page = (run.model / "README.md").read_text(), run.report.read_text()
    assert "| a | trained |" in card and "One round was dropped" in card
    assert "Each of 4 rounds" in page and "d trained only from round 4. One round was" in page


def test_a_late_external_site_cannot_make_earlier_rounds_look_masked(toy_study, tmp_path):
    train_until(toy_study, tmp_path / "run", 2, ROUNDS | {"privacy.secure_aggregation": False})
    add_site(toy_study)
    with pytest.raises(wardround.InputError, match="secure_aggregation was False"):
        wardround.train(
            toy_study, tmp_path / "run", overrides=ROUNDS | {"sites.d.role": "external"}
        )


def test_a_third_site_turns_masking_on(toy_study, tmp_path):
    remove_last_site(toy_study)
    train_until(toy_study, tmp_path / "run", 3)
    add_site(toy_study)
    run = wardround.train(toy_study, tmp_path / "run", overrides=ROUNDS)
    assert (run.site("a") / "unmasked.json").exists()
    assert "Before, it could not hide: every part (a, b)" in run.report.read_text()


@pytest.mark.parametrize(
    ("stop", "message"),
    [(1, "No round is finished yet"), (None, "finished, without d.*start_from")],
)
def test_too_early_or_too_late_says_what_to_do_and_loses_nothing(
    toy_study, tmp_path, stop, message
):
    if stop:
        train_until(toy_study, tmp_path / "run", stop)
    else:
        wardround.train(toy_study, tmp_path / "run", overrides=ROUNDS)
    add_site(toy_study)
    with pytest.raises(wardround.InputError, match=message):
        wardround.train(toy_study, tmp_path / "run", overrides=ROUNDS)
    remove_last_site(toy_study)
    assert wardround.train(toy_study, tmp_path / "run", overrides=ROUNDS).finished


def test_a_removed_site_is_named_in_words(toy_study, tmp_path):
    add_site(toy_study)
    train_until(toy_study, tmp_path / "run", 2)
    remove_last_site(toy_study)
    with pytest.raises(wardround.InputError, match=r"\[sites.d\] has been removed"):
        wardround.train(toy_study, tmp_path / "run", overrides=ROUNDS)


def test_a_late_site_may_have_more_names_but_not_other_spellings():
    assert on_late_names(["Cavum"], ["cavum", "ventricle"], "classes") is None
    assert "not learnt: skull" in on_late_names(["cavum", "skull"], ["cavum"], "classes")
    with pytest.raises(wardround.InputError, match=r"cavum, which this site lacks.*CSP"):
        on_late_names(["CSP"], ["cavum"], "classes")


def test_across_hospitals_with_the_old_kits_and_budgets(toy):
    keys = ROUNDS | {"privacy.epsilon": 4}
    with pytest.MonkeyPatch.context() as patch:
        stop_in_round(patch, 3)
        coordinator, sites = toy.serve(overrides=keys), [toy.join(s, overrides=keys) for s in "abc"]
        with pytest.raises(KeyboardInterrupt):
            coordinator.result()
    for site in sites:
        toy.stop(site)
    kit_of_a = {file.name: file.read_bytes() for file in toy.kits["a"].iterdir()}

    add_site(toy.study)
    toy.kits = wardround.provision(toy.study, "127.0.0.1", toy.port, toy.folder / "kits")
    assert (toy.kits["a"] / "identity.pem").read_bytes() == kit_of_a["identity.pem"]
    coordinator = toy.serve(overrides=keys)
    for name, party in {site: toy.join(site, overrides=keys) for site in "abcd"}.items():
        run = party.result()
        account = ledger(run, name)
        assert sum(steps for steps, _, _ in account["spent"]) == (3 if name == "d" else 5)
        assert 3.98 < account["epsilon"] <= 4
        assert "joined in round 3" in (run.model / "README.md").read_text()
    assert coordinator.result().finished


def test_a_budget_carries_over_from_a_finished_run(toy_study, tmp_path):
    first = wardround.train(toy_study, tmp_path / "first", overrides={"privacy.epsilon": 2})
    add_site(toy_study)
    keys = {"start_from": first.model, "privacy.epsilon": 2}
    with pytest.raises(wardround.InputError, match=r"has spent epsilon 2.0.*larger total"):
        wardround.train(toy_study, tmp_path / "second", overrides=keys)

    keys["privacy.epsilon"] = 4
    second = wardround.train(toy_study, tmp_path / "second", overrides=keys)
    account = ledger(second, "a")
    assert account["spent"][:1] == ledger(first, "a")["spent"] and len(account["spent"]) == 2
    # Another accountant agrees that both runs together cost the total.
    assert all(rate == 1 for _, rate, _ in account["spent"])
    steps, _, noises = zip(*account["spent"], strict=True)
    other = PRVAccountant([*map(GaussianMechanism, noises)], 0.05, 1e-6, list(steps))
    assert other.compute_epsilon(account["delta"], steps)[1] == pytest.approx(4, abs=0.06)
    late = ledger(second, "d")
    assert epsilon_of([Spending(*one) for one in late["spent"]], late["delta"]) > 3.98

    # Renamed before the second of three runs, a site has a ledger under each name.
    toy_study.write_text(toy_study.read_text().replace("[sites.a]", "[sites.z]"))
    renamed = wardround.train(toy_study, tmp_path / "renamed", overrides=keys)
    with pytest.raises(wardround.InputError, match=r"'z' has spent epsilon 4.0"):
        others = {f"sites.{site}.role": "external" for site in "bcd"}
        again = keys | others | {"start_from": renamed.model}
        wardround.train(toy_study, tmp_path / "again", overrides=again)

    keys["start_from"] = shutil.copytree(first.model, tmp_path / "copy/model")
    with pytest.raises(wardround.InputError, match="needs its ledger"):
        wardround.train(toy_study, tmp_path / "third", overrides=keys)
