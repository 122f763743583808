"""One author's changes as records: a step for each new message, and one for the rest."""

from typing import NamedTuple

from unspool.formats.langgraph.typed import TypeTree, type_names
from unspool.values.diff import Change
from unspool.values.fields import lenient, without_nulls
from unspool.values.pointer import format_pointer
from unspool.values.types import MISSING, JsonObject


class Author(NamedTuple):
    node: str | None
    inferred: str | None = None
    task: str | None = None
    # The task's writes, as it made them.
    shown: JsonObject | None = None


def write_records(
    author: Author,
    changes: list[Change],
    conversation: str | None,
    types: TypeTree,
    *,
    inherited: bool,
) -> list[JsonObject]:
    """`inherited` marks the input of a subgraph, whose messages were said elsewhere."""
    spoken = [] if inherited else [each for each in changes if each.path[0] == conversation]
    groups = _message_groups(spoken)
    rest = [each for each in changes if inherited or each.path[0] != conversation]
    if rest or (author.task is not None and not groups):
        groups.append(rest)
    common = {
        "type": "write",
        "node": author.node,
        "task": author.task,
        "inferred": author.inferred,
    }
    records = []
    for group in groups:
        record = without_nulls(common) | {"ops": [change.as_op() for change in group]}
        if any(change.path[0] == conversation for change in group):
            record["conversation"] = format_pointer([str(conversation)])
        written = (change.path for change in group if change.after is not MISSING)
        if names := dict(pair for path in written for pair in type_names(types, path)):
            record["types"] = names
        records.append(record)
    if groups and groups[-1] is rest:
        shown = (author.shown or {}).get("writes", ())
        records[-1] |= without_nulls(
            {
                "writes": [write for write in shown if write[0] != conversation] or None,
                "call_id": _only_call_answered(spoken),
                "inherited": inherited or None,
            }
        )
    return records


def _message_groups(changes: list[Change]) -> list[list[Change]]:
    groups: list[list[Change]] = []
    for change in changes:
        last = groups[-1][-1] if groups else None
        starts_list = last is not None and len(last.path) == 1 and last.after == []
        if last is not None and (starts_list or not (_adds(last) or _adds(change))):
            groups[-1].append(change)
        else:
            groups.append([change])
    return groups


def _adds(change: Change) -> bool:
    return len(change.path) == 2 and change.before is MISSING


def _only_call_answered(spoken: list[Change]) -> str | None:
    """A tool that updates the state returns its result in the same write."""
    return lenient(spoken[0].after, "tool_call_id", str) if len(spoken) == 1 else None
