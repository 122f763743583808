"""Reducers that several kinds of channel have alike."""

from unspool.formats.ahp import progress
from unspool.formats.ahp.reducers.reduction import ARCHIVED, READ, Reducer, Reduction
from unspool.values.fields import required

DIRECTORIES = ("workingDirectories",)


def change_config(edit: Reduction) -> None:
    values = required(edit.action, "config", dict)
    if edit.state.get(("config",)) is None:
        return
    if edit.action.get("replace") or edit.state.get(("config", "values")) is None:
        edit.put(("config", "values"), values)
    else:
        # These are the user's own values, among which null is one.
        for key, value in values.items():
            edit.state.set(("config", "values", key), value)


def change_chat_config(edit: Reduction) -> None:
    """Unlike a session, a chat that has no configuration gets one."""
    if edit.state.get(("config",)) is None:
        edit.put(("config",), {})
    change_config(edit)


def move_chat(edit: Reduction) -> None:
    edit.put(("provider",), edit.action.get("provider"))
    schema = edit.action.get("schema")
    if edit.state.get(("config",)) is not None:
        edit.put(("config", "schema"), schema)
    elif schema is not None:
        edit.put(("config",), {"schema": schema, "values": {}})
    progress.note_settings(edit.doc)


def _flag(field: str, bit: int) -> Reducer:
    return lambda edit: edit.change_status(bit, bit if required(edit.action, field, bool) else 0)


def _add_directory(edit: Reduction) -> None:
    if edit.text("directory") not in edit.items(DIRECTORIES):
        edit.append(DIRECTORIES, edit.text("directory"))


def _remove_directory(edit: Reduction) -> None:
    directory, listed = edit.text("directory"), edit.items(DIRECTORIES)
    if directory in listed:
        edit.remove_at((*DIRECTORIES, listed.index(directory)))


CHAT_AND_SESSION: dict[str, Reducer] = {
    "activityChanged": lambda edit: edit.put(edit.header("activity"), edit.action.get("activity")),
    "changesetsChanged": lambda edit: edit.put(("changesets",), edit.action.get("changesets")),
    "isReadChanged": _flag("isRead", READ),
    "isArchivedChanged": _flag("isArchived", ARCHIVED),
    "workingDirectorySet": _add_directory,
    "workingDirectoryRemoved": _remove_directory,
}
