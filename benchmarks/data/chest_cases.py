"""Make the sites of chest-cases.toml from the COVID-19 Image Data Collection.

python -m benchmarks.data.chest_cases DOWNLOAD

DOWNLOAD is a clone of its repository. Each case keeps its own licence and credit in cases.csv.
"""

from pathlib import Path

from PIL import Image, ImageOps

from benchmarks.data.common import grey, listed_sites, main, read_rows, save, write_rows

SHORTEST_SIDE = 256


def is_usable(row):
    """Whether it is a frontal radiograph with a diagnosis, notes and an open licence."""
    return (
        row["modality"] == "X-ray"
        and row["view"].startswith(("PA", "AP"))
        and row["finding"] not in ("", "todo", "Unknown")
        and row["clinical_notes"].strip()
        and row["license"].startswith("CC")
    )


def site_of(row):
    return next((site for site in ("radiopaedia", "eurorad") if site in row["url"]), "journals")


def prepare(download, out, sites=None):
    table = download["metadata.csv"]
    usable = list(filter(is_usable, read_rows(table)))
    for site, patients in (sites or listed_sites("chest-cases")).items():
        rows = []
        for row in (r for r in usable if site_of(r) == site and r["patientid"] in patients):
            image = grey(table.parent / row["folder"] / row["filename"])
            image = ImageOps.cover(image, (SHORTEST_SIDE,) * 2, Image.Resampling.LANCZOS)
            name = f"images/{len(rows):03}-{Path(row['filename']).stem}.jpg"
            rows.append(
                {
                    "image": save(image, out / site, name),
                    "patient_id": f"case-{row['patientid']}",
                    "report": " ".join(row["clinical_notes"].split()),
                    "covid19": int("COVID-19" in row["finding"]),
                    "licence": row["license"],
                    "url": row["url"],
                    "doi": row["doi"],
                    "credit": row["other_notes"],
                }
            )
        write_rows(out / site, rows)


if __name__ == "__main__":
    main("chest-cases", __doc__, prepare)
