"""`status`: how far a running or stopped study is."""

from pathlib import Path

from wardround.core.errors import InputError, some_of
from wardround.core.files import is_run
from wardround.report.status.reading import Status, read_status
from wardround.workflows import StrPath


def status(run: StrPath) -> Status:
    """Return the status of the study in `run`, which is the coordinator's folder or a site's.

    It only reads, and so never disturbs the run. Raises InputError if `run` holds no run.

        found = wardround.status("run")
        print(found.state, found.round, found.rounds, found.seconds_left)
    """
    folder = Path(run)
    if not folder.exists():
        raise InputError(f"There is no folder {folder}. Give the --out of train, serve or join.")
    if not is_run(folder):
        near = [
            str(other) for other in (*sorted(folder.glob("*/")), folder.parent) if is_run(other)
        ]
        hint = f"Try {some_of(near)}." if near else "Give the --out of train, serve or join."
        raise InputError(f"{folder} is not a run's folder. {hint}")
    try:
        return read_status(folder)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"The records in {folder} are damaged, or a later wardround's.") from error
