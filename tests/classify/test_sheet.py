import html
import json
import re

import pytest

import wardround
from wardround.core.runtime import choose_runtime
from wardround.core.statistics.like_with_like import main_metric
from wardround.tasks.classify.learning import ClassifyLearner
from wardround.tasks.classify.options import ClassifyOptions
from wardround.tasks.classify.task import ClassifyTask


def text_of(sheet):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", sheet.read_text())).split())


def test_it_foresees_what_a_run_cannot_hide(classify_run, chest_study, tmp_path):
    unhidden = json.loads((classify_run.folder / "run.json").read_text())["unhidden"]
    checked = wardround.check(chest_study, tmp_path)
    assert unhidden == {"fusion": ["north"], "imputer": ["north"]}
    assert checked.consents == {"north": 'consent = ["fusion", "imputer"]'}
    text = text_of(checked.sheet)
    assert 'Not hidden. The part that draws findings from a report\'s text ("fusion")' in text
    assert 'Needed, under [sites.north]: consent = ["fusion", "imputer"]' in text
    assert "Depends on the data" not in text and "has 33% of the training cases" in text


def test_status_sets_the_sites_side_by_side_without_their_reports(classify_run):
    assert wardround.status(classify_run.folder).metric == main_metric(ClassifyTask())


@pytest.mark.parametrize(
    ("site", "settings", "expected"),
    [
        ("north", [], "has at most 2: north and west"),
        ("north", ["sites.south.reports=true"], "It depends on the data of south and west"),
        ("north", ["sites.north.consent=['fusion']"], "already gives consent"),
        ("west", ["classify.labels=['Nodule']"], '"Nodule". Masking needs 3 hospitals that label'),
        ("west", [], "It depends on the data of north and south"),
    ],
)
def test_one_site_is_told_what_depends_on_the_others(
    small_chest_study, tmp_path, site, settings, expected
):
    checked = wardround.check(small_chest_study, tmp_path, sites=[site], overrides=settings)
    text = text_of(checked.sheet)
    assert expected in text
    assert ('consent = ["fusion", "imputer"]' in text) == (site == "north")


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"missing_text": "zeros"},
        {"network": "attention", "missing_text": "deterministic"},
        {"network": "attention", "missing_text": "mean", "train_encoders": True},
    ],
)
def test_the_sheets_parts_are_the_learners(keys, tiny_encoder, tiny_text_encoder):
    encoders = {"image_encoder": str(tiny_encoder), "text_encoder": str(tiny_text_encoder)}
    options, task = ClassifyOptions(**keys, **encoders, image_size=56), ClassifyTask()
    plan = task.plan(options, {"north": {"labels": ["Nodule"]}})
    learner = ClassifyLearner(options, plan, choose_runtime("cpu", "fp32"))
    assert sorted(task.optional_parts(options).meanings) == learner._text_parts
