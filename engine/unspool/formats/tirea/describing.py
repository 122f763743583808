"""tirea's steps in words."""

from itertools import islice

from unspool.formats.describing import describe_message, write_summary
from unspool.formats.tirea import runtime
from unspool.formats.tirea.clues import CLEANUP_SOURCE, Clues, clues_in, ops_of
from unspool.formats.tirea.messages import INTERNAL, envelope_of, read_message, result_words
from unspool.formats.tirea.notes import Note
from unspool.formats.tirea.runtime import Run
from unspool.replay.fold import Description
from unspool.values.diff import diff
from unspool.values.fields import lenient, without_nulls
from unspool.values.pointer import format_pointer
from unspool.values.preview import counted, one_line, preview
from unspool.values.times import from_unix
from unspool.values.types import MISSING, Json, JsonObject

_CHANGES_NAMED = 9
_SIGNS = {"increment": "+=", "decrement": "-="}
_OP_WORDS = {"lattice_merge": "set", "merge_object": "merge into", "remove": "remove from"}
Write = tuple[str, str, Json]


def describe_step(record: Json, note: Note) -> Description:
    if note.unreadable:
        return Description(f"a {note.part} that cannot be read", content=[record])
    if note.part == "message":
        about = _describe_message(record)
    elif note.part == "patch":
        about = _describe_patch(record, note)
    else:
        about = _describe_new_base(record, note)
    about.inferred = note.inferred
    if note.ending:
        about.details["run record"] = ", ".join(
            filter(None, [_run_words(note.ending), _token_words(note.ending.tokens)])
        )
    return about


def _time(milliseconds: int | None) -> str | None:
    return None if milliseconds is None else from_unix(milliseconds / 1000)


def _describe_message(record: Json) -> Description:
    message = read_message(record)
    about = describe_message(message, _time(runtime.time_in_id(record)))
    if result := envelope_of(message.content) if message.role == "tool" else None:
        about.summary = _result_words(result)
        if tool := lenient(result, "tool_name", str):
            about.actor, about.tools = tool, [tool]
    if record.get("visibility") == INTERNAL:
        about.summary = f"(internal) {about.summary}"
    about.details = without_nulls(
        {
            "run": runtime.run_id_of(record),
            "run step": lenient(record.get("metadata"), "step_index", int),
            "time from": about.time and "the message's id",
        }
    )
    return about


def _result_words(result: JsonObject) -> str:
    words, status = result_words(result), result["status"]
    if status == "success":
        return words or "(no data)"
    return one_line(f"{status}: {words}" if words else status)


def _describe_patch(record: Json, note: Note) -> Description:
    clues, ops = clues_in(record), ops_of(record)
    own = _own_writes(ops, dict(note.replaced))
    parts = [write_summary(own) if own else None, _runtime_words(clues, ops, bool(own))]
    summary = "; ".join(filter(None, parts)) or write_summary(list(map(_as_write, ops)))
    if said := lenient(record, "description", str):
        summary = f"{one_line(said, 80)}: {summary}"
    labels = {
        "patch id": lenient(record, "id", str),
        "source": clues.source,
        "time in the state": _time(clues.time) if note.not_before else None,
    }
    return Description(
        one_line(summary, 400),
        _time(note.not_before or clues.time),
        clues.tool or clues.source,
        [clues.tool] if clues.tool else (),
        clues.call_id or note.call_id,
        [said or "", *(op["value"] for op in ops if "value" in op)],
        details=without_nulls(
            labels | {"call (inferred)": None if clues.call_id else note.call_id}
        ),
    )


def is_bookkeeping(path: list[Json]) -> bool:
    return bool(path) and type(path[0]) is str and path[0].startswith("__")


def _own_writes(ops: list[JsonObject], replaced: dict[int, Json]) -> list[Write]:
    """The agent's writes. Where an op sets a whole subtree, only what differs in it."""
    writes: list[Write] = []
    for at, op in enumerate(ops):
        if is_bookkeeping(op["path"]):
            continue
        if at not in replaced:
            writes.append(_as_write(op))
            continue
        changes = list(islice(diff(replaced[at], op["value"], tuple(op["path"])), _CHANGES_NAMED))
        if not changes:
            writes.append(("rewrite unchanged", format_pointer(op["path"]), MISSING))
        elif len(changes) == _CHANGES_NAMED:
            writes.append(_as_write(op))
        else:
            writes += [
                ("delete" if each.after is MISSING else "set", each.pointer, each.after)
                for each in changes
            ]
    return writes


def _as_write(op: JsonObject) -> Write:
    name, pointer = str(op.get("op")), format_pointer(op["path"])
    if name in _SIGNS:
        return pointer, f"{_SIGNS[name]} {preview(op.get('amount'), 40)}", MISSING
    if name == "insert":
        pointer += f"/{preview(op.get('index'), 20)}"
    return _OP_WORDS.get(name, name), pointer, op.get("value", MISSING)


def _runtime_words(clues: Clues, ops: list[JsonObject], has_own_writes: bool) -> str | None:
    if clues.run:
        return _run_words(clues.run)
    if clues.call_id:
        status = lenient(clues.call, "status", str) or "recorded"
        return None if has_own_writes and status == "succeeded" else f"call {status}"
    if clues.counts_tokens:
        totals = {op["path"][-1]: op.get("value") for op in ops if _is_counter(op["path"])}
        used, made = (runtime.counter_total(totals.get(key)) for key in runtime.COUNTER_KEYS)
        if used is not None and made is not None:
            return f"{_token_words((used, made))} so far"
    paths = [op["path"] for op in ops if op.get("op") == "delete"]
    if not ops or len(paths) < len(ops) or has_own_writes:
        return None
    if all(path[-1:] == ["suspended_call"] for path in paths):
        return f"clear the approval marker of {counted(len(paths), 'call')}"
    if clues.source == CLEANUP_SOURCE:
        return f"clear the last run's {', '.join(map(format_pointer, paths[:8]))}"
    return None


def _is_counter(path: list[Json]) -> bool:
    return tuple(path[:-1]) == runtime.COUNTERS and path[-1] in runtime.COUNTER_KEYS


def _run_words(run: Run) -> str:
    if run.outcome is None:
        return "run started" if run.status == "running" else f"run is {run.status}"
    why = ": ".join(filter(None, [run.code, run.detail]))
    verb = "waits for input" if run.outcome == "Waiting" else run.outcome.lower()
    return f"run {verb} ({why})" if why else f"run {verb}"


def _token_words(tokens: tuple[int, int] | None) -> str | None:
    return f"{tokens[0]:,} tokens in and {tokens[1]:,} out" if tokens else None


def _describe_new_base(header: Json, note: Note) -> Description:
    if note.part == "snapshot":
        erased = f"{note.erased:,} patch{'' if note.erased == 1 else 'es'}"
        summary = f"new base state; {erased} erased from the file"
    else:
        where = "the thread was rewritten" if note.target is None else f"back to step {note.target}"
        summary = f"{where}, keeping {counted(note.kept, 'message')}"
    if note.missed:
        summary += f"; {counted(note.missed, 'version')} not seen"
    return Description(
        summary,
        _time(runtime.whole(header.get("metadata"), "updated_at")),
        "store",
        content=[header.get("state")],
        details=without_nulls({"version": header.get("_version")}),
    )
