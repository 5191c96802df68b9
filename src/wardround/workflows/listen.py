"""`listen`: run a model as a DICOM node."""

import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from wardround.core.errors import InputError, require_extra
from wardround.core.progress import Progress
from wardround.node.settings import (
    Settings,
    TlsDirection,
    addresses_of,
    callers_in,
    checked_title,
    destination_in,
    tls_context,
)
from wardround.workflows import StrPath

if TYPE_CHECKING:
    from wardround.core.runtime import DeviceChoice, PrecisionChoice


def listen(
    model: StrPath,
    port: int,
    out: StrPath,
    *,
    title: str = Settings.title,
    allow: Sequence[str] = (),
    send_to: str | None = None,
    host: str = Settings.address,
    modality: Sequence[str] = (),
    keep_days: float = Settings.keep_days,
    quiet_seconds: float = Settings.quiet_seconds,
    tls_cert: StrPath | None = None,
    tls_key: StrPath | None = None,
    tls_ca: StrPath | None = None,
    tls: TlsDirection | None = None,
    device: DeviceChoice = "auto",
    precision: PrecisionChoice = "auto",
    progress: Progress | None = None,
    stop: threading.Event | None = None,
) -> None:
    """Receive scans over DICOM, store their results in `out`, and send them to `send_to`.

    The arguments are the command's, which docs/listen.md describes. It returns once `stop` is
    set. Raises InputError for a wrong argument, and for a port or folder that is in use.

        wardround.listen("run/model", 11112, "node", send_to="PACS@192.0.2.7:104")
    """
    require_extra("listen", "pynetdicom")
    from wardround.node.running import run_node

    receiving_tls = sending_tls = None
    if tls or tls_cert or tls_key or tls_ca:
        if not (tls_cert and tls_key and tls_ca):
            raise InputError("TLS needs all of --tls-cert, --tls-key and --tls-ca.")
        files = Path(tls_cert), Path(tls_key), Path(tls_ca)
        receiving_tls = None if tls == "send" else tls_context(*files, receives=True)
        sending_tls = None if tls == "receive" else tls_context(*files, receives=False)
    settings = Settings(
        Path(out),
        port,
        address=addresses_of(host, "--host")[0],
        title=checked_title(title, "--title"),
        callers=callers_in(_listed(allow)),
        destination=None if send_to is None else destination_in(send_to),
        modalities=" ".join(_listed(modality)).upper().replace(",", " ").split(),
        keep_days=keep_days,
        quiet_seconds=quiet_seconds,
        receiving_tls=receiving_tls,
        sending_tls=sending_tls,
    )
    # -P keeps the working folder's files from shadowing libraries.
    worker = [sys.executable, "-P", "-m", "wardround.workflows.models.node_worker"]
    command = [*worker, str(Path(model)), device, precision]
    run_node(settings, command, progress or Progress(), stop or threading.Event())


def _listed(values: Sequence[str]) -> Sequence[str]:
    return [values] if isinstance(values, str) else values
