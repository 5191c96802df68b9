"""The folder that FLARE's admin submits. It names the sites and our two components, and no more."""

from collections.abc import Collection
from pathlib import Path

from nvflare.apis.utils.format_check import name_check

from wardround.core.errors import InputError, raise_problems
from wardround.core.files import holds_files, make_folder, read_json, write_json
from wardround.engines.job import CONTROLLER, COORDINATOR, EXECUTOR, GREET, TAKE_PART

_NAME = "wardround"


def write_job(folder: Path, sites: Collection[str]) -> None:
    raise_problems([problem for site in sites if (problem := _fault_in_name(site))])
    if holds_files(make_folder(folder)) and not _is_job(folder):
        raise InputError(f"{folder} is not empty, and is not a job. Choose a new folder for --out.")
    meta = {
        "name": _NAME,
        "deploy_map": {"app": ["server", *sites]},
        "mandatory_clients": list(sites),
        "min_clients": 1,
        "resource_spec": {},
    }
    server = {
        "format_version": 2,
        "server": {"task_request_interval": 0.5},
        "workflows": [{"id": _NAME, "path": CONTROLLER, "args": {}}],
    }
    client = {
        "format_version": 2,
        "executors": [{"tasks": [GREET, TAKE_PART], "executor": {"path": EXECUTOR, "args": {}}}],
    }
    write_json(folder / "meta.json", meta)
    write_json(make_folder(folder / "app/config") / "config_fed_server.json", server)
    write_json(folder / "app/config/config_fed_client.json", client)


def _is_job(folder: Path) -> bool:
    meta = read_json(folder / "meta.json") if (folder / "meta.json").is_file() else None
    return isinstance(meta, dict) and meta.get("name") == _NAME


def _fault_in_name(site: str) -> str | None:
    if site.casefold() in (COORDINATOR, "server"):
        return f"Rename the site '{site}': a job needs that name for itself."
    if name_check(site, "client")[0]:
        return (
            f"Give the site '{site}' the name of its FLARE client. Such names have only A to Z, "
            "a to z, digits, - and _."
        )
    return None
