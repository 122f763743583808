"""Actions on a changeset and on its annotations."""

from unspool.formats.ahp import versions
from unspool.formats.ahp.reducers.reduction import Reducer, Reduction, by, remover, setter, upserter
from unspool.values.fields import required, without_nulls
from unspool.values.types import KeyPath

_FILES = ("files",)


def _set_status(edit: Reduction, holder: KeyPath = ()) -> None:
    status = edit.text("status")
    error = edit.action.get("error") if status == "error" else None
    edit.merge(holder, {"status": status, "error": error})


def _set_operation_status(edit: Reduction) -> None:
    if found := edit.find(("operations",), "id", edit.text("operationId")):
        _set_status(edit, found)


def _review_files(edit: Reduction) -> None:
    reviewed = required(edit.action, "reviewed", bool)
    for file_id in required(edit.action, "files", list):
        for at in edit.positions(_FILES, by("id"), file_id):
            edit.put((*_FILES, at, "reviewed"), reviewed)


def _set_content(edit: Reduction) -> None:
    action = edit.action
    edit.put(_FILES, required(action, "files", list))
    if edit.version < versions.NO_CLOCK:
        edit.put(("error",), action.get("error"))
    edit.merge((), without_nulls({"operations": action.get("operations")}))


def _annotation(edit: Reduction) -> KeyPath | None:
    return edit.find(("annotations",), "id", edit.text("annotationId"))


def _update_annotation(edit: Reduction) -> None:
    if found := _annotation(edit):
        fields = ("turnId", "origin", "resource", "range", "resolved")
        edit.merge(found, without_nulls({field: edit.action.get(field) for field in fields}))


def _set_entry(edit: Reduction) -> None:
    if found := _annotation(edit):
        edit.upsert((*found, "entries"), "id", required(edit.action, "entry", dict))


def _remove_entry(edit: Reduction) -> None:
    if found := _annotation(edit):
        edit.remove((*found, "entries"), "id", edit.text("entryId"))


CHANGESET: dict[str, Reducer] = {
    "fileSet": upserter("files", "file"),
    "fileRemoved": remover("files", "fileId"),
    "cleared": lambda edit: edit.put(_FILES, []),
    "filesReviewChanged": _review_files,
    "contentChanged": _set_content,
    "statusChanged": _set_status,
    "operationStatusChanged": _set_operation_status,
    "operationsChanged": setter("operations"),
}

ANNOTATIONS: dict[str, Reducer] = {
    "set": upserter("annotations", "annotation"),
    "removed": remover("annotations", "annotationId"),
    "updated": _update_annotation,
    "entrySet": _set_entry,
    "entryRemoved": _remove_entry,
}
