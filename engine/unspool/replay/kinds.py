"""The kinds of step. A timeline keeps one byte for each step."""

START = 0
MESSAGE = 1
CALL = 2  # A tool call, or a message that makes some.
RESULT = 3
PATCH = 4  # These and FAILED_PATCH are what `patch:I` counts.
SNAPSHOT = 5
CHECKPOINT = 6
RESTORE = 7
EVENT = 8
DELTA = 9  # A streamed piece; a run of them is drawn as one row.
REQUEST = 10
NOTE = 11
UNKNOWN = 12
ERROR = 13
# The engine sets the rest itself.
FAILED_PATCH = 14
DAMAGED = 15
MARKER = 16

NAMES = (
    "start",
    "message",
    "call",
    "result",
    "patch",
    "snapshot",
    "checkpoint",
    "restore",
    "event",
    "delta",
    "request",
    "note",
    "unknown",
    "error",
    "error",
    "error",
    "marker",
)
