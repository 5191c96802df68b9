"""A run's curves, as TensorBoard's event files."""

from pathlib import Path

from wardround.core.errors import require_extra
from wardround.core.files import make_folder
from wardround.report.run_record import read_rounds

_CURVES = ("loss", "weight", "uncertainty", "epsilon", "bytes_up")


def write_curves(run: Path, out: Path) -> None:
    require_extra("tensorboard", "tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    rounds = read_rounds(run)
    for site in sorted({site for line in rounds for site in line["sites"]}):
        # purge_step=0 makes TensorBoard drop what an earlier call wrote.
        with SummaryWriter(make_folder(out / site), purge_step=0) as events:
            for line in rounds:
                entry = line["sites"].get(site, {})
                values = {name: entry.get(name) for name in _CURVES}
                values |= {f"validation/{m}": v for m, v in entry.get("validation", {}).items()}
                for name, value in values.items():
                    if value is not None:
                        events.add_scalar(name, value, line["round"])
