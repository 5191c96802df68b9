"""The command that runs a model as a DICOM node."""

import signal
from pathlib import Path
from typing import Annotated

import typer

import wardround
from wardround.cli.arguments import Device, Model, Precision
from wardround.cli.terminal_progress import TerminalProgress
from wardround.node.settings import Settings, TlsDirection


def listen(
    model: Model,
    port: Annotated[int, typer.Option(help="The port that scans are sent to, such as 11112.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The node's folder.")],
    title: Annotated[str, typer.Option(help="The node's AE title.")] = Settings.title,
    allow: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TITLE@HOST",
            help="A caller that may send. Repeatable. Without it, any on this machine.",
        ),
    ] = None,
    send_to: Annotated[
        str | None, typer.Option(metavar="TITLE@HOST:PORT", help="The archive for the results.")
    ] = None,
    host: Annotated[
        str, typer.Option(help="The address to listen at; 0.0.0.0 for all of this machine's.")
    ] = Settings.address,
    modality: Annotated[
        list[str] | None,
        typer.Option(metavar="CODE", help="Answer only this modality, such as US. Repeatable."),
    ] = None,
    keep_days: Annotated[
        float, typer.Option(help="How long a scan is kept after its result.")
    ] = Settings.keep_days,
    quiet_seconds: Annotated[
        float, typer.Option(help="How long a CT series must go without a new slice.")
    ] = Settings.quiet_seconds,
    tls_cert: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The node's certificate.")
    ] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE", help="Its key.")] = None,
    tls_ca: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The certificates to trust.")
    ] = None,
    tls: Annotated[
        TlsDirection | None, typer.Option(help="Where to use them; by default, both ways.")
    ] = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Receive scans over DICOM, and send the model's results back."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    progress = TerminalProgress()
    try:
        wardround.listen(
            model,
            port,
            out,
            title=title,
            allow=allow or (),
            send_to=send_to,
            host=host,
            modality=modality or (),
            keep_days=keep_days,
            quiet_seconds=quiet_seconds,
            tls_cert=tls_cert,
            tls_key=tls_key,
            tls_ca=tls_ca,
            tls=tls,
            device=device,
            precision=precision,
            progress=progress,
        )
    except KeyboardInterrupt:
        progress.say("Stopped. The same command goes on with what is waiting.")
