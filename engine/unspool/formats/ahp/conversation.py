"""What is derived from a channel's state: its messages, turn boundaries and run state.

Each is updated in step with the state, at a cost that depends only on what changed.
"""

from collections.abc import Iterable, Sequence
from operator import eq

from unspool.adapter import Doc
from unspool.formats.ahp.messages import (
    call_in,
    error_of,
    group_around,
    group_messages,
    is_open_question,
    prompt_in,
    turn_messages,
)
from unspool.formats.ahp.protocol import (
    ACTIVITY_BITS,
    FAILED,
    IN_PROGRESS,
    INPUT_NEEDED,
    PARTS,
    header_of,
    objects_in,
)
from unspool.model.message import Message
from unspool.model.usage import token_usage
from unspool.values.equality import common_prefix
from unspool.values.fields import lenient, without_nulls
from unspool.values.types import Json, JsonObject

_WAITS_FOR_THE_USER = ("pending-confirmation", "pending-result-confirmation", "auth-required")


def init_scratch(doc: Doc) -> None:
    """Add this module's keys to the scratch of a new channel."""
    initial: JsonObject = {
        # The position of the active turn's first message.
        "turn_start": 0,
        # For each part of the active turn, the position of its message, counted from `turn_start`.
        "starts": [],
        # The positions, as keys, of the parts that wait for the user and of the calls that run.
        "waiting": {},
        "running": {},
        # The id of the turn whose start has been marked, and its end not yet.
        "open_turn": None,
        # By turn id: the step at which it last ended, or None if it has not.
        "turn_ends": {},
        # The last step before any turn, once there is one.
        "before_turns": None,
        # By turn id: the token counts of its last report.
        "counted": {},
        # In a session, by run status: the chats, as keys, that have it.
        "busy_chats": {status: {} for status in _ACTIVITIES.values()},
    }
    for key, value in initial.items():
        doc.scratch.set((key,), value)


# Messages


def show_snapshot(doc: Doc, turns: Sequence[Json], active: Json) -> list[int]:
    """Set the messages from a snapshot. Returns the message count at each finished turn's end."""
    messages, counts = _messages_of(turns)
    doc.scratch.set(("turn_start",), len(messages))
    current, starts = turn_messages(active)
    doc.set_messages(messages + current)
    _track_turn(doc, active, starts)
    return counts


def show_older_turns(doc: Doc, turns: Sequence[Json]) -> list[int]:
    """Put these turns' messages first. Returns the message count at each one's end."""
    messages, counts = _messages_of(turns)
    doc.splice_messages(0, 0, messages)
    doc.scratch.set(("turn_start",), _turn_start(doc) + len(messages))
    return counts


def show_latest_turn(doc: Doc, turn: Json) -> None:
    """Replace the active turn's messages with those of `turn`, which must not change later."""
    messages, starts = turn_messages(turn)
    _replace(doc, _turn_start(doc), doc.message_count, messages)
    _track_turn(doc, turn, starts)


def close_turn(doc: Doc) -> None:
    doc.scratch.set(("turn_start",), doc.message_count)
    _track_turn(doc, None, [])


def reopen_turns(doc: Doc, turns: Sequence[Json]) -> None:
    """Make the next `show_latest_turn` replace these, the last finished turns, as well."""
    doc.scratch.set(("turn_start",), _turn_start(doc) - len(_messages_of(turns)[0]))


def show_part(doc: Doc, at: int) -> None:
    """Update the messages for the active turn's part at `at`, which is new or has changed."""
    scratch, offset, parts = doc.scratch, _turn_start(doc), doc.state.get(PARTS)
    first, stop = group_around(parts, at)
    if at == len(scratch.value["starts"]):
        start = scratch.value["starts"][first] if first < at else doc.message_count - offset
        scratch.append(("starts",), start)
    starts = scratch.value["starts"]
    begin = offset + starts[first]
    end = offset + starts[stop] if stop < len(parts) else doc.message_count
    messages = group_messages([doc.state.share((*PARTS, each)) for each in range(first, stop)])
    _replace(doc, begin, end, messages)
    if growth := len(messages) - (end - begin):
        for later in range(stop, len(parts)):
            scratch.set(("starts", later), scratch.value["starts"][later] + growth)
    _track_part(doc, at, parts[at])


def show_text(doc: Doc, at: int, kind: str, text: str) -> None:
    position = _turn_start(doc) + doc.scratch.value["starts"][at]
    doc.append_text(position, text, "thinking" if kind == "reasoning" else "content")


def _turn_start(doc: Doc) -> int:
    start: int = doc.scratch.value["turn_start"]
    return start


def _messages_of(turns: Iterable[Json]) -> tuple[list[Message], list[int]]:
    messages: list[Message] = []
    counts = []
    for turn in turns:
        messages += turn_messages(turn)[0]
        counts.append(len(messages))
    return messages, counts


def _replace(doc: Doc, start: int, stop: int, messages: Sequence[Message]) -> None:
    same = common_prefix(doc.messages[start:stop], messages, eq) if start < stop else 0
    doc.splice_messages(start + same, stop, messages[same:])


def _track_turn(doc: Doc, turn: Json, starts: list[int]) -> None:
    doc.scratch.set(("starts",), starts)
    doc.scratch.set(("waiting",), {})
    doc.scratch.set(("running",), {})
    for at, part in enumerate(lenient(turn, "responseParts", list) or []):
        _track_part(doc, at, part)


def _track_part(doc: Doc, at: int, part: Json) -> None:
    status = lenient(call_in(part), "status", str)
    waits = status in _WAITS_FOR_THE_USER or is_open_question(part)
    for name, holds in (("waiting", waits), ("running", status == "running")):
        if holds:
            doc.scratch.set((name, str(at)), True)
        elif str(at) in doc.scratch.value[name]:
            doc.scratch.delete((name, str(at)))


# Turn boundaries


def mark_turn_start(doc: Doc, turn_id: str | None) -> None:
    doc.begin_turn(turn_id)
    doc.scratch.set(("open_turn",), turn_id)
    _remember_turn(doc, turn_id, None)


def mark_turn_end(doc: Doc, turn_id: str | None, message_count: int | None = None) -> None:
    """End a turn. One whose start the log does not show begins at this step too."""
    if turn_id is None or doc.scratch.value["open_turn"] != turn_id:
        doc.begin_turn(turn_id)
    doc.end_turn(message_count)
    doc.scratch.set(("open_turn",), None)
    _remember_turn(doc, turn_id, doc.step)


def mark_earlier_turns(doc: Doc, turns: Sequence[Json], counts: Sequence[int]) -> None:
    """Mark finished turns that came before all the known ones, unless they are known too."""
    for turn, count in reversed(list(zip(turns, counts, strict=True))):
        if (turn_id := lenient(turn, "id", str)) and turn_id not in doc.scratch.value["turn_ends"]:
            doc.add_earlier_turn(turn_id, count)
            _remember_turn(doc, turn_id, doc.step)


def mark_snapshot_turns(
    doc: Doc, turns: Sequence[Json], counts: Sequence[int], active: Json
) -> None:
    """Mark the turns that a snapshot brings for the first time."""
    ids, active_id = [lenient(turn, "id", str) for turn in turns], lenient(active, "id", str)
    known, was_open = set(doc.scratch.value["turn_ends"]), doc.scratch.value["open_turn"]
    first_known = next((at for at, each in enumerate([*ids, active_id]) if each in known), 0)
    mark_earlier_turns(doc, turns[:first_known], counts[:first_known])
    for turn_id, count in zip(ids[first_known:], counts[first_known:], strict=True):
        if turn_id not in known or turn_id == was_open:
            mark_turn_end(doc, turn_id, count)
    if active_id is None:
        doc.scratch.set(("open_turn",), None)
    elif doc.scratch.value["open_turn"] != active_id:
        mark_turn_start(doc, active_id)


def mark_rewind(doc: Doc, turn_id: str | None) -> None:
    """Mark that the thread went back to the end of this turn; with None, to before its first."""
    scratch = doc.scratch.value
    step = scratch["before_turns"] if turn_id is None else turn_end_step(scratch, turn_id)
    if step is not None:
        doc.mark_rewind(step)


def turn_end_step(scratch: Json, turn_id: str) -> int | None:
    """The step at which the turn last ended; None if it is unknown or has not ended."""
    step: int | None = scratch["turn_ends"].get(turn_id)
    return step


def _remember_turn(doc: Doc, turn_id: str | None, end_step: int | None) -> None:
    if doc.scratch.value["before_turns"] is None:
        doc.scratch.set(("before_turns",), doc.step - 1)
    if turn_id:
        doc.scratch.set(("turn_ends", turn_id), end_step)


# The run state

_OUTCOMES = {"complete": "Completed", "cancelled": "Cancelled", "error": "Failed"}
# The run status for a chat's activity. A session has the first that any of its chats has.
_ACTIVITIES = {INPUT_NEEDED: "Waiting", IN_PROGRESS: "CallingModel", FAILED: "Failed"}
_UNREPORTED = (None, None, None)
_USAGE_FIELDS = ("inputTokens", "outputTokens", "cacheReadTokens")


def update_from_snapshot(doc: Doc, turns: Sequence[Json], active: Json, copied: int) -> None:
    """Set the run state from a snapshot. A fork's first `copied` turns add no tokens."""
    update_settings(doc)
    for number, turn in enumerate((*turns, active)):
        update_model(doc, turn)
        count_usage(doc, turn, is_copy=number < copied)
        update_outcome(doc, turn)
    doc.scratch.set(("busy_chats",), {status: {} for status in _ACTIVITIES.values()})
    for chat in objects_in(doc.state.value, "chats"):
        update_busy_chats(doc, lenient(chat, "resource", str) or "", chat)
    if message := lenient(doc.state.value.get("creationError"), "message", str):
        doc.update_run(last_error=message)


def update_settings(doc: Doc) -> None:
    header = header_of(doc.state.value)
    model, provider = lenient(header.get("model"), "id", str), lenient(header, "provider", str)
    doc.update_run(**without_nulls({"provider": provider, "model": model}))


def update_model(doc: Doc, turn: Json) -> None:
    """Set the run's model to the one that answered, or else to the one that was asked for."""
    asked = lenient(lenient(prompt_in(turn), "model", dict), "id", str)
    if model := lenient(lenient(turn, "usage", dict), "model", str) or asked:
        doc.update_run(model=model)


def is_fork(state: Json) -> bool:
    return lenient(state.get("origin"), "kind", str) == "fork"


def count_usage(doc: Doc, turn: Json, *, is_report: bool = False, is_copy: bool = False) -> None:
    """Add a turn's tokens to the run's. Truncating the turn later does not take them off.

    A report replaces the turn's earlier one, except that Codex reports each call by itself. The
    counts of a turn that a fork copied are only remembered, so that they are never added.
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


def update_outcome(doc: Doc, turn: Json) -> None:
    if outcome := lenient(turn, "state", str):
        error = error_of(turn) if outcome == "error" else None
        doc.update_run(last_finish=outcome, last_error=error or doc.run.last_error)


def update_busy_chats(doc: Doc, chat: str, summary: Json) -> None:
    """Track a chat's activity in its session, whose own `status` does not follow its chats."""
    now = _ACTIVITIES.get((lenient(summary, "status", int) or 0) & ACTIVITY_BITS)
    for status in _ACTIVITIES.values():
        if status == now:
            doc.scratch.set(("busy_chats", status, chat), True)
        elif chat in doc.scratch.value["busy_chats"][status]:
            doc.scratch.delete(("busy_chats", status, chat))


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
