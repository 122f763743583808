"""Single lines of an unspool log: headers and restores."""

from collections.abc import Sequence

from unspool.formats.unspool_log.lines import SETTINGS
from unspool.formats.unspool_log.reading import VERSION
from unspool.formats.writing import Draft
from unspool.model.message import Message
from unspool.model.run_state import RunState
from unspool.replay.fold import OWN_ACTOR
from unspool.replay.frame import Frame
from unspool.values.codec import dumps
from unspool.values.fields import without_nulls
from unspool.values.times import now
from unspool.values.types import Json, JsonObject


def encode_line(line: JsonObject) -> bytes:
    return dumps(line).encode() + b"\n"


def header_line(thread_id: str, **keys: object) -> JsonObject:
    return {"unspool": VERSION, "type": "thread", "id": thread_id, **without_nulls(keys)}


def restore_line(draft: Draft) -> JsonObject:
    return line_restoring(draft.frame, draft.state, draft.messages, draft.run)


def line_restoring(
    frame: Frame, state: Json, messages: Sequence[Message], run: RunState
) -> JsonObject:
    doubt = {} if frame.trust == "exact" else {"trust": frame.trust, "reason": frame.reason}
    return {
        "type": "restore",
        **stamp(),
        "to": frame.step,
        "state": state,
        "messages": [message.to_json() for message in messages],
        **dict.fromkeys(SETTINGS),
        **settings_of(run),
        **doubt,
    }


def stamp() -> JsonObject:
    return {"time": now(), "source": OWN_ACTOR}


def settings_of(run: RunState) -> JsonObject:
    return without_nulls({name: getattr(run, name) for name in SETTINGS})
