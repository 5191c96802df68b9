"""What the coordinator and a site do in a FLARE job. Each writes into its own folder of `out`."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from wardround.core.errors import InputError, WardroundError, suggest
from wardround.core.progress import Progress
from wardround.core.study.reading import read_study
from wardround.engines.job import COORDINATOR
from wardround.engines.job.ends import JobCaller, JobSwitchboard
from wardround.engines.job.pipe import Pipe
from wardround.workflows.deployment.coordinating import coordinate
from wardround.workflows.deployment.taking_part import take_part
from wardround.workflows.runs.run_folder import Run


def coordinate_job(study: Path, out: Path, pipes: Mapping[str, Pipe], progress: Progress) -> Run:
    settings = read_study(study, deployed=True)
    deadline = settings.federation.deadline_seconds
    open_engine = partial(JobSwitchboard, pipes, deadline, progress=progress)
    return coordinate(settings, out / COORDINATOR, open_engine, progress)


def take_part_in_job(study: Path, out: Path, name: str, pipe: Pipe, progress: Progress) -> Run:
    settings = read_study(study, deployed=True, here=[name])
    if name not in settings.sites:
        raise InputError(
            f"FLARE calls this site '{name}', and {study} has no such site. "
            f"{suggest(name, settings.sites)}"
        )
    connect = partial(JobCaller, name, pipe, progress=progress)
    run = take_part(settings, name, out / name, connect, progress)
    if not run.finished:
        raise WardroundError("The coordinator has left the job before this site got a model.")
    return run
