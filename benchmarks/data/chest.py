"""Make the sites of chest.toml from NIH's radiographs and Open-i's reports.

python -m benchmarks.data.chest DOWNLOAD

DOWNLOAD holds NIH's images and one Data_Entry_2017 table, and Open-i's NLMCXR_reports, unpacked.
The pairing is synthetic: each image gets the report of another patient, who has similar labels.
"""

import tomllib
from pathlib import Path
from xml.etree import ElementTree

from benchmarks.data.common import grey, listed_sites, main, read_rows, save, write_rows
from wardround.tasks.classify.labels.vocabularies import NIH

STUDY = Path(__file__).parents[1] / "studies" / "chest.toml"
LONGEST_SIDE = 256


def report_of(file):
    sections = {s.get("Label"): s.text or "" for s in ElementTree.parse(file).iter("AbstractText")}
    return " ".join(f"{sections.get('FINDINGS', '')} {sections.get('IMPRESSION', '')}".split())


def prepare(download, out, sites=None):
    labels = tomllib.loads(STUDY.read_text())["classify"]["labels"]
    table = {r["Image Index"]: r for r in read_rows(download.matching("Data_Entry_2017*.csv"))}
    for site, pairs in (sites or listed_sites("chest")).items():
        rows = []
        for name, report in (pair.split(":") for pair in pairs):
            image, stated = grey(download[f"{name}.png"], LONGEST_SIDE), table[f"{name}.png"]
            findings = set(stated["Finding Labels"].split("|"))
            row = {
                "image": save(image, out / site, f"images/{name}.jpg"),
                "patient_id": f"nih-{int(stated['Patient ID'])}",
                "report": report_of(download[f"{report}.xml"]),
                "openi_uid": f"CXR{report}",
            }
            rows.append(row | {n: int(bool(findings & set(NIH[n].split("|")))) for n in labels})
        write_rows(out / site, rows)


if __name__ == "__main__":
    main("chest", __doc__, prepare)
