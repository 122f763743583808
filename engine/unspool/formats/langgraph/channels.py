"""The names that LangGraph reserves."""

START = "__start__"
SENDS = "__pregel_tasks"
ROOT = "__root__"
TRIGGER = "branch:to:"
# Until 0.3, also `branch:SOURCE:CONDITION:NODE`, `start:NODE`, and a channel named for each node.
BRANCH = "branch:"
ENTRY = "start:"
JOIN = "join:"

ERROR = "__error__"
INTERRUPT = "__interrupt__"
RESUME = "__resume__"
RETURN = "__return__"
# Written by a task that has not finished.
INCIDENTS = (ERROR, INTERRUPT, RESUME, "__error_source_node__", "__scheduled__")

# Holds what the caller sent with a `Command`.
CALLER_TASK = "00000000-0000-0000-0000-000000000000"


def is_state(channel: str) -> bool:
    reserved = channel in (START, SENDS, RETURN, "__no_writes__", *INCIDENTS)
    return not reserved and not channel.startswith((BRANCH, ENTRY, JOIN))
