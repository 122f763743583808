"""Thread files that tirea loads and continues: forks, and restores in place."""

import json
import shlex
import time
import unicodedata
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from unspool.adapter import Draft, Message, Restoration, Written
from unspool.adapter.files import read_whole
from unspool.errors import Refusal, SourceError
from unspool.formats.tirea.records import (
    DIALECT,
    INTERNAL,
    PROVENANCE_KEY,
    ROLES,
    Provenance,
    loadable_metadata,
    read_message,
)
from unspool.formats.tirea.thread_file import Version
from unspool.values.fields import lenient, without_nulls
from unspool.values.preview import clip, counted, preview, type_name
from unspool.values.serde_limits import check_loadable
from unspool.values.types import JsonObject

# Metadata that describes the source's own file, or its place in the runtime.
_NOT_INHERITED = ("created_at", "updated_at", "version", "version_timestamp", "__thread_kind")


def fork_of(draft: Draft, path: Path) -> Written:
    thread_id = _id_for(path, draft)
    context, messages = _stored_messages(draft.context, draft.messages)
    inherited = {k: v for k, v in draft.source.metadata.items() if k not in _NOT_INHERITED}
    provenance = Provenance(draft.origin, len(context), len(messages))
    now = _now()
    # No `parent_thread_id`: to tirea that means ownership, and the fork's runs would be refused.
    header = {
        "_version": 0,
        "id": thread_id,
        **without_nulls({"resource_id": draft.source.owner}),
        "metadata": {**inherited, "created_at": now, "updated_at": now},
    }
    data, rounded = _encode(header, draft, provenance, context + messages)
    resume = (
        f"Put it in the store's folder under the same name, if it is not there yet:\n"
        f"  cp -n {shlex.quote(str(path))} ./threads/\n"
        f"Then start a run on thread {shlex.quote(thread_id)}."
    )
    losses = [*_losses(draft, [*draft.context, *draft.messages]), *rounded]
    if draft.frame.step > len(draft.frame.messages):
        losses.append("The state is written as the base; its history stays in the origin.")
    return Written(data, thread_id, resume, draft.state, list(map(read_message, messages)), losses)


def restoration_of(draft: Draft) -> Restoration:
    path = Path(draft.source.file)
    current = _current_version(path, draft.source.id)
    context, messages = _stored_messages(draft.source.context, draft.messages)
    number = current.number + 1
    restored = {"step": draft.frame.step, "fingerprint": draft.origin.fingerprint}
    provenance = Provenance(
        current.provenance.origin, len(context), len(messages), restored | {"version": number}
    )
    metadata = {**loadable_metadata(current.metadata), "updated_at": _now()}
    header = {**current.header, "_version": number, "metadata": metadata}
    data, rounded = _encode(header, draft, provenance, context + messages)
    notes = [
        "The file is replaced: the state becomes its base, and its patches and later messages "
        "stay only in the backup.",
        f"Its version becomes {number}, so a run in progress fails at its next commit. The store "
        "has no lock, so stop the agent first, or fork.",
        *_losses(draft, draft.messages),
        *rounded,
    ]
    if path.name != f"{draft.source.id}.json":
        notes.append(
            f"tirea loads a thread by its file's name but saves it by its id, so put this file in "
            f"the store as {clip(draft.source.id, 80)}.json before a run."
        )
    read_back = list(map(read_message, messages))
    return Restoration(path, data, state=draft.state, messages=read_back, notes=notes)


def _now() -> int:
    return time.time_ns() // 1_000_000


def _id_for(path: Path, draft: Draft) -> str:
    thread_id = path.name.removesuffix(".json")
    if thread_id == path.name:
        raise Refusal(f"{path}: tirea loads a thread from ID.json, so the name must end in .json")
    wanted = draft.id if draft.id_was_chosen else thread_id
    unusable = any(unicodedata.category(each) in ("Cc", "Cs") or each in "/\\" for each in wanted)
    if unusable or not wanted.strip() or ".." in wanted:
        raise Refusal(
            f"{path}: {preview(wanted, 80)} would be the thread's id, and a tirea id must not be "
            "blank or contain /, \\, .. or control characters"
        )
    if wanted != thread_id:
        raise Refusal(
            f"{path}: a tirea thread's id must equal its file's name, so save this fork as "
            f"{clip(wanted, 80)}.json"
        )
    return thread_id


def _current_version(path: Path, thread_id: str) -> Version:
    try:
        version = Version.parse(read_whole(path))
    except SourceError as error:
        raise Refusal(str(error)) from None
    version.check()
    for line, cause in version.faults:
        raise Refusal(f"it is not one whole thread (line {line}: {cause}); fork it instead")
    if version.fields["id"] != thread_id:
        raise Refusal(
            f"it is the file of thread '{clip(version.fields['id'], 80)}', so "
            f"'{clip(thread_id, 80)}' cannot be restored in place; fork it instead"
        )
    return version


def _encode(
    header: JsonObject, draft: Draft, provenance: Provenance, messages: list[JsonObject]
) -> tuple[bytes, list[str]]:
    """The file as the store would write it, and what tirea will not read exactly."""
    if type(draft.state) is not dict:
        raise Refusal(f"tirea's state must be an object, and this one is {type_name(draft.state)}")
    # With patches, the snapshot at the start of a run could drop them unapplied.
    thread = {**header, "messages": messages, "state": draft.state, "patches": []}
    thread["metadata"] = {**header["metadata"], PROVENANCE_KEY: provenance.to_json()}
    rounded = check_loadable(thread, "tirea")
    return json.dumps(thread, indent=2, sort_keys=True, ensure_ascii=False).encode(), rounded


def _stored_messages(
    context: Sequence[Message], own: Sequence[Message]
) -> tuple[list[JsonObject], list[JsonObject]]:
    """Both lists as tirea stores them. The context is marked `internal`: for the model alone."""
    ids: set[str] = set()
    hidden = [
        _stored_message(each, ids) | {"visibility": INTERNAL}
        for each in context
        if each.role in ROLES
    ]
    return hidden, [_stored_message(each, ids) for each in own if each.role in ROLES]


def _stored_message(message: Message, ids: set[str]) -> JsonObject:
    # The store skips a message whose id it already has.
    message_id = message.id if message.id and message.id not in ids else str(uuid.uuid4())
    ids.add(message_id)
    extra = message.extra
    metadata = lenient(extra, "metadata", dict)
    step = lenient(metadata, "step_index", int)
    run = {
        "run_id": lenient(metadata, "run_id", str),
        "step_index": step if step is not None and 0 <= step < 2**32 else None,
    }
    return without_nulls(
        {
            "id": message_id,
            "role": message.role,
            "content": message.content,
            "tool_calls": [call.to_json() for call in message.tool_calls] or None,
            "tool_call_id": message.tool_call_id,
            "visibility": INTERNAL if extra.get("visibility") == INTERNAL else None,
            "metadata": without_nulls(run) or None,
        }
    )


def _losses(draft: Draft, messages: Sequence[Message]) -> Iterator[str]:
    foreign = [each for each in messages if each.dialect != DIALECT and each.role in ROLES]
    if custom := sum(each.role not in ROLES for each in messages):
        yield f"tirea has no custom messages, so the file lacks {counted(custom, 'such message')}."
    if any(each.thinking or each.native is not None for each in foreign):
        yield "Messages keep their text and calls; thinking, images and signatures are dropped."
    if any(each.is_error for each in foreign):
        yield "Failed results keep their text, but not the mark that they failed."
    if draft.run.system_prompt is not None or draft.run.model is not None:
        yield "A tirea thread holds no system prompt or model: set them in the agent's definition."
