"""The component that FLARE's server runs. It passes the sites' calls to the coordinator."""

import queue
import secrets
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

from nvflare.apis.controller_spec import ClientTask, Task
from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.shareable import Shareable, make_reply
from nvflare.apis.signal import Signal

from wardround.engines.job import CALL, COORDINATOR, GREET, TAKE_PART
from wardround.engines.job.endings import CannotStartError, Ending
from wardround.engines.job.party import Party
from wardround.engines.job.pipe import Pipe

# A site's executor calls every few seconds, whatever its process is doing.
_SILENT_SECONDS = 180
# How long the sites get to end by themselves, after a finished study and after a failure.
_SECONDS_TO_TIDY, _SECONDS_TO_LEAVE = 60, 5
_POLL_SECONDS = 0.2


@dataclass
class _Site:
    pipe: Pipe
    #: It goes with the site's task, which FLARE authenticates. A message could claim any name.
    secret: str = field(default_factory=secrets.token_hex)
    heard_at: float = field(default_factory=time.monotonic)
    turn: threading.Lock = field(default_factory=threading.Lock)


class JobController(Controller):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        #: The sites that are still in the job.
        self._sites: dict[str, _Site] = {}
        self._endings: queue.SimpleQueue[tuple[str, Ending]] = queue.SimpleQueue()

    def start_controller(self, fl_ctx: FLContext) -> None:
        fl_ctx.get_engine().register_aux_message_handler(CALL, self._on_call)

    def stop_controller(self, fl_ctx: FLContext) -> None:
        pass

    def control_flow(self, abort_signal: Signal, fl_ctx: FLContext) -> None:
        try:
            party = Party(COORDINATOR, [site.name for site in fl_ctx.get_engine().get_clients()])
        except CannotStartError as error:
            self.system_panic(error.ending.of(COORDINATOR), fl_ctx)
            return
        with party:
            self._start_sites(party, fl_ctx)
            while not (ending := party.wait(_POLL_SECONDS)):
                self._note_endings(party, fl_ctx)
                if abort_signal.triggered:
                    return
            patience = _SECONDS_TO_TIDY if ending is Ending.DONE else _SECONDS_TO_LEAVE
            deadline = time.monotonic() + patience
            while self._sites and time.monotonic() < deadline and not abort_signal.triggered:
                time.sleep(_POLL_SECONDS)
                self._note_endings(party, fl_ctx)
        if ending is not Ending.DONE:
            self.system_panic(ending.of(COORDINATOR), fl_ctx)

    def _start_sites(self, party: Party, fl_ctx: FLContext) -> None:
        """Give each site one task for the whole study. FLARE's polling then delays no round."""
        self._sites = {name: _Site(pipe) for name, pipe in party.pipes.items()}
        for name, site in self._sites.items():
            data = Shareable({"secret": site.secret})
            self.broadcast(Task(GREET, Shareable()), fl_ctx, [name])
            self.broadcast(Task(TAKE_PART, data, result_received_cb=self._on_end), fl_ctx, [name])

    def _on_call(self, topic: str, request: Shareable, fl_ctx: FLContext) -> Shareable:
        site = next((s for s in [*self._sites.values()] if s.secret == request.get("secret")), None)
        if site is None:
            return make_reply(ReturnCode.BAD_REQUEST_DATA)
        site.heard_at = time.monotonic()
        if "call" not in request:
            return Shareable()
        with site.turn, suppress(OSError):
            site.pipe.send(request["call"], request["content"])
            answer, content = site.pipe.receive()
            return Shareable({"answer": answer, "content": content})
        return Shareable({"over": True})

    def _on_end(self, client_task: ClientTask, fl_ctx: FLContext) -> None:
        ending = Ending.__members__.get(str(client_task.result.get("ending")), Ending.FAILED)
        self._endings.put((client_task.client.name, ending))

    def _note_endings(self, party: Party, fl_ctx: FLContext) -> None:
        for name, site in self._sites.items():
            if time.monotonic() - site.heard_at > _SILENT_SECONDS:
                self._endings.put((name, Ending.SILENT))
        while not self._endings.empty():
            name, ending = self._endings.get()
            if name not in self._sites:
                continue
            if ending is not Ending.DONE:
                party.note(ending.of(name))
                report = self.system_panic if ending is Ending.SWAPPED else self._log
                report(ending.of(name), fl_ctx)
            self._sites.pop(name).pipe.cut()

    def _log(self, text: str, fl_ctx: FLContext) -> None:
        self.log_error(fl_ctx, text, fire_event=False)
