"""What a `classify` model answers when every report of a labelled folder is replaced by one text.

python -m benchmarks.scores.classify_reports RUN/model FOLDER
"""

import argparse
import csv
import tempfile
from pathlib import Path
from statistics import fmean

import wardround
from wardround.core.progress import Silent
from wardround.imaging.tables import write_table

TEXTS = (
    "",
    "Report pending",
    "Kein Pneumothorax. Herz normal groß.",
    "Large right pneumothorax",
    "The previously seen pneumothorax has resolved",
)
SHOWN = ("Pneumothorax", "Pleural Effusion")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path)
    given = parser.parse_args()
    with (given.folder / "cases.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    print("| Report | Read | True findings called absent |", " | ".join(SHOWN), "|")
    for text in (None, *TEXTS):
        with tempfile.TemporaryDirectory() as name:
            (table := Path(name, "in/cases.csv")).parent.mkdir()
            (table.parent / "images").symlink_to(given.folder.resolve() / "images")
            reports = [row | {"report": row["report"] if text is None else text} for row in rows]
            write_table(table, ["image", "report"], reports)
            found = wardround.predict(given.model, table, Path(name, "out"), progress=Silent())
        answers = [
            result[f"answer/{label}"]
            for row, result in zip(rows, found.results, strict=True)
            for label, value in row.items()
            if value == "1" and f"answer/{label}" in result and label != "No Finding"
        ]
        cells = [
            f"{sum(r[f'answer/{label}'] == 'present' for r in found.results)} present, "
            f"mean {fmean(r[label] for r in found.results):.2f}"
            for label in SHOWN
        ]
        read = sum(result["report_used"] for result in found.results)
        title = "Their own" if text is None else text or "None"
        missed = f"{answers.count('absent')} of {len(answers)}"
        print(f"| {title} | {read} | {missed} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
