"""Each event in words."""

from collections.abc import Callable

from unspool.formats.behest.conversation import Clue, result_text
from unspool.model.run_events import VARIANTS, read_event, unwrap
from unspool.replay.fold import Description
from unspool.values.fields import lenient
from unspool.values.preview import call_preview, counted, one_line, preview
from unspool.values.times import as_time, duration_text
from unspool.values.types import Json, JsonObject

RUNTIME = "runtime"
_RETRIED = "the stream seems to have broken and been retried; the reply keeps only the retry"
_PAIRED = "the event names no call, so results are paired with calls in order"
_CACHE_WORDS = {
    "cache_creation_input_tokens": "written to the cache",
    "cache_read_input_tokens": "read from the cache",
    "cached_input_tokens": "of the input cached",
}


def describe_event(line: Json, clue: Clue | None) -> Description:
    variant, given = unwrap(line)
    if variant not in VARIANTS:
        time = as_time(lenient(given, "timestamp", str))
        return Description(f"unknown event {one_line(variant, 60)}", time, content=[line])
    fields, clue = read_event(line).fields, clue or Clue()
    if variant in _RUNTIME_SUMMARIES:
        said = [value for key, value in fields.items() if key not in ("run_id", "timestamp")]
        summary = one_line(_RUNTIME_SUMMARIES[variant](fields))
        about = Description(summary, actor=RUNTIME, content=said)
    else:
        about = _CONVERSATION[variant](fields, clue)
    about.time = as_time(fields["timestamp"])
    if clue.broken_text is not None:
        about.inferred = _RETRIED
    return about


def _cache(counts: JsonObject) -> list[str]:
    return [f"{counts[key]:,} {words}" for key, words in _CACHE_WORDS.items() if counts[key]]


def _usage(fields: JsonObject) -> str:
    usage = fields["usage"]
    spent = f"tokens: {usage['input_tokens']:,} in, {usage['output_tokens']:,} out"
    return ", ".join([spent, *_cache(usage)])


def _completed(fields: JsonObject) -> str:
    reason = fields["finish_reason"]
    reason = reason["unknown"] if type(reason) is dict else reason
    return f"run completed after {counted(fields['iterations'], 'iteration')} ({reason})"


_RUNTIME_SUMMARIES: dict[str, Callable[[JsonObject], str]] = {
    "RunStarted": "run started with {provider} {model}".format_map,
    "ContextBuilt": lambda fields: f"context of {counted(fields['message_count'], 'message')}",
    "ModelStarted": "iteration {iteration}: calling {model}".format_map,
    "UsageRecorded": _usage,
    "CacheMetrics": lambda fields: f"cache report: {', '.join(_cache(fields)) or 'not used'}",
    "RunCompleted": _completed,
    "RunFailed": "run failed: {error}".format_map,
    "RunCancelled": lambda fields: "run cancelled",
    "DoomLoopDetected": "doom loop: {description}".format_map,
    "CompactionCircuitOpened": lambda fields: (
        f"compaction given up after {counted(fields['consecutive_failures'], 'failure')} in a row"
    ),
}


def _delta(fields: JsonObject, clue: Clue) -> Description:
    piece, stream = fields["delta"], fields.get("call_id", "text")
    summary = one_line(piece) or preview(piece)
    return Description(summary, actor="assistant", content=[piece], stream=stream)


def _call_started(fields: JsonObject, clue: Clue) -> Description:
    tool = fields["tool_name"]
    summary = one_line(f"starts a call to {tool}")
    return Description(summary, actor="assistant", tools=[tool], content=[tool])


def _call_completed(fields: JsonObject, clue: Clue) -> Description:
    tool, arguments = fields["call"]["name"], fields["call"]["arguments"]
    summary = one_line(call_preview(tool, arguments))
    return Description(summary, actor="assistant", tools=[tool], content=[tool, arguments])


def _reply_committed(fields: JsonObject, clue: Clue) -> Description:
    summary = one_line(clue.text) or "reply saved, with no text"
    return Description(summary, actor="assistant", content=[clue.text])


def _execution_started(fields: JsonObject, clue: Clue) -> Description:
    tool = fields["tool_name"]
    return Description("running", None, tool, [tool], fields["call_id"], [tool])


def _execution_finished(fields: JsonObject, clue: Clue) -> Description:
    tool, result = fields["tool_name"], fields["result"]
    took, text = duration_text(fields["duration_ms"] / 1000), one_line(result_text(result))
    summary = f"failed after {took}: {text}" if "Failure" in result else f"{text} ({took})"
    said = [value for outcome in result.values() for value in outcome.values()]
    details = {"duration": took}
    return Description(summary, None, tool, [tool], fields["call_id"], said, details=details)


def _result_committed(fields: JsonObject, clue: Clue) -> Description:
    if clue.tool is None:
        return Description("a result was saved; its call is not in the log", actor=RUNTIME)
    summary = "result saved" if clue.result_known else "result unknown: saved, but not logged"
    inferred = None if clue.result_known else _PAIRED
    return Description(summary, None, clue.tool, [clue.tool], clue.call_id, inferred=inferred)


_CONVERSATION: dict[str, Callable[[JsonObject, Clue], Description]] = {
    "TextDelta": _delta,
    "ToolCallDelta": _delta,
    "ToolCallStarted": _call_started,
    "ToolCallCompleted": _call_completed,
    "AssistantMessageCommitted": _reply_committed,
    "ToolExecutionStarted": _execution_started,
    "ToolExecutionFinished": _execution_finished,
    "ToolMessageCommitted": _result_committed,
}
