"""The error types whose messages are meant for the user."""

HANG_EXIT_CODE = 70  # of a process whose simulator hung, and could not be interrupted


class RingsparError(Exception):
    """An error that the user can act on. Commands print its message as one line."""


class RunFailedError(RingsparError):
    """`cause` is the error in the run's status."""

    def __init__(self, cause: str | None) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"the run failed: {self.cause}"
