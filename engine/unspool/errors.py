"""Every error that unspool raises on purpose."""


class UnspoolError(Exception):
    """The base of all unspool errors. The message is one line, fit to show to a user."""


class SourceError(UnspoolError):
    """A source cannot be read, or no longer holds what was read from it."""


class OverLimit(SourceError):
    """A source is past one of the limits on input."""


class DatabaseLocked(SourceError):
    """Another program holds a lock that reading needs, so a later try may succeed."""


class UnreadableLine(SourceError):
    """A line past which its source cannot be read."""

    def __init__(self, line: int | None, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")
        self.line = line
        self.cause = cause


class BadRecord(UnspoolError, ValueError):
    """A record is not JSON, or lacks what its format requires."""


class PatchError(UnspoolError):
    """A patch does not apply. `kind` is a stable name for the cause."""

    def __init__(self, message: str, kind: str = "invalid_operation") -> None:
        super().__init__(message)
        self.kind = kind
        self.op_index: int | None = None


class BadPointer(UnspoolError, ValueError):
    """Text that is not an RFC 6901 pointer."""


class MissingValue(UnspoolError, LookupError):
    """A well-formed pointer names nothing."""


class PositionError(UnspoolError, IndexError):
    """A step, patch, line, turn or checkpoint that the thread does not have."""


class ThreadChoiceError(UnspoolError, LookupError):
    """A thread id matches no thread, or several."""


class QueryError(UnspoolError, ValueError):
    """A query does not parse. `column` counts from 1."""

    def __init__(self, reason: str, column: int) -> None:
        super().__init__(f"bad query at column {column}: {reason}")
        self.reason = reason
        self.column = column


class Refusal(UnspoolError):
    """A fork, chat or restore that would break a rule or lose data."""


class FormatWarning(UserWarning):
    """A format could not be loaded, or raised outside any log, and is passed over."""


def describe_os_error(error: OSError) -> str:
    cause = error.strerror or str(error)
    return cause[0].lower() + cause[1:]
