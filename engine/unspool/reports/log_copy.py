"""An excerpt as an unspool log, which opens anywhere with its marks."""

from collections.abc import Mapping

from unspool.adapter import ThreadView
from unspool.analysis.readable import call_of
from unspool.formats.unspool_log.copies import copied_line
from unspool.formats.unspool_log.lines import COPIED_RUN_FIELDS, VERSION
from unspool.model.content import Block, block_to_json
from unspool.model.run_state import RunState
from unspool.replay.index import facts_at
from unspool.replay.step import description_of, fingerprint_of
from unspool.reports.excerpt import Excerpt, MaskedStep
from unspool.slices import Sliced
from unspool.values.equality import equal
from unspool.values.fields import without_nulls
from unspool.values.sanitise import safe_json
from unspool.values.types import JsonObject

_WHY_PARTIAL = "values in the state were masked when it was exported"
# The members of `copied` that can hold text from the log.
_TOLD = ("inferred", "tools", "error", "record", "checkpoints")
_TOLD_OF_THE_RUN = ("provider", "model", "system_prompt", "last_error", "last_finish")


def log_text(excerpt: Excerpt, marks: Mapping[int, str]) -> Sliced[str]:
    """Its step 0 is the frame before the excerpt's first step."""
    base, thread = max(0, excerpt.first - 1), ThreadView(excerpt.timeline)
    header = _header(excerpt, base)
    is_masked = _is_state_masked(excerpt, base)
    trust = _trust(excerpt, base, is_masked=is_masked)
    header["copied"] |= trust
    lines = []
    carried = [{"step": 0, "note": excerpt.masker.text(marks[0])}] if 0 in marks else []
    for each in excerpt.steps():
        number = each.step.number
        line = _line(excerpt, thread, each, base)
        if each.hid_removed:
            is_masked = _is_state_masked(excerpt, number)
        is_masked |= each.hid_written and not each.hid_removed
        if (now := _trust(excerpt, number, is_masked=is_masked)) != trust:
            line["copied"] |= (trust := now)
        if number in marks:
            note = excerpt.masker.text(marks[number])
            carried.append(
                {"step": number - base, "fingerprint": fingerprint_of(line), "note": note}
            )
        lines.append(safe_json(line))
        yield (number - base) / (excerpt.last - base)
    header["metadata"]["export"] = {
        "format": excerpt.timeline.format,
        "steps": [base, excerpt.last],
        "masking": excerpt.masker.account(),
        "marks": carried,
    }
    return "\n".join([safe_json(header), *lines, ""])


def _header(excerpt: Excerpt, base: int) -> JsonObject:
    timeline, masker = excerpt.timeline, excerpt.masker
    start, blank = excerpt.history.snapshot_at(base), vars(RunState())
    run = {key: getattr(start.run, key) for key in COPIED_RUN_FIELDS}
    run = {key: value for key, value in run.items() if value != blank[key]}
    names = {"id": timeline.source_id, "title": timeline.title, "owner": timeline.owner}
    spoken = {"messages": start.messages.value, "context": timeline.context}
    return {
        "unspool": VERSION,
        "type": "thread",
        **{key: masker.text(name) for key, name in without_nulls(names).items()},
        "metadata": dict(
            masker.value({k: v for k, v in timeline.metadata.items() if k != "export"})
        ),
        "state": masker.value(start.state.value),
        **{
            key: [excerpt.message(each.to_json()) for each in messages]
            for key, messages in spoken.items()
            if messages
        },
        "copied": {"run": _masked_run(excerpt, run)},
    }


def _line(excerpt: Excerpt, thread: ThreadView, step: MaskedStep, base: int) -> JsonObject:
    masker, line = excerpt.masker, copied_line(thread, step.effects)
    facts = {key: item for key, item in line["copied"].items() if key not in ("trust", "reason")}
    facts |= {key: masker.value(facts[key]) for key in _TOLD if key in facts}
    facts["summary"] = step.summary
    if facts_at(excerpt.history.index.bookkeeping, step.step.number):
        facts["bookkeeping"] = True
    about = description_of(step.step)
    # A block shows arguments without their keys, so those that the user chose are not found in it.
    if about.blocks and step.step.kind in ("call", "result") and not _has_chosen(excerpt, step):
        facts["blocks"] = [_masked_block(excerpt, each) for each in about.blocks]
    if about.seconds is not None:
        facts["seconds"] = about.seconds
    if "run" in facts:
        facts["run"] = _masked_run(excerpt, facts["run"])
    if "turns" in facts:
        facts["turns"] = [{key: masker.value(it[key]) for key in it} for it in facts["turns"]]
    if (target := facts.pop("rewind", None)) is not None:
        facts["rewind"] = max(0, target - base)
    named = {key: masker.text(line[key]) for key in ("source", "tool_call_id") if key in line}
    return line | named | {"copied": facts}


def _has_chosen(excerpt: Excerpt, step: MaskedStep) -> bool:
    answered = call_of(excerpt.history, step.step)
    calls = [answered] if answered else facts_at(excerpt.history.index.calls, step.step.number)
    return excerpt.masker.has_chosen([call.arguments for call in calls])


def _masked_block(excerpt: Excerpt, block: Block) -> JsonObject:
    stored = block_to_json(block)
    told = (key for key in ("text", "path", "language", "tasks") if key in stored)
    return stored | {key: excerpt.masker.value(stored[key]) for key in told}


def _masked_run(excerpt: Excerpt, run: JsonObject) -> JsonObject:
    return run | {key: excerpt.masker.value(run[key]) for key in _TOLD_OF_THE_RUN if key in run}


def _is_state_masked(excerpt: Excerpt, step: int) -> bool:
    state = excerpt.history.snapshot_at(step).state.value
    return not equal(excerpt.masker.value(state), state)


def _trust(excerpt: Excerpt, step: int, *, is_masked: bool) -> JsonObject:
    _, trust, reason = excerpt.history.index.trust_at(step)
    reasons = [excerpt.masker.text(reason or ""), _WHY_PARTIAL if is_masked else ""]
    return {
        "trust": "partial" if is_masked and trust == "exact" else trust,
        "reason": "; ".join(filter(None, reasons)) or None,
    }
