import html
import json
import os
import re
import shutil
import subprocess

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import wardround
from wardround.core.figures import Plot
from wardround.report.charts import SiteCharts

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
HOSTILE = "<img src=x onerror=alert(1)>$\\frac{$"
# Runs in the browser, about the page in its frame.
PROBE = """<iframe width=%d height=900 src="%s" onload="
const page = this.contentDocument, all = name => [...page.querySelectorAll(name)];
document.body.textContent = JSON.stringify({
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  widths: all('svg, img').map(one => one.naturalWidth ?? one.getBBox().width),
  requests: this.contentWindow.performance.getEntriesByType('resource').map(one => one.name),
  answers: all('.answers li').map(one => one.innerText)})"></iframe>"""


def test_a_report_gives_each_sites_score_and_no_patient(detect_run, phantom_study):
    page = detect_run.report.read_text()
    for scores in detect_run.metrics["sites"].values():
        assert f"mAP50 is {scores['map50']:.3f}" in page
    assert "1.000 to" not in page
    assert "count as a patient each" not in page
    assert "Precision and recall" in page
    assert "://" not in page and "base64" not in page and "<script" not in page
    assert not any(path.stem in page for path in phantom_study.parent.rglob("*.png"))


def test_a_site_gets_its_own_worst_and_best_cases(detect_run, phantom_study):
    page = (detect_run.site("unseen") / "review.html").read_text()
    names = [path.name for path in (phantom_study.parent / "unseen").rglob("*.png")]
    assert page.count("<img") == 8 == sum(name in page for name in names)
    tallies = re.findall(r"(\d+) of (\d+) found, (\d+) wrong", page)
    f1 = [2 * int(right) / (int(right) + int(true) + int(wrong)) for right, true, wrong in tallies]
    assert f1[:4] == sorted(f1[:4]) and max(f1[:4]) <= min(f1[4:])


def test_a_site_with_too_few_patients_reports_nothing_but_is_told(small_phantom_study, tmp_path):
    keys = {"privacy.min_patients": 5}
    run = wardround.train(small_phantom_study, tmp_path, overrides=keys)
    assert json.loads((tmp_path / "details.json").read_text()) == {}
    assert run.report.read_text().count("No score") == 4
    assert "<img" in (run.site("north") / "review.html").read_text()


def test_what_a_site_sends_stays_text_in_a_chart():
    plot = Plot(title=HOSTILE, x_label=HOSTILE, y_label="", x=[HOSTILE], y=[1.0])
    svg = SiteCharts({"_north": False}).of_task({"_north": plot})
    assert "<img" not in svg and html.unescape(svg).count(f">{HOSTILE}</text>") == 3
    assert ">_north</text>" in svg


def test_a_lost_report_is_written_again_and_curves_reach_tensorboard(toy_study, tmp_path):
    run = wardround.train(toy_study, tmp_path / "run")
    page = run.report.read_text()
    assert len(re.findall(r"Error is [\d.]+ \(95% interval [\d.]+ to [\d.]+\), on 6 p", page)) == 3
    errors = {site: scores["error"] for site, scores in run.metrics["sites"].items()}
    assert re.findall(r'>(\w+) <span class="mark worst"', page) == [max(errors, key=errors.get)]
    run.report.unlink()
    assert wardround.train(toy_study, run.folder).report.read_text() == page
    for _ in range(2):
        wardround.write_report(run.folder, tensorboard=tmp_path / "events")
    events = EventAccumulator(str(tmp_path / "events" / "b")).Reload()
    lines = map(json.loads, (run.folder / "rounds.jsonl").read_text().splitlines())
    expected = [line["sites"]["b"]["validation"]["error"] for line in lines]
    assert [one.value for one in events.Scalars("validation/error")] == pytest.approx(expected)
    with pytest.raises(wardround.InputError, match="no finished run"):
        wardround.write_report(tmp_path)


def seen_in_browser(page, width, folder):
    (folder / "probe.html").write_text(PROBE % (width, page.as_uri()))
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--allow-file-access-from-files",
        "--dump-dom",
    ] + ["--no-sandbox"] * (os.geteuid() == 0)
    command = [CHROMIUM, *flags, f"--user-data-dir={folder}/profile", folder / "probe.html"]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.S)[1]))


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
@pytest.mark.parametrize(("page", "width"), [("comparison", 1200), ("run", 400), ("review", 1200)])
def test_pages_draw_in_a_browser(page, width, detect_run, toy_study, tmp_path):
    file = {"run": detect_run.report, "review": detect_run.site("north") / "review.html"}.get(page)
    file = file or wardround.compare(toy_study, tmp_path / "compared").report
    seen = seen_in_browser(file, width, tmp_path)
    assert seen["overflow"] == 0 and seen["requests"] == []
    assert len(seen["widths"]) >= 3 and min(seen["widths"]) > 200
    assert len(seen["answers"]) == {"comparison": 4, "run": 4, "review": 1}[page]
