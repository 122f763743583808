"""What a step did, without the times and generated ids that differ between any two runs."""

import re
from collections.abc import Container, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from unspool.analysis.amendments import Amendments
from unspool.analysis.scope import Scope
from unspool.model.detached import evolve, peek
from unspool.model.message import Message, ToolCall
from unspool.replay import kinds
from unspool.replay.doc import Splice
from unspool.replay.effects import Effects, effects_of
from unspool.replay.fold import OWN_ACTOR, Description
from unspool.replay.history import History
from unspool.replay.index import Answer, facts_at, up_to
from unspool.replay.step import describe
from unspool.values.codec import dumps, parse_embedded, scalar_text
from unspool.values.diff import Change
from unspool.values.types import MISSING, Json, Key, KeyPath

_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)?"
_ID = (
    r"(?<![0-9a-z])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32})(?![0-9a-z])"
    r"|\b(?:call|toolu|msg|req|resp|run|chatcmpl)[_-](?=\w*[0-9A-Z])\w{6,}"
)
_GENERATED_ID = re.compile(_ID)
_TIME_OR_ID = re.compile(f"{_TIME}|{_ID}")
_DURATION = re.compile(r"\d+(?:\.\d+)? ?m?s\b")
# Not any `*_time`: a departure time is the agent's data.
_TIME_KEY = re.compile(
    r"(?:^|_)(?:at|timestamp|ts|created|updated)(?:_[mun]s)?$|[a-z]At$"
    r"|^(?:(?:last_)?(?:start|end|finish|creat|updat|modif|event|log|current|wall|run)[a-z]*_)?"
    r"time(?:_[mun]s)?$"
)
_MEASURED_KEY = re.compile(r"^(?:event_count|(?:duration|elapsed|latency)_?[mM]s|elapsed|latency)$")
_EARLIEST_CLOCK = 1e9
_CALLS_LOOKED_BACK = 200
_SPENDING = {"total_usage", "prompt_tokens", "cost"}
_FIGURE = re.compile(r"\d[\d,.]*")
_OUTCOME = ("status", "last_finish")
_SETTINGS = ("system_prompt", "model")


class StepSignature(NamedTuple):
    """What one step, or a run of deltas, did.

    Steps with equal `shape` did the same kind of thing.
    """

    first: int
    last: int
    signature: int
    shape: int


def is_volatile(change: Change) -> bool:
    """Whether a difference is only in times or generated ids."""
    key = change.path[-1] if change.path else ""
    return _plain(change.before, (), key) == _plain(change.after, (), key)


def state_signature(history: History, state: Json, scope: Scope) -> int:
    """Equal for states that differ in nothing but times, generated ids and what is ignored."""
    kept = None if scope.ignores(()) else scope.pruned((), state)
    return hash(_plain(kept, history.index.calls_by_id, ""))


def call_signature(call: ToolCall) -> int:
    # A model reads no clock, so a time that it asks for is part of what it did.
    return hash((call.name, _plain([peek(call, "arguments")], (), "", clocks=False)))


def text_signature(text: str) -> int:
    return hash(_TIME_OR_ID.sub("<id>", text))


def start_signature(history: History, scope: Scope, amendments: Amendments) -> int:
    start = history.snapshot_at(0)
    state = state_signature(history, amendments.start_state(start.state.value), scope)
    return hash((state, tuple(_said(start.messages.value, (), scope))))


def signed_steps(
    history: History, first: int, scope: Scope, amendments: Amendments
) -> Iterator[StepSignature | None]:
    """None for a step that counts for nothing."""
    call_ids = history.index.calls_by_id
    streamed: list[str] = []
    stream_start = 0
    for effects in effects_of(history, first, history.last):
        step, kind = effects.step, history.kinds[effects.step]
        if kind == kinds.DELTA and "messages" in scope.parts:
            # Where a stream is cut into pieces is chance, so a run of them counts as one step.
            stream_start = stream_start or step
            streamed.append(streamed_text(history, step))
            if step == history.last or history.kinds[step + 1] != kinds.DELTA:
                yield StepSignature(
                    stream_start, step, hash(_plain("".join(streamed), call_ids, "")), kind
                )
                streamed, stream_start = [], 0
        elif (amended := amendments.applied(effects)) is not None:
            yield _sign(history, amended, call_ids, scope)


def streamed_text(history: History, step: int) -> str:
    return "".join(map(str, describe(history, step)[1].content))


def without_ids(text: str) -> str:
    return _text(text, (), _GENERATED_ID)


def _sign(
    history: History, effects: Effects, call_ids: Container[str], scope: Scope
) -> StepSignature | None:
    step, kind = effects.step, history.kinds[effects.step]
    edits = [edit for edit in effects.state if not scope.ignores(edit.path)]
    writes = sorted(
        (
            _path(edit.path, call_ids, edit.op),
            _plain(scope.pruned(edit.path, edit.after), call_ids, _key(edit.path)),
        )
        for edit in edits
        if edit.op != "replace" or not is_volatile(Change(edit.path, edit.before, edit.after))
    )
    said = []
    for edit in effects.messages:
        if isinstance(edit, Splice):
            said += _said(edit.inserted or [Message("custom")], call_ids, scope)
        elif "messages" in scope.parts:
            said.append((edit.text, ""))
    failed = bool(facts_at(history.index.failures, step))
    answers = facts_at(history.index.answers, step) if "messages" in scope.parts else ()
    answered = tuple(_calls_ago(history, each) for each in answers)
    if writes or said:
        shape = (tuple(path for path, _ in writes), tuple(each[0] for each in said))
        return StepSignature(
            step, step, hash((tuple(writes), tuple(said), answered, failed)), hash(shape)
        )
    # A write that changes nothing may be one of an ignored value, which the other run changed.
    is_ignored = len(edits) < len(effects.state) or (scope.ignored and kind == kinds.PATCH)
    if is_ignored or not scope.is_whole:
        return None
    return _sign_by_words(effects, kind, describe(history, step)[1], failed=failed)


def _said(
    messages: Sequence[Message], call_ids: Container[str], scope: Scope
) -> list[tuple[str, str]]:
    if "messages" not in scope.parts:
        calling = (each for each in messages if each.tool_calls and "calls" in scope.parts)
        messages = [Message("assistant", "", each.tool_calls) for each in calling]
    elif "calls" not in scope.parts:
        messages = [evolve(it, tool_calls=()) for it in messages if it.content or not it.tool_calls]
    return [_message(each, call_ids) for each in messages]


def _calls_ago(history: History, answer: Answer) -> int | None:
    """Which call a result is for, told without its id."""
    calls = history.index.calls
    end = up_to(calls, answer.step)
    recent = range(min(end, _CALLS_LOOKED_BACK))
    return next((ago for ago in recent if calls[end - 1 - ago].id == answer.call_id), None)


def _sign_by_words(
    effects: Effects, kind: int, about: Description, *, failed: bool
) -> StepSignature | None:
    """Sign a step that changed no state or message by its summary; None to skip it."""
    step = effects.step
    if kind == kinds.MARKER:
        return None
    is_ours = kind == kinds.EVENT and about.actor == OWN_ACTOR
    if is_ours or (about.only_counts and not failed):
        telling = _SETTINGS if is_ours else _OUTCOME
        changed = {name: effects.run[name] for name in telling if name in effects.run}
        return StepSignature(step, step, hash(dumps(changed)), kind) if changed else None
    # A write that changed nothing, or only a clock, says no more than its kind.
    words = "" if kind in (kinds.PATCH, kinds.SNAPSHOT) else about.summary
    words = _DURATION.sub("", _TIME_OR_ID.sub("", words))
    if not _SPENDING.isdisjoint(effects.run):
        words = _FIGURE.sub("", words)
    return StepSignature(step, step, hash((kinds.NAMES[kind], words)), hash(kinds.NAMES[kind]))


def _key(path: KeyPath) -> Key:
    return path[-1] if path else ""


def _path(path: KeyPath, call_ids: Container[str], op: str) -> str:
    # One inserted item would otherwise make every later append differ by its index.
    keys = (*path[:-1], "-") if op == "add" and type(_key(path)) is int else path
    return "/".join(_text(str(key), call_ids, _GENERATED_ID) for key in keys)


def _message(message: Message, call_ids: Container[str]) -> tuple[str, str]:
    content = parse_embedded(message.content)
    if type(content) is str:
        content = _TIME_OR_ID.sub("<id>", content)
    arguments = [peek(call, "arguments") for call in message.tool_calls]
    # A model reads no clock, so a time that it asks for is part of what it did.
    asked = _plain(arguments, call_ids, "", clocks=False)
    names = " ".join(call.name for call in message.tool_calls)
    return f"{message.role} {names}", _plain(content, call_ids, "") + asked


def _text(text: str, call_ids: Container[str], generated: re.Pattern[str]) -> str:
    return "<id>" if text in call_ids else generated.sub("<id>", text)


def _plain(value: Json, call_ids: Container[str], key: Key, *, clocks: bool = True) -> str:
    """Canonical text of a value, with a placeholder for each clock reading and generated id."""
    if type(value) is not dict and type(value) is not list:
        return _leaf(value, call_ids, key)
    parts: list[str] = []
    pending: list[tuple[Key, Json]] = [(key, value)]
    while pending:
        key, value = pending.pop()
        if type(value) is dict:
            members = [(_text(name, call_ids, _GENERATED_ID), name) for name in value]
            if "startedAt" in value:
                # Alone, a duration may be the agent's own data; beside a start time it is measured.
                members = [member for member in members if member[1] != "duration"]
            members.sort(key=lambda member: member[0])
            parts.append(repr([shown for shown, _ in members]))
            pending += [(name, value[name]) for _, name in members]
        elif type(value) is list:
            parts.append(f"[{len(value)}")
            pending += [(key, item) for item in value]
        else:
            parts.append(_leaf(value, call_ids, key if clocks else ""))
    return "\0".join(parts)


def _leaf(value: Json, call_ids: Container[str], key: Key) -> str:
    if type(value) is str:
        return '"' + _text(value, call_ids, _TIME_OR_ID if _names_a_time(key) else _GENERATED_ID)
    if type(value) in (int, float) and (
        (value >= _EARLIEST_CLOCK and _names_a_time(key)) or _MEASURED_KEY.match(str(key))
    ):
        return "<time>"
    if type(value) is float:
        value += 0.0  # -0.0 equals 0.0, and is now spelled like it.
    return "" if value is MISSING else scalar_text(value)


@lru_cache(maxsize=4096)
def _names_a_time(key: Key) -> bool:
    return type(key) is str and _TIME_KEY.search(key) is not None
