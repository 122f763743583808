"""Which thread a rollout holds, and where its parent and its sub-agents are."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from unspool.adapter import BadRecord, Listing, Sample
from unspool.adapter.files import files_in, first_records, read_whole, uncompressed_name
from unspool.dialects import openai
from unspool.errors import SourceError
from unspool.formats.codex import lines
from unspool.formats.transcripts import TITLE_WIDTH, UUID
from unspool.model.origin import Origin
from unspool.values.codec import loads, parse_embedded
from unspool.values.fields import lenient
from unspool.values.preview import one_line
from unspool.values.times import from_unix, now
from unspool.values.types import JsonObject

FOLDER_NAMES = ("sessions", "archived_sessions")
FILE_NAME = re.compile(rf"rollout-\d{{4}}-\d\d-\d\dT\d\d-\d\d-\d\d-{UUID.pattern}\.jsonl", re.ASCII)
_IDS_IN_NAME = re.compile(rf"rollout-[-\dT]+-({UUID.pattern})(?:_({UUID.pattern}))?\.jsonl")
_DAY_FOLDER = re.compile(r"\d{4}/\d\d/\d\d")
_RENAMED_FILES_TRIED = 200
_DAY_SECONDS = 86_400


def file_name_for(thread_id: str) -> str:
    return f"rollout-{now()[:19].replace(':', '-')}-{thread_id}.jsonl"


def is_found_by_codex(path: Path) -> bool:
    in_place = _is_day_folder(path.parent) and path.parents[3].name == FOLDER_NAMES[0]
    return in_place and bool(FILE_NAME.fullmatch(path.name))


def ids_in_name(path: Path) -> tuple[str, str] | None:
    """The thread and the rollout that a standard name gives. They differ after a revert."""
    found = _IDS_IN_NAME.fullmatch(uncompressed_name(path.name))
    return (found[1], found[2] or found[1]) if found else None


def group_of(path: Path) -> Hashable:
    """The key that a thread's rollouts share. A revert starts a new one, maybe on another day."""
    ids, folder = ids_in_name(path), path.absolute().parent
    return path if ids is None else (next(iter(_roots_above(folder)), folder), ids[0])


def order_of(path: Path) -> tuple[int, str]:
    """The key that sorts a thread's rollouts. Their ids rise with time; their names may not."""
    thread_id, rollout_id = ids_in_name(path) or ("", "")
    return thread_id != rollout_id, rollout_id


def other_rollouts_of_thread(path: Path) -> Iterator[Path]:
    ids, roots = ids_in_name(path), _roots_above(path.absolute().parent)
    others = (
        (each for root in roots for each in files_in(root, 3))
        if roots
        else files_in(path.parent, 0)
    )
    if ids is not None:
        yield from (each for each in others if ids[0] in each.name and each.name != path.name)


def id_in_name(stem: str) -> str:
    """The id of a thread whose header is missing."""
    found = UUID.search(stem)
    return found[0] if found else stem


def parent_of(meta: JsonObject) -> str | None:
    """The thread that started this one as a sub-agent."""
    agent = (lenient(meta, "source", dict) or {}).get("subagent")
    session = lenient(meta, "session_id", str)
    return (
        lenient(lenient(agent, "thread_spawn", dict), "parent_thread_id", str)
        or lenient(meta, "parent_thread_id", str)
        or (session if agent and session != meta.get("id") else None)
    )


def origin_of(meta: JsonObject, path: Path) -> Origin | None:
    base, is_revert = lenient(meta.get("history_base"), "thread_id", str), order_of(path)[0]
    # After a revert the base is the thread's own earlier rollout, under that rollout's id.
    thread = lenient(meta, "forked_from_id", str) or (None if is_revert else base)
    return Origin(thread, None) if thread and thread != parent_of(meta) else None


def title_of(meta: JsonObject, prompt: str | None) -> str | None:
    agent = (lenient(meta, "source", dict) or {}).get("subagent")
    name = lenient(lenient(agent, "thread_spawn", dict), "agent_nickname", str)
    parts = [agent if type(agent) is str else name, prompt]
    return one_line(": ".join(filter(None, parts)), TITLE_WIDTH) or None


def first_prompt_in(sample: Sample) -> str | None:
    for record in sample.objects:
        with suppress(BadRecord):
            if (line := lines.read_line(record)).announces_prompt:
                return line.text
    return None


def listing_of(sample: Sample) -> Listing | None:
    first = lines.read_line(sample.records[0])
    if first.type != "session_meta" or not lenient(first.payload, "id", str):
        return None
    meta, prompt = first.payload, first_prompt_in(sample)
    return Listing(
        meta["id"], title_of(meta, prompt), parent_of(meta), origin_of(meta, sample.path)
    )


def header_of(path: Path) -> JsonObject:
    """The payload of a file's `session_meta` line; empty for a file that is no rollout."""
    try:
        first = lines.read_line(next(iter(first_records(path)), None))
    except BadRecord:
        return {}
    return first.payload if first.type == "session_meta" else {}


def find_rollout(thread_id: str, near: Path, besides: set[Path]) -> Path | None:
    """The file of a thread, looked for around `near`.

    The id comes from a log, so it is only compared with names that exist, and never put in a path.
    """
    folder = near.absolute().parent
    beside = list(files_in(near.parent, 0))
    further = (path for root in _roots_above(folder) for path in files_in(root, 3))
    named = (path for path in chain(beside, further) if thread_id in path.name)
    renamed = (path for path in beside if not UUID.search(path.name))
    for path in chain(named, islice(renamed, _RENAMED_FILES_TRIED)):
        # A reverted thread goes on in a file that has a second id after its own.
        ids = ids_in_name(path)
        if path.absolute() in besides:
            continue
        if (
            ids[1] == thread_id
            if ids and ids[0] != ids[1]
            else header_of(path).get("id") == thread_id
        ):
            return path
    return None


def spawning_call(meta: JsonObject, path: Path) -> str | None:
    """The id of the call that started a sub-agent. Only its parent's rollout has that."""
    agent = (lenient(meta, "source", dict) or {}).get("subagent")
    child, parent = lenient(meta, "id", str), parent_of(meta)
    if not (child and parent and lenient(agent, "thread_spawn", dict)):
        return None
    found = find_rollout(parent, path, {path.absolute()})
    try:
        data = read_whole(found) if found else b""
    except SourceError:
        return None
    end, wanted = 0, child.encode(errors="replace")
    while (at := data.find(wanted, end)) >= 0:
        start, end = (
            data.rfind(b"\n", 0, at) + 1,
            data.find(b"\n", at + len(wanted)) + 1 or len(data),
        )
        with suppress(BadRecord):
            line = lines.read_line(loads(data[start:end]))
            if _agent_started_in(line) == child:
                return lenient(line.payload, "event_id", str) or lines.call_id_of(line)
    return None


def _agent_started_in(line: lines.Line) -> str | None:
    payload = line.payload
    if line.is_item(*openai.OUTPUTS):
        return lenient(parse_embedded(lenient(payload, "output", str) or ""), "agent_id", str)
    if line.is_event("sub_agent_activity", "SubAgentActivity") and payload.get("kind") == "started":
        return lenient(payload, "agent_thread_id", str)
    return lenient(payload, "new_thread_id", str)


def sub_agent_paths(path: Path) -> Iterator[Path]:
    children: defaultdict[str | None, list[tuple[Path, str | None]]] = defaultdict(list)
    for folder in _folders_of_its_days(path):
        for other in files_in(folder, 0):
            if other.name.startswith("rollout-") and (
                parent := parent_of(meta := header_of(other))
            ):
                children[parent].append((other, lenient(meta, "id", str)))
    family = [lenient(header_of(path), "id", str)]
    while family:
        for child, child_id in children.pop(family.pop(), ()):
            family.append(child_id)
            yield child


def _is_day_folder(folder: Path) -> bool:
    return bool(_DAY_FOLDER.fullmatch("/".join(folder.parts[-3:])))


def _roots_above(folder: Path) -> list[Path]:
    """The folders of sessions that `folder` is one of, or lies in."""
    root = folder.parents[2] if _is_day_folder(folder) else folder
    if root.name in FOLDER_NAMES:
        return [root.with_name(name) for name in FOLDER_NAMES]
    return [root] if root != folder else []


def _folders_of_its_days(path: Path) -> list[Path]:
    """The folders of every day on which a rollout may have been written to.

    A resumed session stays in the folder of its first day; its sub-agents do not.
    """
    folder = path.absolute().parent
    if not _is_day_folder(folder):
        return [path.parent]
    try:
        # Folders are named in local time, which may be a day ahead.
        last = from_unix(path.stat().st_mtime + _DAY_SECONDS) or now()
    except OSError:
        return [path.parent]
    days = (folder.parts[-3:], tuple(last[:10].split("-")))
    later = folder.parents[2].glob("[0-9]*/[0-9]*/[0-9]*")
    return [path.parent, *sorted(each for each in later if days[0] < each.parts[-3:] <= days[1])]
