import csv
import html
import json
import re
from urllib.parse import unquote

import pytest
from typer.testing import CliRunner

import wardround
from wardround.cli.commands import app
from wardround.cli.display import show_cautions, show_results
from wardround.core.study.reading import read_study
from wardround.report.compared import Compared
from wardround.report.comparison_page import answers_of
from wardround.report.results import Results
from wardround.report.score_tables import site_table
from wardround.report.tables import Cell, PageRow, PageTable, count_cell, write_csv
from wardround.tasks.classify.task import ClassifyTask
from wardround.tasks.detect.task import DetectTask
from wardround.workflows.deployment.terms import terms_of

CALIBRATED = {"answers": {"image_only": {}}}


def read_csv(file):
    return list(csv.DictReader(file.read_text().splitlines()))


def assert_each_table_is_also_a_file(page):
    tables = page.read_text().split("<table>")[1:]
    assert tables
    for markup in tables:
        rows = read_csv(page.parent / unquote(re.search(r'href="(.*?)"', markup)[1]))
        shown = re.findall(r'<th scope="row">.*?</th>(.*?)</tr>', markup, re.S)
        for row, cells in zip(rows, shown, strict=True):
            text = html.unescape(re.sub("<.*?>", " ", cells)).replace("\N{MINUS SIGN}", "-")
            numbers = [float(v) for v in row.values() if re.fullmatch(r"-?\d[\d.e-]*", v)]
            for figure in re.findall(r"-?\d+\.\d+", text):
                digits = len(figure.partition(".")[2])
                assert any(abs(float(figure) - n) <= 0.51 * 10**-digits for n in numbers)


def test_a_run_names_each_structure_with_its_patients_and_intervals(detect_run, phantom_study):
    assert_each_table_is_also_a_file(detect_run.report)
    assert_each_table_is_also_a_file(detect_run.site("north") / "review.html")
    rows = read_csv(detect_run.folder / "tables/classes-by-site.csv")
    labels = [file.read_text() for file in (phantom_study.parent / "unseen/labels").glob("*.txt")]
    classes = ["corpus_callosum", "cerebellum"]
    scored = [row for row in rows if row["Site"] == "unseen" and row["AP50"]]
    assert scored and {row["Structure"] for row in rows} == set(classes)
    for row in scored:
        score = detect_run.metrics["sites"]["unseen"][f"recall/{row['Structure']}"]
        assert float(row["Recall"]) == pytest.approx(score, abs=1e-5)
        assert float(row["Recall, 95% low"]) <= score + 1e-5
        assert float(row["Recall, 95% high"]) >= score - 1e-5
        number = classes.index(row["Structure"])
        having = sum(bool(re.search(rf"^{number} ", text, re.M)) for text in labels)
        assert row["Patients"] == str(having) or int(row["Patients, at least"]) <= having
    assert re.search('<li class=".*?"><b>(.*?)</b>', detect_run.report.read_text())[1][:4] == "Mean"


def test_evaluate_gives_the_same_tables_and_spares_other_files(detect_run, phantom_study, tmp_path):
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables/mine.csv").write_text("mine")
    words = "evaluate", detect_run.model, phantom_study.parent / "unseen", "--out", tmp_path
    said = CliRunner().invoke(app, [*map(str, words)], catch_exceptions=False).stdout
    assert_each_table_is_also_a_file(tmp_path / "review.html")
    counts = json.loads((tmp_path / "details.json").read_text())["unseen"]["class_patients"]
    rows = read_csv(tmp_path / "tables/classes.csv")
    assert {row["Structure"]: int(row["Patients"]) for row in rows if row["Patients"]} == counts
    assert said.strip().startswith("unseen: mAP50 is") and all(name in said for name in counts)
    assert (tmp_path / "tables/mine.csv").read_text() == "mine"


def test_names_stay_text_and_equal_headings_keep_their_columns(tmp_path):
    rows = [PageRow("=1+1", [Cell("", values={"": -0.5}), count_cell(1200, exact=False)])]
    write_csv(tmp_path / "t.csv", PageTable(["Model", "Model", "@n"], rows), private=False)
    assert (tmp_path / "t.csv").read_text().splitlines() == [
        "Model,Model-2,'@n,\"'@n, at least\"",
        "'=1+1,-0.5,,1200",
    ]


def results_of(task, scores, calibration=None):
    return Results(task, dict.fromkeys(scores, False), scores, {}, calibration)


def test_scores_with_reports_are_never_set_against_image_only_ones():
    scores = {
        "a": {"auc": 0.98, "auc_image_only": 0.6},
        "b": {"auc": 0.96, "auc_image_only": 0.8},
        "c": {"auc": 0.7, "auc_image_only": 0.7},
    }
    table = site_table(results_of(ClassifyTask(), scores))
    assert [row.name for row in table.rows if "worst" in row.marks] == ["a"]
    mean, *_, without = (
        row.cells[table.columns.index("AUC with reports") - 1] for row in table.rows
    )
    assert (mean.text, mean.note) == ("0.970", "2 of 3 sites") and without.values[""] is None


def test_sites_are_ranked_on_the_classes_that_they_all_score():
    scores = {
        "a": {"map50": 0.55, "ap50/easy": 0.9, "ap50/hard": 0.2},
        "b": {"map50": 0.8, "ap50/easy": 0.8, "ap50/hard": None},
    }
    rows = site_table(results_of(DetectTask(), scores)).rows
    assert [row.name for row in rows if "worst" in row.marks] == ["b"]


@pytest.mark.parametrize(
    ("unsure", "calibration", "words"),
    [
        ((0.9, 1.0), CALIBRATED, "The model answers unsure for 95% of findings without a report"),
        ((0.1, 0.9), CALIBRATED, "At b: The model answers unsure for 90%"),
        ((None, None), {"answers": {}}, "The model always answers unsure"),
        ((0.1, 0.3), CALIBRATED, ""),
    ],
)
def test_an_unsure_model_does_not_look_finished(unsure, calibration, words, capsys):
    scores = {
        site: {"auc_image_only": 0.7, "unsure_image_only": share}
        for site, share in zip("ab", unsure, strict=True)
    }
    results = results_of(ClassifyTask(), scores, calibration)
    show_results(results)
    show_cautions(results)
    first, *_, last = capsys.readouterr().out.strip().splitlines()
    assert first == "Mean of training sites: Image-only AUC is 0.700."
    assert last.startswith(f"Not ready for use. {words}") == bool(words)


def test_a_stored_comparisons_mean_leaves_out_the_sites_without_reports():
    def table(*values):
        figures = [{"value": v, "half_width": 0.03, "spread": None} for v in values]
        return {"sites": dict(zip("abc", figures[:3], strict=True)), "mean": figures[3]}

    def result(local, federated, lead):
        figures = {"local": table(*local), "federated": table(*federated)}
        return {"figures": figures, "lead": {"local": table(*lead)}}

    metrics = {
        "auc": result((0.9, 0.9, 0.6, 0.8), (0.9, 0.9, 0.75, 0.85), (0, 0, 0.15, 0.05)),
        "auc_image_only": result([0.6] * 4, [0.75] * 4, [0.15] * 4),
    }
    study = {"task": "classify", "sites": {site: {"role": "train"} for site in "abc"}}
    overall, *_, without = Compared({"study": study, "metrics": metrics}).answers()
    assert overall.text.splitlines()[1] == (
        "No clear difference: AUC with reports, at 2 of 3 sites, is 0.900 federated and 0.900 "
        "alone (gain +0.000, 95% interval \N{MINUS SIGN}0.021 to +0.021)."
    )
    assert without.text.startswith("Joining helped: image-only AUC") and "\n" not in without.text


def test_a_comparison_of_any_arms_has_a_page(toy_study, tmp_path):
    done = wardround.compare(toy_study, tmp_path / "out", ablations=True)
    assert_each_table_is_also_a_file(done.report)
    details, arms = done.details, done.arms
    whole = details["metrics"]["error"]
    for names, title, start in (
        ({"federated": "federated", "local": "local"}, "worth joining", done.answers["a"]),
        ({"federated": "new", "local": "old"}, "Which model is better", ""),
        ({"federated": "model"}, "How well does", "Error is"),
    ):
        kept = {
            kind: {new: whole[kind][old] for old, new in names.items() if old in whole[kind]}
            for kind in ("figures", "lead")
        }
        details |= {"run": None, "metrics": {"error": kept | {"matrix": []}}}
        (done.folder / "details.json").write_text(json.dumps(details))
        renamed = {new: arms[old] for old, new in names.items()}
        (done.folder / "comparison.json").write_text(json.dumps(renamed))
        page = wardround.write_report(done.folder).read_text()
        assert title in page and "Pooled" not in page
        answer = answers_of(details)[0]
        assert answer.site == "a" and answer.text.startswith(start) and "95%" in answer.text


def test_the_card_has_the_studys_name_date_and_owner(toy_study, tmp_path):
    keys = {"name": "Lines <b>", "owner": "Physics"}
    run = wardround.train(toy_study, tmp_path / "run", overrides=keys)
    card = (run.model / "README.md").read_text()
    assert re.search(r"Study: Lines \\<b\\>\n- Trained on: \d{4}-\d\d-\d\d\n- Owner: Physics", card)
    assert "Lines &lt;b&gt;, trained on" in run.report.read_text()
    assert "Physics" not in (run.model / "model.json").read_text()
    assert wardround.train(toy_study, run.folder, overrides={"name": "Other"}).finished
    assert terms_of(read_study(toy_study, keys), "a") == terms_of(read_study(toy_study), "a")
