"""The run state of a chat or session: its status, model, usage and outcome."""

from collections.abc import Sequence

from unspool.formats.ahp.messages import error_of, prompt_in
from unspool.formats.ahp.wire import header_of, objects_in
from unspool.model.usage import token_usage
from unspool.replay.doc import Doc
from unspool.values.fields import lenient, without_nulls
from unspool.values.types import Json

_OUTCOMES = {"complete": "Completed", "cancelled": "Cancelled", "error": "Failed"}
# By a chat's activity bits. A session takes the first that any of its chats has.
_ACTIVITIES = {24: "Waiting", 8: "CallingModel", 2: "Failed"}
_UNREPORTED = (None, None, None)
_USAGE_FIELDS = ("inputTokens", "outputTokens", "cacheReadTokens")


def note_snapshot(doc: Doc, turns: Sequence[Json], active: Json, copied: int) -> None:
    """The first `copied` turns are a fork's copies of its origin's."""
    note_settings(doc)
    for number, turn in enumerate((*turns, active)):
        note_model(doc, turn)
        count_usage(doc, turn, is_copy=number < copied)
        note_outcome(doc, turn)
    doc.scratch.set(("busy_chats",), no_busy_chats())
    for chat in objects_in(doc.state.value, "chats"):
        note_chat(doc, lenient(chat, "resource", str) or "", chat)
    if message := lenient(doc.state.value.get("creationError"), "message", str):
        doc.update_run(last_error=message)


def note_settings(doc: Doc) -> None:
    header = header_of(doc.state.value)
    model, provider = lenient(header.get("model"), "id", str), lenient(header, "provider", str)
    doc.update_run(**without_nulls({"provider": provider, "model": model}))


def note_model(doc: Doc, turn: Json) -> None:
    """The model that answered, or else the one that was asked for."""
    asked = lenient(lenient(prompt_in(turn), "model", dict), "id", str)
    if model := lenient(lenient(turn, "usage", dict), "model", str) or asked:
        doc.update_run(model=model)


def is_fork(state: Json) -> bool:
    return lenient(state.get("origin"), "kind", str) == "fork"


def count_usage(doc: Doc, turn: Json, *, is_report: bool = False, is_copy: bool = False) -> None:
    """A report replaces the turn's earlier one, except that Codex reports each call by itself.

    A truncation gives no tokens back.
    """
    usage, path = lenient(turn, "usage", dict), ("counted", lenient(turn, "id", str) or "")
    is_codex = "codex" in (doc.run.provider, (doc.run.session_id or "").partition(":")[0])
    earlier = _UNREPORTED if is_codex and is_report else doc.scratch.get(path, _UNREPORTED)
    reported = (lenient(usage, field, int) for field in _USAGE_FIELDS)
    counts = tuple(old if new is None else new for old, new in zip(earlier, reported, strict=True))
    if counts == earlier:
        return
    doc.scratch.set(path, counts)
    if is_copy:
        return
    if is_codex:
        doc.add_usage(token_usage(*counts[:2], cached_input_tokens=counts[2]))
        return
    sent, received, cached = (
        None if new is None else new - (old or 0) for old, new in zip(earlier, counts, strict=True)
    )
    doc.add_usage(token_usage(sent, received, cache_read_input_tokens=cached))


def note_outcome(doc: Doc, turn: Json) -> None:
    if outcome := lenient(turn, "state", str):
        error = error_of(turn) if outcome == "error" else None
        doc.update_run(last_finish=outcome, last_error=error or doc.run.last_error)


def note_chat(doc: Doc, chat: str, summary: Json) -> None:
    """A session's own status does not follow its chats, so theirs are kept count of."""
    now = _ACTIVITIES.get((lenient(summary, "status", int) or 0) & 31)
    for status in _ACTIVITIES.values():
        if status == now:
            doc.scratch.set(("busy_chats", status, chat), True)
        elif chat in doc.scratch.value["busy_chats"][status]:
            doc.scratch.delete(("busy_chats", status, chat))


def no_busy_chats() -> Json:
    return {status: {} for status in _ACTIVITIES.values()}


def update_status(doc: Doc) -> None:
    state = doc.state.value
    turns = lenient(state, "turns", list) or []
    status, iteration = _status(doc, turns), len(turns) + (state.get("activeTurn") is not None)
    if (status, iteration) != (doc.run.status, doc.run.iteration):
        doc.update_run(status=status, iteration=iteration)


def _status(doc: Doc, turns: Sequence[Json]) -> str:
    state, scratch = doc.state.value, doc.scratch.value
    if state.get("lifecycle") in ("creationFailed", "failed"):
        return "Failed"
    if scratch["waiting"] or state.get("inputRequests"):
        return "Waiting"
    if state.get("activeTurn") is not None:
        return "WaitingForTools" if scratch["running"] else "CallingModel"
    if turns:
        return _OUTCOMES.get(lenient(turns[-1], "state", str) or "", "Unknown")
    for status, chats in scratch["busy_chats"].items():
        if chats:
            return str(status)
    if "turns" in state or state.get("lifecycle") == "creating":
        return "Pending"
    if state.get("lifecycle") == "ready":
        has_run = doc.run.status in (*_ACTIVITIES.values(), "Completed")
        return "Completed" if has_run else "SessionLoaded"
    return "Unknown"
