"""Exceptions with user-facing messages."""

MAX_CONSECUTIVE_FAILURES = 12


class DistractorError(Exception):
    exit_code = 1


class BadInputError(DistractorError):
    """The data, the reader, the settings or the run directory is invalid."""

    exit_code = 2


class WorkFailedError(DistractorError):
    """The input is valid, but the computation failed."""


class RunAbortedError(WorkFailedError):
    """A failure that would recur for every remaining question, so the run stops immediately."""


class NotAttemptedError(WorkFailedError):
    """A job was skipped after too many consecutive failures."""
