"""How a command ends when it doesn't succeed."""

from enum import IntEnum


class Exit(IntEnum):
    REFUSED = 1
    USAGE = 2
    UNREACHABLE = 3
    NOT_ALLOWED = 4
    NOT_FOUND = 5
    NEEDS_ATTENTION = 6
    INTERRUPTED = 130


class Failure(Exception):
    def __init__(self, exit: Exit, message: str, code: str | None = None) -> None:
        """`code` is the API's, if the API refused."""
        super().__init__(message)
        self.exit = exit
        self.code = code
