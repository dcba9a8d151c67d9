"""Every failure that a user can meet: what went wrong and where, and what to do about it.

Only `TransientError` is retried. Anything else stops the run.
"""

from collections.abc import Iterable
from difflib import get_close_matches


class CdcError(Exception):
    exit_status = 1

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(problem, remedy)
        self.problem = problem
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.problem}\n{self.remedy}"


class ConfigError(CdcError):
    """The project, or the way a command was called, is wrong."""

    exit_status = 2


class SourceError(CdcError):
    """A source cannot be read, or holds something that cannot be followed."""


class TransientError(SourceError):
    """A source failed in a way that may heal by itself, such as a lost connection."""


class WarehouseError(CdcError):
    """The warehouse cannot be opened or written."""


class QueryError(CdcError):
    """The warehouse rejected a statement because of its text or its data."""


class ModelError(CdcError):
    """One or more models could not be brought up to date. Capture is not affected."""


class Interrupted(CdcError):
    """A stop was requested before the work was done."""

    def __init__(
        self,
        problem: str = "Stopped before the work was done.",
        remedy: str = "Nothing is lost: run the command again to carry on.",
    ) -> None:
        super().__init__(problem, remedy)


def suggest(name: str, known: Iterable[str], otherwise: str) -> str:
    """A remedy for a name that does not exist: the nearest known one, if any is near."""
    nearest = get_close_matches(name, list(known), n=1)
    return f"Did you mean `{nearest[0]}`?" if nearest else otherwise
