"""The commands that run a study across hospitals."""

import json
from pathlib import Path
from typing import Annotated

import typer

import wardround
from wardround.cli.arguments import Features, RunFolder, Settings, Study
from wardround.cli.console import timed_results
from wardround.cli.display import console, show_run
from wardround.cli.terminal_progress import TerminalProgress


def provision(
    study: Study,
    host: Annotated[str, typer.Option(help="The name at which the sites reach the coordinator.")],
    port: Annotated[int, typer.Option(help="The one port that the coordinator opens.")],
    out: Annotated[Path, typer.Option(metavar="KITS", help="The folder for the kits.")],
    settings: Settings = None,
    renew: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Renew a site's kit, or the coordinator's. Repeatable."),
    ] = None,
    days: Annotated[int, typer.Option(help="How long a new certificate lasts.")] = 360,
) -> None:
    """Make the certificates for a study across hospitals, or add to them."""
    wardround.provision(
        study,
        host,
        port,
        out,
        overrides=settings or (),
        renew=renew or (),
        days=days,
        progress=TerminalProgress(),
    )
    console().print(
        "Give each party its own folder, by a safe way: it holds a private key. Keep "
        f"{out / 'authority.pem'} to yourself, for adding sites and renewing. Each folder's "
        "data-protection.html is for that party's data protection officer, and holds no secret."
    )


def fetch(
    study: Study,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the encoders.")],
    settings: Settings = None,
) -> None:
    """Copy a study's pretrained encoders, to carry to machines without internet."""
    if copies := wardround.fetch(study, out, overrides=settings or ()):
        console().print(f"Wrote {', '.join(map(str, copies))}.")
        console().print(f"Carry {out} to each machine, and set WARDROUND_ENCODERS to it there.")
    else:
        console().print("This study needs no pretrained encoder.")


def serve(
    study: Study,
    kit: Annotated[Path, typer.Option(metavar="DIR", help="The kit KITS/coordinator.")],
    out: RunFolder,
    settings: Settings = None,
) -> None:
    """Coordinate a study across hospitals, or continue an unfinished run."""
    run = wardround.serve(study, kit, out, overrides=settings or (), progress=TerminalProgress())
    with timed_results():
        show_run(run)


def join(
    study: Study,
    kit: Annotated[Path, typer.Option(metavar="DIR", help="This site's kit.")],
    data: Annotated[Path, typer.Option(metavar="DIR", help="This site's data folder.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For state, logs and model; by default wardround-SITE."),
    ] = None,
    settings: Settings = None,
    cache: Features = None,
) -> None:
    """Take part in a study as one hospital, or continue to."""
    run = wardround.join(
        study, kit, data, out, overrides=settings or (), cache=cache, progress=TerminalProgress()
    )
    with timed_results():
        show_run(run)


def job(
    study: Study,
    out: Annotated[Path, typer.Option(metavar="JOB", help="The folder for the job.")],
) -> None:
    """Write a study as a job for an existing NVIDIA FLARE deployment."""
    from wardround.engines.job import CONTROLLER, EXECUTOR

    wardround.job(study, out)
    allowed = json.dumps({"format_version": 2, "class_allow_list": [CONTROLLER, EXECUTOR]})
    console().print(
        f"Wrote {out}. Before it is submitted, each party adds its class to class_allow_list in "
        "its kit's local/resources.json:\n"
        f'  the server: "{CONTROLLER}"\n'
        f'  each site:  "{EXECUTOR}"\n'
        "Each then starts FLARE with full paths in WARDROUND_STUDY and WARDROUND_OUT.\n"
        "For FLARE's simulator, give --threads the number of sites, and first save this line as "
        f"local/resources.json in its workspace:\n  {allowed}"
    )
