"""The errors that reach a user as a message instead of a traceback."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec

SHOWN_PROBLEMS = 20


class WardroundError(Exception):
    """A failure with a known cause. The command line prints it and exits with 1."""


class DiskFullError(WardroundError, OSError):
    def __str__(self) -> str:
        return (
            f"{self.filename} cannot be written: the disk is full, or a quota is used up "
            f"({self.strerror}). Earlier files are whole. Make room, and run the command again."
        )


class InputError(WardroundError):
    """The user's input is wrong. The command line prints it and exits with 2."""

    def __init__(self, *problems: str, usable: object = None) -> None:
        super().__init__(*problems)
        #: All problems. The message shows only the first SHOWN_PROBLEMS.
        self.problems = problems
        #: The data that could be read despite the problems, for `check` to show.
        self.usable = usable

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return self.problems[0]
        lines = [f"{len(self.problems)} problems:", *self.problems[:SHOWN_PROBLEMS]]
        if len(self.problems) > SHOWN_PROBLEMS:
            lines.append(f"and {len(self.problems) - SHOWN_PROBLEMS} more")
        return "\n  ".join(lines)


class Problems(list[str]):
    """A list of problems in the user's input, collected so that reading can continue."""

    @contextmanager
    def gathered(self) -> Iterator[None]:
        """Catch an InputError from the block, and add its problems to this list."""
        try:
            yield
        except InputError as error:
            self.extend(error.problems)


@dataclass
class Remarks:
    """What reading has found so far. A problem stops the work, and a note is only shown."""

    problems: Problems = field(default_factory=Problems)
    notes: list[str] = field(default_factory=list)

    def count(self, names: Sequence[str], remark: str) -> None:
        """Add a note with the remark, the number of files and a few names, if there are any."""
        if names:
            self.notes.append(f"{remark} ({len(names)}): {some_of(names)}.")


def raise_problems(problems: Sequence[str], usable: object = None) -> None:
    """Raise one InputError for all problems, if any, so that users can fix them in one go."""
    if problems:
        raise InputError(*problems, usable=usable)


def require_extra(extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise InputError(
            f"This needs wardround's `{extra}` extra. Install wardround again as you did, with "
            f"[{extra}] after its folder or wheel. In a clone: pip install '.[{extra}]'"
        )


def some_of(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the closest known word, or lists them all."""
    choices = sorted(known)
    folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), folded, n=1)
    return f"Did you mean '{folded[nearest[0]]}'?" if nearest else f"Known: {', '.join(choices)}."
