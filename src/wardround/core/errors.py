"""The errors that reach a user as a message instead of a traceback."""

import difflib
from collections.abc import Iterable, Sequence

SHOWN_PROBLEMS = 20


class WardroundError(Exception):
    """A failure with a known cause. The command line prints it and exits with 1."""


class InputError(WardroundError):
    """The user's input is wrong. The command line prints it and exits with 2."""


def raise_problems(problems: Sequence[str]) -> None:
    """Report many faults at once, so that users do not mend them one run at a time."""
    if len(problems) == 1:
        raise InputError(problems[0])
    if problems:
        lines = [f"{len(problems)} problems:", *problems[:SHOWN_PROBLEMS]]
        if len(problems) > SHOWN_PROBLEMS:
            lines.append(f"and {len(problems) - SHOWN_PROBLEMS} more")
        raise InputError("\n  ".join(lines))


def some_of(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else all of them."""
    choices = sorted(known)
    folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), folded, n=1)
    return f"Did you mean '{folded[nearest[0]]}'?" if nearest else f"Known: {', '.join(choices)}."
