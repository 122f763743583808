"""What a fork or restore will change, in lines for a person."""

from collections.abc import Iterator, Sequence

from unspool.adapter.forks import Draft
from unspool.model.message import Message
from unspool.replay.frame import Frame, snapshot_of
from unspool.values.diff import Change, diff
from unspool.values.preview import counted, one_line, preview
from unspool.values.text_diff import telling_parts
from unspool.values.types import MISSING

SIDE_EFFECTS = "Files and other side effects of tools are not rolled back."
_CHANGES_LISTED = 40


def change_line(change: Change, width: int = 80) -> str:
    where = change.pointer or "(all)"
    if change.before is MISSING:
        return f"+ {where} = {preview(change.after, width)}"
    if change.after is MISSING:
        return f"- {where} (was {preview(change.before, width)})"
    return "~ {} {} → {}".format(where, *telling_parts(change.before, change.after, width))


def differences(base: Frame, draft: Draft) -> list[str]:
    """From `base` to the draft: state, then messages, then settings."""
    before = snapshot_of(base)
    changes = list(diff(before.state.value, draft.state))
    lines = [change_line(change) for change in changes[:_CHANGES_LISTED]]
    if len(changes) > _CHANGES_LISTED:
        lines.append(f"  and {counted(len(changes) - _CHANGES_LISTED, 'more change')}")
    had = () if draft.origin.kind == "sideChat" else before.messages.value
    lines += _message_lines(had, draft.messages)
    for name in ("system_prompt", "model"):
        old, new = getattr(before.run, name), getattr(draft.run, name)
        if old != new:
            lines.append(
                "~ {} {} → {}".format(name.replace("_", " "), *telling_parts(old, new, 60))
            )
    return lines


def _message_lines(before: Sequence[Message], after: Sequence[Message]) -> Iterator[str]:
    for number, (old, new) in enumerate(zip(before, after, strict=False)):
        for was, now in zip(old.tool_calls, new.tool_calls, strict=False):
            if was != now:
                parts = telling_parts(was.arguments, now.arguments, 60)
                yield "~ message {} {} {} → {}".format(number, now.name, *parts)
        if old.content != new.content or (old.role, old.tool_call_id) != (
            new.role,
            new.tool_call_id,
        ):
            yield "~ message {} {} → {}".format(
                number, *telling_parts(old.content, new.content, 60)
            )
    if len(after) < len(before):
        yield f"- {counted(len(before) - len(after), 'later message')}"
    for message in after[len(before) :][:_CHANGES_LISTED]:
        yield f"+ {message.role} message: {one_line(message.summary(), 80)}"
