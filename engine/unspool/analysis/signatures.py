"""What a step did, without the times and generated ids that differ between any two runs."""

import re
from collections.abc import Container, Iterator
from functools import lru_cache
from typing import NamedTuple

from unspool.model.detached import peek
from unspool.model.message import Message
from unspool.replay import kinds
from unspool.replay.doc import TextAppended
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


def same_but_for_noise(first: History, second: History) -> bool:
    """Whether the final states differ in nothing but times and generated ids."""
    left, right = (
        _plain(each.snapshot_at(each.last).state.value, each.index.calls_by_id, "")
        for each in (first, second)
    )
    return left == right


def start_signature(history: History) -> int:
    start = history.snapshot_at(0)
    messages = tuple(_message(each, ()) for each in start.messages.value)
    return hash((_plain(start.state.value, (), ""), messages))


def signed_steps(history: History, first: int) -> Iterator[StepSignature]:
    call_ids = history.index.calls_by_id
    streamed: list[str] = []
    stream_start = 0
    for effects in effects_of(history, first, history.last):
        step, kind = effects.step, history.kinds[effects.step]
        if kind == kinds.DELTA:
            # Where a stream is cut into pieces is chance, so a run of them counts as one step.
            stream_start = stream_start or step
            streamed.append(streamed_text(history, step))
            if step == history.last or history.kinds[step + 1] != kinds.DELTA:
                yield StepSignature(
                    stream_start, step, hash(_plain("".join(streamed), call_ids, "")), kind
                )
                streamed, stream_start = [], 0
        elif signed := _sign(history, effects, call_ids):
            yield signed


def streamed_text(history: History, step: int) -> str:
    return "".join(map(str, describe(history, step)[1].content))


def without_ids(text: str) -> str:
    return _text(text, (), _GENERATED_ID)


def _sign(history: History, effects: Effects, call_ids: Container[str]) -> StepSignature | None:
    step, kind = effects.step, history.kinds[effects.step]
    writes = sorted(
        (_path(edit.path, call_ids, edit.op), _plain(edit.after, call_ids, _key(edit.path)))
        for edit in effects.state
        if edit.op != "replace" or not is_volatile(Change(edit.path, edit.before, edit.after))
    )
    said = [
        (edit.text, "") if isinstance(edit, TextAppended) else _message(message, call_ids)
        for edit in effects.messages
        for message in (getattr(edit, "inserted", None) or [Message("custom")])
    ]
    failed = bool(facts_at(history.index.failures, step))
    answered = tuple(_calls_ago(history, each) for each in facts_at(history.index.answers, step))
    if writes or said:
        shape = (tuple(path for path, _ in writes), tuple(each[0] for each in said))
        return StepSignature(
            step, step, hash((tuple(writes), tuple(said), answered, failed)), hash(shape)
        )
    return _sign_by_words(effects, kind, describe(history, step)[1], failed=failed)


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
