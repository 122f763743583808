"""Writing checkpoints for swink to load: new ones for forks, and replacements for restores."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from unspool.adapter import Draft, Message, Restoration, ThreadView, Written, lenient
from unspool.errors import Refusal
from unspool.formats.swink.files import FileKind, parse_policy_id
from unspool.formats.swink.steps import ExcludedHint, SaveHint
from unspool.model.checkpoint import checkpoint_of, split_system_prompt
from unspool.model.detached import peek
from unspool.model.message import unanswered_calls
from unspool.model.swink import (
    DIALECT,
    is_for_model,
    message_faults,
    original_json,
    read_envelope,
    read_message,
)
from unspool.values.codec import dumps
from unspool.values.preview import clip, counted, preview
from unspool.values.serde_limits import check_loadable
from unspool.values.types import JsonObject

_FORBIDDEN_IN_ID = re.compile(r"[/\\:\x00-\x1f\x7f]|\.\.")


def write_fork(draft: Draft, path: Path) -> Written:
    checkpoint_id = _id_for(path, draft)
    messages = [*draft.context, *draft.messages]
    data = _checkpoint(checkpoint_id, draft, messages)
    inherited = draft.source.metadata if _newest(draft.source) else {}
    data["metadata"] = inherited | {"unspool": {"origin": draft.origin.to_json()}}
    restored = _restored(data)
    resume = (
        f"Put {path.name} in your agent's checkpoint folder, where it counts towards the number "
        f"of checkpoints kept.\nThen, on an idle agent: "
        f"load_and_restore_checkpoint({dumps(checkpoint_id)}), and {_how_to_go_on(restored)}"
    )
    losses = [*_losses(draft, messages, data), *_fork_losses(draft)]
    return Written(_encoded(data), checkpoint_id, resume, data["state"], restored, losses)


def restore(draft: Draft) -> Restoration:
    """Replaces the thread's newest checkpoint, which is the one that an agent resumes from."""
    newest = _newest(draft.source)
    if newest is None:
        raise Refusal(
            "a swink session is not restored in place, because its agent would overwrite the "
            "change or refuse its next save; fork it instead, with --to swink"
        )
    hint, old, path = newest
    if hint.is_joined:
        raise Refusal("it holds several checkpoints; restore the newest one's own file, or fork")
    if hint.kind is FileKind.INTERRUPT:
        raise Refusal("an interrupt file is no checkpoint; fork it instead, with --to swink")
    new = _checkpoint(hint.id, draft, draft.messages)
    # Being the newest keeps it last on the thread, and last to be pruned.
    new["created_at"] = max(new["created_at"], (lenient(old, "created_at", int) or 0) + 1)
    notes = [f"{path.name} is replaced; swink's other files stay as they are."]
    restored = _restored(new)
    if hint.kind is FileKind.LOOP:
        if not restored:
            raise Refusal("swink does not resume a loop checkpoint that has no messages")
        new = {key: new[key] for key in new if key not in ("id", "turn_count", "usage", "cost")}
        notes.append("Its queued messages are kept.")
    else:
        notes.append(f"Have the agent load it again, and {_how_to_go_on(restored)}")
    if parse_policy_id(hint.id):
        notes.append("The agent's checkpoint policy overwrites this file when the run goes on.")
    data = new | {key: old[key] for key in old if key not in new}
    notes += _losses(draft, draft.messages, data)
    return Restoration(path, _encoded(data), state=data["state"], messages=restored, notes=notes)


def queue_caveats(source: ThreadView) -> Iterator[str]:
    hints = map(source.hint, range(source.last + 1))
    if any(type(hint) is ExcludedHint and hint.label.startswith("queued") for hint in hints):
        yield "The messages that were queued when the agent paused are not carried over."


def _id_for(path: Path, draft: Draft) -> str:
    """The id of a fork saved at `path`. Raises `Refusal` if swink could not load it from there."""
    checkpoint_id = path.name.removesuffix(".json")
    if checkpoint_id == path.name:
        raise Refusal(
            f"{path}: swink loads a checkpoint from ID.json, so the name must end in .json"
        )
    wanted = draft.id if draft.id_was_chosen else checkpoint_id
    if not wanted or _FORBIDDEN_IN_ID.search(wanted):
        raise Refusal(
            f"{path}: {preview(wanted, 80)} would be the checkpoint's id, which must not be empty "
            "or hold '/', '\\', '..', ':' or a control character"
        )
    if wanted != checkpoint_id:
        raise Refusal(
            f"{path}: swink loads a checkpoint by its file's name, so save this fork as "
            f"{clip(wanted, 80)}.json"
        )
    if parse_policy_id(checkpoint_id):
        raise Refusal(
            f"{path}: swink's checkpoint policies overwrite ids that end in 'turn-N' or 'rolling'; "
            "choose another name"
        )
    return checkpoint_id


def _newest(source: ThreadView) -> tuple[SaveHint, JsonObject, Path] | None:
    """The hint, record and file of the last checkpoint; None for a session or another format."""
    if source.format != DIALECT or not source.checkpoints:
        return None
    step = source.checkpoints[-1][0]
    return source.hint(step), source.record(step), Path(source.place(step)[0])


def _checkpoint(checkpoint_id: str, draft: Draft, messages: Sequence[Message]) -> JsonObject:
    state = {} if draft.state is None else draft.state
    if type(state) is not dict:
        raise Refusal(f"swink restores only a state that is an object, not {preview(state, 40)}")
    return checkpoint_of(checkpoint_id, state, messages, draft.run).to_json()


def _encoded(data: JsonObject) -> bytes:
    for rounding in check_loadable(data, "swink"):
        raise Refusal(f"{rounding} Edit the value, or fork to the unspool format.")
    return dumps(data, indent=2).encode() + b"\n"


def _restored(data: JsonObject) -> list[Message]:
    """The conversation that swink restores from a checkpoint that we wrote."""
    return [
        read_envelope(data["custom_messages"][slot["index"]])
        if slot["kind"] == "Custom"
        else read_message(data["messages"][slot["index"]])
        for slot in data.get("message_order", ())
    ]


def _how_to_go_on(messages: Sequence[Message]) -> str:
    for_model = [message for message in messages if is_for_model(message)]
    if not for_model or for_model[-1].role == "assistant":
        return "give it a new prompt: swink cannot continue from this history without one."
    return "continue the run."


def _losses(draft: Draft, messages: Sequence[Message], data: JsonObject) -> Iterator[str]:
    """What a checkpoint cannot carry, or a provider may refuse, a sentence each."""
    conversation = split_system_prompt(messages, draft.run.system_prompt)[1]
    for_model = [message for message in conversation if is_for_model(message)]
    if draft.run.system_prompt is None and not data["system_prompt"]:
        yield "The log has no system prompt, so a restore clears the agent's; give it one."
    if unknown := [key for key in ("provider", "model_id") if not data[key]]:
        yield (
            f"The log does not name the model, so {' and '.join(unknown)} will be empty, and a "
            "restore replaces the agent's own model with that. Give the model with --model, and "
            'set "provider" in the file.'
        )
    if count := sum(each.role != "custom" for each in conversation) - len(for_model):
        yield (
            f"swink has no role for {counted(count, 'message')} (system ones, or results with no "
            "call id); they become custom messages, which the model does not see."
        )
    if "custom_messages" in data:
        yield "A restore keeps a custom message only if the agent has a decoder for its type."
    natives = [original_json(message) for message in for_model]
    if count := sum(native is not None and bool(message_faults(native)) for native in natives):
        yield f"Fields that swink would refuse are replaced in {counted(count, 'message')}."
    if any(each.dialect != DIALECT and peek(each, "native") is not None for each in for_model):
        yield (
            "Messages keep their text, thinking and tool calls; their times, token counts, "
            "attachments and thinking signatures are not carried over."
        )
    if count := _results_before_their_calls(for_model):
        yield f"There is no call for {counted(count, 'tool result')}; a provider may refuse that."
    last_prompt = max((at for at, each in enumerate(for_model) if each.role == "user"), default=0)
    if passed_over := set(unanswered_calls(for_model)) & set(
        unanswered_calls(for_model[:last_prompt])
    ):
        calls_text = counted(len(passed_over), "earlier tool call")
        yield f"There is no result for {calls_text}; a provider may refuse that."


def _results_before_their_calls(messages: Sequence[Message]) -> int:
    made: set[str] = set()
    count = 0
    for message in messages:
        made.update(call.id for call in message.tool_calls)
        count += message.role == "tool" and message.tool_call_id not in made
    return count


def _fork_losses(draft: Draft) -> Iterator[str]:
    yield "A checkpoint holds one state, so the earlier values stay only in the original."
    if draft.context:
        yield "swink has no side chats, so the history that is context becomes ordinary messages."
