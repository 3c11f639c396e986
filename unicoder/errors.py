"""The exceptions that users see."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """A fault in the input or the surroundings. Its message gives the cause and the remedy."""


class TransientError(UserError):
    """A fault that may pass by itself, so that a scheduler should try again."""


class StoppedError(TransientError):
    """A signal or the time limit has stopped a run, which saved first."""

    def __str__(self) -> str:
        return "the run has saved and stopped; the same call resumes it"


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: its likely spelling, or else all the names."""
    names = list(known)
    close = get_close_matches(word.lower(), names, n=1, cutoff=0.7)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(names)}"
