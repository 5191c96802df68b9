"""What each site of a run is doing now. The run notes it in memory, and the watcher reads it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from wardround.core.progress import ShareDone
from wardround.core.task import Json
from wardround.federation.messages import Engine, header_of

_PREPARING = ("blind names", "compare names", "stray names", "describe", "prepare", "sums")
#: The plain word for each request. One that is not listed is shown by its own name.
_STAGES = dict.fromkeys((*_PREPARING, "rehearse"), "preparing") | {
    "admit": "taking in a late site",
    "train": "training",
    "validate": "validating",
    "audit": "auditing",
    "stop": "stopping",
    "test": "testing",
    "finish": "finishing",
    "compare": "comparing",
    "publish": "handing out the report",
}
_MASKING_STEPS = ("share", "mask", "unmask")


@dataclass
class _Work:
    #: The kind and the round of the request.
    request: tuple[str, int | None] | None = None
    #: Empty once the site has answered.
    doing: str = ""
    done: ShareDone = field(default_factory=ShareDone)


class Activity:
    def __init__(self, sites: Iterable[str]) -> None:
        self.stage = "starting"
        #: As `Engine.work_done`: None for a site that is not connected.
        self.work_done: Callable[[str], float | None] = lambda site: None
        self._work = {site: _Work() for site in sites}

    def asked(self, site: str, request: bytes) -> None:
        body, before = header_of(request)[0], self._work[site]
        ask = str(body.get("ask"))
        if ask not in _MASKING_STEPS:
            self.stage = _STAGES.get(ask, ask)
        work = _Work((ask, body.get("round")), "masking" if ask in _MASKING_STEPS else self.stage)
        if work.request == before.request:  # the site was restarted, and is asked again
            work.done = before.done
        self._work[site] = work

    def advanced(self, site: str, done: float) -> None:
        self._work[site].done.reach(done)

    def answered(self, site: str) -> None:
        self._work[site].doing = ""

    def state_of(self, site: str) -> Json:
        """Return the site's entry in status.json."""
        work, reported = self._work[site], self.work_done(site)
        work.done.reach(reported or 0)
        done = round(work.done.value, 2) if work.doing else None
        return {"connected": reported is not None, "doing": work.doing, "done": done or None}


class WatchedEngine:
    """An engine that notes each request and reply in an `Activity`."""

    def __init__(self, engine: Engine, activity: Activity) -> None:
        self._engine, self._activity = engine, activity
        activity.work_done = engine.work_done

    def send(self, site: str, request: bytes) -> None:
        self._engine.send(site, request)
        self._activity.asked(site, request)

    def receive(self) -> tuple[str, bytes] | None:
        if arrived := self._engine.receive():
            self._activity.answered(arrived[0])
        return arrived

    def work_done(self, site: str) -> float | None:
        return self._engine.work_done(site)
