"""`provision`: the kits that are carried to the hospitals before a study starts."""

import ipaddress
import re
from collections.abc import Collection
from pathlib import Path

from wardround.core.errors import InputError, suggest
from wardround.core.files import holds_files, make_folder
from wardround.core.progress import Progress
from wardround.core.registry import find_task
from wardround.core.study.reading import Overrides, read_study
from wardround.report.sheet.page import SHEET_FILE, Sheet
from wardround.workflows import StrPath

AUTHORITY = "authority.pem"
MAX_DAYS = 3650
_HOST_NAME = re.compile(r"([A-Za-z0-9_-]{1,63}\.)*[A-Za-z0-9_-]{1,63}\.?")


def provision(
    study: StrPath,
    host: str,
    port: int,
    out: StrPath,
    *,
    overrides: Overrides = (),
    renew: Collection[str] = (),
    days: int = 360,
    progress: Progress | None = None,
) -> dict[str, Path]:
    """Make a kit in `out` for the coordinator and each of the `study`'s sites. Return the folders.

    Sites will connect to `host` and `port`, and new kits last `days`. An existing kit keeps its key
    unless it is named in `renew` or is about to expire. `overrides` replaces keys of the study.
    Each kit also gets a current sheet for the data protection officer.
    Raises InputError for a wrong study, address or name, or an `out` that holds other files.

        kits = wardround.provision("study.toml", "study.example.org", 8443, out="kits")
    """
    from wardround.engines.flare import kits

    progress, folder = progress or Progress(), Path(out)
    settings = read_study(Path(study), overrides, deployed=True)
    sites, task = settings.sites, find_task(settings.task)
    _check_address(host, port)
    if not 1 <= days <= MAX_DAYS:
        raise InputError(f"--days must be from 1 to {MAX_DAYS}, not {days}.")
    if taken := [site for site in sites if site.casefold() in (kits.COORDINATOR, AUTHORITY)]:
        raise InputError(f"Rename the site '{taken[0]}': {folder} needs that name for itself.")
    parties = {kits.COORDINATOR: None} | {site: site for site in sites}
    if unknown := [name for name in renew if name not in parties]:
        raise InputError(f"There is no kit '{unknown[0]}' to renew. {suggest(unknown[0], parties)}")
    if holds_files(make_folder(folder, private=True)) and not (folder / AUTHORITY).exists():
        raise InputError(
            f"{folder} is not empty, and has no {AUTHORITY}. Put that file back to add to these "
            "kits, or choose a new folder for --out."
        )

    authority = kits.Authority(folder / AUTHORITY)
    for name, site in parties.items():
        record = kits.KitRecord(site=site, host=host, port=port)
        keep = kits.is_kit(folder / name) and name not in renew
        kit = kits.read_kit(folder / name) if keep else None
        if kit is None or kit.expires_soon:
            kit, change = authority.issue(folder / name, record, days), "new"
        elif kit.record != record:
            kit, change = kits.write_record(folder / name, record), "new address"
        else:
            change = "unchanged"
        sheet = Sheet(settings, task, Path(study), site, {})
        if sheet.write(folder / name / SHEET_FILE) and change == "unchanged":
            change += f" but for its {SHEET_FILE}"
        progress.say(f"{kit.folder}: {change}, valid until {kit.expires:%Y-%m-%d}")
    return {name: folder / name for name in parties}


def _check_address(host: str, port: int) -> None:
    if not 1 <= port <= 65535:
        raise InputError(f"--port must be from 1 to 65535, not {port}.")
    try:
        usable = not ipaddress.ip_address(host).is_unspecified
    except ValueError:
        usable = bool(_HOST_NAME.fullmatch(host))
    if not usable:
        raise InputError(
            "--host takes the name or address at which the sites reach the coordinator, such as "
            f"study.example.org, with no scheme or port. '{host}' is not one."
        )
