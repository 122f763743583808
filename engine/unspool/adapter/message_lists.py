"""For formats whose log is only a list of messages, and whose forks are such a list again."""

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile

from unspool.adapter.forks import Draft
from unspool.errors import Refusal
from unspool.model.detached import Shared, evolve, peek
from unspool.model.message import Message, content_text, custom_message, unanswered_calls
from unspool.model.native import own_text
from unspool.values.codec import parse_embedded
from unspool.values.fields import as_object, without_nulls
from unspool.values.preview import clip, one_line

__all__ = [
    "Pair",
    "Shared",
    "as_object",
    "clip",
    "content_text",
    "custom_message",
    "evolve",
    "one_line",
    "own_text",
    "parse_embedded",
    "peek",
    "settings_lost",
    "unanswered_calls",
    "with_originals",
    "with_unique_call_ids",
    "without_nulls",
]

# A message of the source, and what a fork has in its place. One that is new has no original.
Pair = tuple[Message | None, Message]


def with_originals(
    draft: Draft, is_fixed: Callable[[Message], bool] = lambda _: False
) -> list[Pair]:
    """Every message of a fork, its context and system prompt included, beside its original.

    A changed prompt goes into the system messages that held the old one, unless they are fixed.
    """
    originals = [*draft.source.context, *draft.base.messages]
    pairs: list[Pair] = []
    at = 0
    for message in (*draft.context, *draft.messages):
        old = originals[at] if at < len(originals) else None
        is_edit = old and (old.role, old.tool_call_id) == (message.role, message.tool_call_id)
        pairs.append((old if is_edit else None, message))
        at += bool(is_edit)
    holders = _prompt_holders(pairs, draft.base.run.system_prompt)
    prompt = draft.run.system_prompt or ""
    if "system_prompt" in draft.run_changes:
        holders = [at for at in holders if not is_fixed(pairs[at][1])]
        for at in holders:
            old, message = pairs[at]
            pairs[at] = (old, message.with_content(prompt if at == holders[0] else ""))
    return [(None, Message("system", prompt)), *pairs] if prompt and not holders else pairs


def _prompt_holders(pairs: Sequence[Pair], prompt: str | None) -> list[int]:
    """The system messages that are paragraphs of `prompt`; if it is unknown, the opening ones."""
    system = {at: old.content for at, (old, _) in enumerate(pairs) if old and old.role == "system"}
    if prompt is None:
        return list(takewhile(system.__contains__, range(len(pairs))))
    return [at for at, text in system.items() if f"\n\n{text}\n\n" in f"\n\n{prompt}\n\n"]


def with_unique_call_ids(messages: Sequence[Message]) -> list[Message]:
    """The messages with call ids that any provider takes. Other logs may use one id many times."""
    from unspool.dialects import with_usable_ids

    return with_usable_ids(messages, strict=True)


def settings_lost(draft: Draft, holder: str) -> Iterator[str]:
    """What a list of messages cannot carry. `holder` names the list, as in "a session".

    Raises `Refusal` for an edit to the state, which the agent would never see.
    """
    if draft.state_changes:
        raise Refusal(f"{holder} holds no state to edit: edit or add a message instead")
    if draft.state:
        yield f"The state is left out: {holder} holds only messages."
    if "model" in draft.run_changes:
        yield f"The model is not chosen by {holder}: set it on the agent."
