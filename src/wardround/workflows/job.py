"""`job`: a study as a job for an existing NVIDIA FLARE deployment."""

from pathlib import Path

from wardround.core.study.reading import read_study
from wardround.workflows import StrPath


def job(study: StrPath, out: StrPath) -> Path:
    """Write a FLARE job for the `study`'s sites into the folder `out`, and return that folder.

    The job holds no code, setting or path: each party reads its own study file. Raises InputError
    for a wrong study, a site's name that FLARE cannot have, or an `out` that holds other files.

        folder = wardround.job("study.toml", out="job")
    """
    from wardround.engines.job.folder import write_job

    write_job(Path(out), read_study(Path(study), deployed=True).sites)
    return Path(out)
