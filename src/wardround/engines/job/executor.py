"""The component that FLARE runs at a site. It passes the site's calls to FLARE's server."""

from contextlib import suppress
from typing import Any

from nvflare.apis.executor import Executor
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal

from wardround.engines.calls import BEAT_SECONDS, SILENCE_SECONDS
from wardround.engines.job import CALL, GREET
from wardround.engines.job.endings import CannotStartError, Ending
from wardround.engines.job.party import Party

_SERVER = "server"


class JobExecutor(Executor):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._greeted = False

    def execute(
        self, task_name: str, shareable: Shareable, fl_ctx: FLContext, abort_signal: Signal
    ) -> Shareable:
        if task_name == GREET:
            self._greeted = True
            return Shareable()
        name = fl_ctx.get_identity_name()
        try:
            # A simulator with too few threads starts a new process for each task. This one would
            # keep its thread for the whole study, and the other sites would never get to run.
            if not self._greeted:
                raise CannotStartError(Ending.SWAPPED)
            with Party(name, [name]) as party:
                ending = _relay(party, shareable["secret"], fl_ctx, abort_signal)
        except CannotStartError as error:
            ending = error.ending
        if ending not in (Ending.DONE, Ending.STOPPED):
            self.log_error(fl_ctx, ending.of(name), fire_event=False)
        return Shareable({"ending": ending.name})


def _relay(party: Party, secret: str, fl_ctx: FLContext, abort_signal: Signal) -> Ending:
    def ask_server(**fields: Any) -> Any:
        request = Shareable({"secret": secret, **fields})
        replies = fl_ctx.get_engine().send_aux_request(
            [_SERVER], CALL, request, SILENCE_SECONDS, fl_ctx, optional=True
        )
        return replies.get(_SERVER, {})

    [pipe] = party.pipes.values()
    with suppress(OSError):  # the process has exited
        while not abort_signal.triggered:
            if not pipe.wait(BEAT_SECONDS):
                ask_server()  # a sign of life, as reading the data may take long
                continue
            call, content = pipe.receive()
            reply = ask_server(call=call, content=content)
            if "over" in reply:
                break
            pipe.send({"answer": reply.get("answer")}, reply.get("content", b""))
    pipe.cut()
    while not (ending := party.wait(0.2)):
        if abort_signal.triggered:
            return Ending.STOPPED
    return ending
