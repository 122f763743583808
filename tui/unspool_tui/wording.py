"""Numbers and run facts in words, the same on the screen and on the command line."""

import re
import time
from collections.abc import Sequence
from pathlib import Path

from unspool.formats import FALLBACK_FORMAT
from unspool.model.message import unanswered_calls
from unspool.model.request import Request
from unspool.model.run_state import TERMINAL_STATUSES, RunState
from unspool.model.run_state import status_words as status_words
from unspool.replay.timeline import Frame, Timeline
from unspool.sources.source import short_name, shown_path
from unspool.values.fields import lenient
from unspool.values.preview import counted, one_line, preview
from unspool.values.times import duration_text, to_unix

GLYPHS = {
    "start": "○",
    "message": "»",
    "call": "▸",
    "result": "◂",
    "patch": "±",
    "snapshot": "≡",
    "checkpoint": "◆",
    "restore": "↶",
    "event": "·",
    "delta": "…",
    "request": "⇄",
    "note": "¶",
    "unknown": "?",
    "error": "✗",
    "marker": "§",
}
UNKNOWN = "unknown"
_ORIGIN_WORDS = {"sideChat": "side"}
_READABLE_ID = re.compile(r"[A-Za-z _-]+\d{0,3}")
_BARS = "▁▂▃▄▅▆▇█"
_CACHE_LABELS = {
    "cache_read_input_tokens": "cache read",
    "cache_creation_input_tokens": "cache written",
    "cached_input_tokens": "cached",
}
_NOT_RUNNING = (*TERMINAL_STATUSES, "Unknown", "Waiting")


def plain_json_notice(timeline: Timeline) -> str | None:
    if timeline.format != FALLBACK_FORMAT:
        return None
    return (
        f"{shown_path(Path(timeline.file))} is in no format that unspool knows, so it was read as "
        "plain JSON: it has states, and no messages. A plug-in can add its format: see "
        "docs/writing-a-format.md"
    )


def thread_label(timeline: Timeline) -> str:
    """A generated id says little, so the title stands in for it where there is one."""
    origin, name = timeline.origin, timeline.id
    if timeline.title and not _READABLE_ID.fullmatch(timeline.source_id):
        name = one_line(timeline.title, 80)
    elif origin is None and name.startswith(f"{timeline.source_id}@"):
        # Threads that share an id differ only in their files, so that part must not be cut off.
        name = f"{short_name(timeline.file)} {timeline.source_id}"
    if origin is None or origin.step is None:
        return name
    kind = _ORIGIN_WORDS.get(origin.kind, origin.kind)
    name = name.removeprefix(f"{kind}-{origin.step}-").removeprefix(f"{origin.thread}~")
    return f"{kind}@{origin.step} {name}"


def short_count(count: int) -> str:
    for size, unit in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(count) >= size:
            return f"{count / size:.1f}{unit}"
    return str(count)


def cost_text(cost: float) -> str:
    cost = round(cost, 4) or 0.0 if abs(cost) < 0.1 else cost
    sign = "-" if cost < 0 else ""
    return f"{sign}${abs(cost):.2f}" if abs(cost) >= 0.1 or not cost else f"{sign}${abs(cost):.4f}"


def cost_or_estimate(cost: float | None, estimate: float | None) -> str:
    """What the log reports; or else the estimate, marked as one."""
    if cost is None and estimate is not None:
        return f"≈{cost_text(estimate)}"
    return "" if cost is None else cost_text(cost)


def gap_text(seconds: float) -> str:
    return f"{'+' if seconds >= 0 else ''}{duration_text(seconds)}"


def sparkline(numbers: Sequence[float], width: int, *, from_zero: bool = False) -> str:
    """Where there are more numbers than cells, a cell shows the greatest of its share."""
    if len(numbers) > width > 0:
        edges = [len(numbers) * cell // width for cell in range(width + 1)]
        numbers = [max(numbers[edges[cell] : edges[cell + 1]]) for cell in range(width)]
    low, high = min([*numbers, 0] if from_zero else numbers, default=0), max(numbers, default=0)
    span = high / 2 - low / 2 or 1
    return "".join(_BARS[round((each / 2 - low / 2) / span * (len(_BARS) - 1))] for each in numbers)


def silent_seconds(frame: Frame, run: RunState) -> float | None:
    """How long a log has said nothing, if it stops in the middle of a run."""
    last = to_unix(run.updated_at)
    if frame.step < frame.timeline.last_step or run.status in _NOT_RUNNING or last is None:
        return None
    return max(0.0, time.time() - last)


def tokens_text(run: RunState) -> str:
    usage = run.total_usage
    if usage is None:
        return UNKNOWN
    counts = {"in": usage["input_tokens"], "out": usage["output_tokens"]}
    counts |= {label: usage[key] for key, label in _CACHE_LABELS.items() if usage[key]}
    return " · ".join(f"{count:,} {label}" for label, count in counts.items() if count is not None)


def request_facts(request: Request) -> str:
    facts = [
        lenient(request.parameters, "model", str),
        counted(len(request.messages), "message"),
        counted(len(request.tools), "tool") if request.tools else None,
        None if request.seconds is None else duration_text(request.seconds),
        f"after {counted(request.retries, 'failed attempt')}" if request.retries else None,
    ]
    return " · ".join(filter(None, facts))


def run_facts(frame: Frame) -> dict[str, str]:
    run = frame.run
    silent = silent_seconds(frame, run)
    finish = run.last_finish
    open_calls = [call.summary() for call in unanswered_calls(frame.messages)]
    facts = {
        "status": run.status + ("" if silent is None else f", silent for {duration_text(silent)}"),
        "model": " / ".join(filter(None, (run.provider, run.model or UNKNOWN))),
        "iteration": preview(run.iteration, 40),
        "tokens": tokens_text(run) or UNKNOWN,
        "prompt": UNKNOWN if run.prompt_tokens is None else f"{run.prompt_tokens:,} with cache",
        "cost": UNKNOWN if run.cost is None else cost_text(run.cost),
        "last finish": "none"
        if finish is None
        else finish
        if type(finish) is str
        else preview(finish),
        "last error": one_line(run.last_error or "none", 400),
        "open calls": "\n".join(open_calls[-20:]) or "none",
        "started": run.created_at or UNKNOWN,
        "updated": run.updated_at or UNKNOWN,
    }
    if frame.trust != "exact":
        facts["trust"] = f"{frame.trust}: {frame.reason}"
    return facts
