"""What the scripts share that turn a public download into sites."""

import argparse
import csv
import fnmatch
import sys
import tempfile
import tomllib
from collections import defaultdict
from pathlib import Path

from PIL import Image

PREPARED = Path(__file__).parents[1] / "prepared"


def listed_sites(name):
    """Return the ids of each site's cases, as they were when the figures were measured."""
    lists = tomllib.loads((Path(__file__).parent / "lists" / f"{name}.toml").read_text())
    return {site: ids.split() for site, ids in lists.items()}


class Download:
    """An unpacked download. Its files are found by name, however deep they lie."""

    def __init__(self, folder):
        self.folder, self._by_name = folder, defaultdict(list)
        for path in sorted(folder.rglob("*", recurse_symlinks=True)):
            self._by_name[path.name].append(path)

    def __getitem__(self, name):
        return self._only(name, self._by_name.get(name, []))

    def matching(self, pattern):
        names = fnmatch.filter(self._by_name, pattern)
        return self._only(pattern, [path for name in names for path in self._by_name[name]])

    def _only(self, name, paths):
        if not paths:
            sys.exit(f"{self.folder} holds no {name}. Unpack the whole download there.")
        if len(paths) > 1 and len({path.read_bytes() for path in paths}) > 1:
            sys.exit(f"{paths[0]} and {paths[-1]} could both be {name}. Keep only the original.")
        return paths[0]


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_rows(site, rows):
    with (site / "cases.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def write_text(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def grey(path, longest_side=None):
    with Image.open(path) as stored:
        image = stored.convert("L")
    if longest_side:
        image.thumbnail((longest_side, longest_side), Image.Resampling.LANCZOS)
    return image


def save(image, site, name):
    """Save it under `name` in the site's folder, and return that name."""
    (site / name).parent.mkdir(parents=True, exist_ok=True)
    image.save(site / name, quality=90)
    return name


def main(name, description, prepare):
    """Call `prepare(download, out)`. The folder appears only once it is whole."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("download", type=Path)
    parser.add_argument("--out", type=Path, default=PREPARED / name)
    given = parser.parse_args()
    if given.out.exists():
        sys.exit(f"{given.out} exists. Remove it, or give another --out.")
    given.out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=given.out.parent) as scratch:
        prepare(Download(given.download), Path(scratch, name))
        Path(scratch, name).rename(given.out)
    print(f"The sites are in {given.out}.")
