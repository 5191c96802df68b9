"""All that a job says in FLARE's logs: fixed sentences, with a party's name and nothing else."""

from enum import Enum

from wardround.core.errors import WardroundError


class Ending(Enum):
    """Why a party has left the job. A site tells the server only the member's name."""

    DONE = "is done."
    FAILED = "has stopped with an error. WARDROUND_OUT/{party}.log on its machine says why."
    STOPPED = "was stopped, as the job is ending."
    REPLACED = "has left this job for a newer one."
    SILENT = "has not been heard for minutes. Submit the job again once it is connected."
    NO_STUDY = "needs WARDROUND_STUDY, its study file's full path. Set it before starting FLARE."
    NO_OUT = "needs WARDROUND_OUT, its folder's full path. Set it before starting FLARE."
    UNWRITABLE = "cannot write into the folder WARDROUND_OUT."
    SWAPPED = (
        "cannot run, as the simulator swaps its clients in and out. Give it a thread for each "
        "site: --threads must be their number."
    )

    def of(self, party: str) -> str:
        return f"wardround: '{party}' {self.value.format(party=party)}"


class CannotStartError(WardroundError):
    def __init__(self, ending: Ending) -> None:
        super().__init__(ending)
        self.ending = ending
