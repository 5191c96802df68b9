"""Save and load the coordinator's state, and keep rounds.jsonl in step with it across crashes."""

import json
import os
from pathlib import Path

from wardround.core.errors import InputError
from wardround.core.files import read_json, write_json
from wardround.core.task import Json
from wardround.core.work import CoolDown
from wardround.federation.messages import Message
from wardround.federation.study_state import Candidate, GlobalModel, State, Validation


class Checkpoints:
    """A round's tensors are written first. The round counts once `latest.json` points at them."""

    def __init__(self, folder: Path, rounds_log: Path) -> None:
        self._folder = folder
        self._pointer = folder / "latest.json"
        self._handovers = folder / "handed-over.json"
        self._rounds_log = rounds_log

    @property
    def exist(self) -> bool:
        return self._pointer.exists()

    def save(self, state: State, record: Json, restarts: int = 0) -> None:
        self._folder.mkdir(exist_ok=True)
        Message({"sha256": state.model.sha256}, state.model.tensors).save(self._file(state.round))
        best = state.best
        latest: Json = {
            "round": state.round,
            "restarts": restarts,
            "usual_length": state.usual_length,
            "doubted": state.doubted,
            "validations": state.validations,
            "cool_down": state.cool_down and vars(state.cool_down),
            "best": best and {key: value for key, value in vars(best).items() if key != "model"},
            "line": json.dumps(record) + "\n",
            "line_start": self._rounds_log.stat().st_size if self._rounds_log.exists() else 0,
        }
        write_json(self._pointer, latest)
        self._complete_log(latest)
        needed = {self._file(state.round), self._file(best.round if best else state.round)}
        for file in set(self._folder.glob("round-*")) - needed:
            file.unlink()

    def load(self) -> State | None:
        if not self.exist:
            return None
        latest = read_json(self._pointer)
        self._complete_log(latest)
        best = latest["best"]
        chosen = Candidate(model=self._read(best["round"]), **best) if best else None
        return State(
            latest["round"],
            self._read(latest["round"]),
            chosen,
            latest.get("usual_length", 0),
            tuple(latest.get("doubted", ())),
            tuple(Validation(*one) for one in latest.get("validations", ())),
            CoolDown(**latest["cool_down"]) if latest.get("cool_down") else None,
        )

    def discard_if_before(self, restarts: int) -> None:
        """Drop a state from before the last restart, and put its rounds' log aside."""
        if self.exist and (latest := read_json(self._pointer)).get("restarts", 0) < restarts:
            if not (
                undone := self._rounds_log.with_name(f"undone-rounds-{restarts}.jsonl")
            ).exists():
                self._complete_log(latest)
                self._rounds_log.replace(undone)
            self._pointer.unlink()

    def handed_over(self) -> list[str]:
        """The sites that have the final model, and so will not call again."""
        return read_json(self._handovers) if self._handovers.exists() else []

    def note_handover(self, site: str) -> None:
        write_json(self._handovers, [*self.handed_over(), site])

    def _file(self, number: int) -> Path:
        return self._folder / f"round-{number}.safetensors"

    def _read(self, number: int) -> GlobalModel:
        file = self._file(number)
        damaged = InputError(f"{file} is missing or damaged. Train into a new folder.")
        try:
            stored = Message.decode(file.read_bytes())
        except (OSError, ValueError) as error:
            raise damaged from error
        model = GlobalModel(stored.tensors)
        if model.sha256 != stored.body["sha256"]:
            raise damaged
        return model

    def _complete_log(self, latest: Json) -> None:
        """Append whatever part of the last round's line is not there yet."""
        with self._rounds_log.open("ab") as log:
            written = max(0, log.tell() - latest["line_start"])
            log.write(latest["line"].encode()[written:])
            log.flush()
            os.fsync(log.fileno())
