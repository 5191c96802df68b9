import shutil

import pytest
import torch

import wardround
from wardround.imaging.tables import read_table, write_table
from wardround.tasks.classify.conformal import ANSWERS, Rule
from wardround.tasks.classify.reports.foreign_reports import _FINDINGS, EXAMPLES, finding_margin
from wardround.tasks.classify.reports.report_reading import ReportReader

LABELS = ["Pneumothorax", "Pleural Effusion", "Cardiomegaly", "Kyphosis", "No Finding"]
WORDS = "report pending large right small left study chest previously seen resolved lungs acute"
READER = ReportReader(LABELS, {*WORDS.split(), "heart", "size", "change", "clear", "mild"})


@pytest.mark.parametrize(
    "text",
    [
        "Report pending",
        "Awaiting review by the radiologist on call.",
        "See PACS",
        "-",
        "XXXX XXXX",
        "PA and lateral views of the chest.",
        "No change.",
        "Auto-reported. Contact radiology about any abnormality.",
        "Significant findings communicated to the ward.",
        "Priority: Normal",
        "Pneumothorax: unknown. Effusion: ___",
        "CXR for pneumothorax",
        "?pneumothorax",
        "Rule out pneumothorax",
        "INDICATION: Pleural effusion and cough. FINDINGS: IMPRESSION:",
        "Cardiomegaly:\nPneumothorax:",
        "Kein Pneumothorax. Herz normal groß.",
        "Pas de pneumothorax.",
        "Derrame pleural izquierdo.",
        "両肺野に異常なし",
    ],
)
def test_text_that_states_no_finding_is_no_report(text):
    assert not READER.states_a_finding(text)


@pytest.mark.parametrize(
    ("text", "affirmed"),
    [
        ("Normal chest.", ["No Finding"]),
        ("The lungs are clear.", ["No Finding"]),
        ("Large right pneumothorax", ["Pneumothorax"]),
        ("The previously seen pneumothorax has resolved", ["No Finding"]),
        ("The effusion and the pneumothorax have resolved", ["No Finding"]),
        ("Effusions, edema and pneumothorax are absent", ["No Finding"]),
        ("Pneumothorax none. Effusion is unlikely.", ["No Finding"]),
        ("Large right pneumothorax not seen on the prior study.", ["Pneumothorax"]),
        ("Pneumothorax: No change, large.", ["Pneumothorax"]),
        ("No pneumothorax, large left effusion.", ["Pleural Effusion"]),
        ("Large right pneumothorax, drain will be placed.", ["Pneumothorax"]),
        ("The pneumothorax has not resolved", ["Pneumothorax"]),
        ("No change in the left effusion", ["Pleural Effusion"]),
        ("No effusion or pneumothorax", ["No Finding"]),
        ("No effusion, small left pneumothorax", ["Pneumothorax"]),
        ("HEART: Enlarged.\nPneumothorax: none", ["Cardiomegaly"]),
        ("The heart is not enlarged. Mild kyphosis.", ["Kyphosis"]),
        ("Indication: pneumothorax. Findings: small left effusion.", ["Pleural Effusion"]),
    ],
)
def test_a_report_affirms_only_what_it_states(text, affirmed):
    assert READER.states_a_finding(text)
    assert [n for n, s in zip(LABELS, READER.stances(text), strict=True) if s > 0] == affirmed


@pytest.mark.parametrize(
    "text",
    [
        "Following removal of the chest drain there is a large right pneumothorax.",
        "Large right pneumothorax with absent lung markings.",
        "No mediastinal shift despite large right pneumothorax.",
        "Heart size is normal. Known right pneumothorax, now much bigger.",
        "Pneumothorax cannot be excluded.",
    ],
)
def test_an_unclear_finding_is_neither_denied_nor_affirmed(text):
    stances = torch.tensor([READER.stances(text)[:1]] * 2)
    rule, logits = Rule(*torch.zeros(3, 2, 1)), torch.tensor([[5.0], [-5.0]])
    answers = rule.answers(logits, torch.tensor([True, True]), stances, torch.zeros(2).bool())
    assert [ANSWERS[n] for n in answers[:, 0]] == ["unsure", "unsure"]


def test_a_foreign_text_is_judged_by_the_examples_that_it_lies_near():
    examples = torch.eye(len(EXAMPLES))
    finding, other = examples[:1], examples[len(_FINDINGS) :][:1]
    assert finding_margin(other, examples) < 0 < finding_margin(finding, examples)
    assert finding_margin(torch.cat([other, finding]), examples) > 0


def test_no_answer_goes_against_the_report():
    rule, logits = Rule(*torch.zeros(3, 2, 2)), torch.tensor([[5.0, -5.0]] * 2)
    stances, has_report = torch.tensor([[-0.25, 1.0]] * 2), torch.tensor([True, False])
    answers = rule.answers(logits, has_report, stances, torch.tensor([False, False]))
    assert [[ANSWERS[n] for n in row] for row in answers] == [["unsure"] * 2, ["present", "absent"]]


def with_reports(site, folder, text):
    shutil.copytree(site, folder)
    table = read_table(site / "cases.csv", ["image"])
    rows = [row.cells | {"report": text} for row in table.rows]
    write_table(folder / "cases.csv", table.columns, rows)
    return folder


def test_a_placeholder_gives_the_results_of_no_report(classify_run, chest_study, tmp_path):
    site, model = chest_study.parent / "unseen", classify_run.model
    pending = with_reports(site, tmp_path / "pending", "Report pending")
    without = wardround.predict(model, site, tmp_path / "a", reports=False)
    assert wardround.predict(model, pending, tmp_path / "b").results == without.results
    scores = wardround.evaluate(model, pending, tmp_path / "c")["mean"]
    assert scores["auc"] == scores["auc_image_only"]


def test_one_finding_does_not_raise_another(classify_run, chest_study, tmp_path):
    def results(name, text):
        folder = with_reports(chest_study.parent / "unseen", tmp_path / name, text)
        return wardround.predict(classify_run.model, folder, tmp_path / f"{name}-out").results

    normal, nodule = results("a", "The lungs are clear"), results("b", "Large right nodule")
    resolved = results("c", "The previously seen nodule has resolved")
    assert [row["Effusion"] for row in nodule] == [row["Effusion"] for row in normal]
    assert all(a["Nodule"] > b["Nodule"] for a, b in zip(nodule, normal, strict=True))
    assert "present" not in {row["answer/Nodule"] for row in resolved}
