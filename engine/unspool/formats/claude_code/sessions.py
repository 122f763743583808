"""Which thread a file holds, what it is called, and which files belong with it."""

from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from unspool.adapter import BadRecord, Listing, Sample
from unspool.adapter.files import files_in, first_records, stem_of
from unspool.formats.claude_code import lines
from unspool.formats.claude_code.steps import system_summary
from unspool.formats.transcripts import TITLE_WIDTH, UUID
from unspool.values.fields import lenient
from unspool.values.preview import one_line
from unspool.values.types import Json, JsonObject

_AGENT_PREFIX = "agent-"


class Titles:
    """The candidates for a thread's title. Later ones of a kind replace earlier ones."""

    def __init__(self, given: str | None = None) -> None:
        self._given = {"ai-title": given}
        self._by_leaf: dict[str, str] = {}
        self._prompt: str | None = None
        self._command: str | None = None

    def take(self, line: JsonObject) -> None:
        kind = line.get("type")
        if kind == "summary":
            leaf, text = lenient(line, "leafUuid", str), lenient(line, "summary", str)
            if leaf and text:
                self._by_leaf[leaf] = text
        elif kind in ("custom-title", "ai-title"):
            self._given[kind] = lenient(line, lines.TITLES[kind], str)
        elif self._prompt is None:
            self._prompt = lines.typed_prompt(line)
            if self._prompt is None:
                self._command = self._command or _command_in(line)

    def start_over(self, live_lines: Iterable[JsonObject]) -> None:
        """Look for the first prompt again, since a rewind may have abandoned it."""
        self._prompt = self._command = None
        for line in live_lines:
            self.take(line)
            if self._prompt is not None:
                break

    def save(self) -> list[Json]:
        return [dict(self._given), dict(self._by_leaf), self._prompt, self._command]

    @classmethod
    def resumed(cls, saved: list[Json]) -> "Titles":
        titles = cls()
        titles._given, titles._by_leaf, titles._prompt, titles._command = saved
        return titles

    def best(self, own_uuids: Container[str]) -> str | None:
        # A summary whose leaf is in another file is the title of that one.
        summaries = (text for leaf, text in reversed(self._by_leaf.items()) if leaf in own_uuids)
        given = self._given.get("custom-title") or self._given["ai-title"]
        opening = self._prompt or self._command or ""
        return one_line(given or next(summaries, opening), TITLE_WIDTH) or None


def _command_in(line: JsonObject) -> str | None:
    """The summary of the slash or shell command that a line holds, if any."""
    with suppress(BadRecord):
        if line.get("type") == "user":
            first = lines.user_messages(line)[0]
            return system_summary(first) if first.name in ("command", "shell") else None
    return None


def session_id(stem: str, line: JsonObject) -> str:
    """The UUID in the file's name, or else the line's, which may be that of an earlier session."""
    return stem if UUID.fullmatch(stem) else lenient(line, "sessionId", str) or stem


def agent_id(stem: str, line: JsonObject) -> str | None:
    """A sub-agent's id. Those that early versions wrote into the session's file have none."""
    in_name = stem.removeprefix(_AGENT_PREFIX) if stem.startswith(_AGENT_PREFIX) else None
    return lines.agent_of(line) or in_name


def agent_metadata(path: Path) -> JsonObject:
    """The content of the `.meta.json` file beside a sub-agent's transcript."""
    beside = path.parent / f"{stem_of(path)}.meta.json"
    found = first_records(beside) if beside.is_file() else []
    return found[0] if found else {}


def first_prompt_in(sample: Sample) -> str | None:
    return next(filter(None, map(lines.typed_prompt, sample.objects)), None)


def listing_of(sample: Sample) -> Listing | None:
    in_tree = list(filter(lines.is_tree_line, sample.objects))
    if not in_tree:
        return None
    first, stem = in_tree[0], stem_of(sample.path)
    if lines.is_sidechain(first):
        thread_id, parent = agent_id(stem, first) or first["uuid"], session_id(stem, first)
        facts = agent_metadata(sample.path)
    else:
        thread_id, parent, facts = session_id(stem, first), None, {}
    titles = Titles(lenient(facts, "description", str))
    for line in sample.objects:
        titles.take(line)
    title = titles.best({line["uuid"] for line in in_tree})
    return Listing(thread_id, title, parent, parent_call=lenient(facts, "toolUseId", str))


def sub_agent_paths(path: Path) -> Iterator[Path]:
    stem = stem_of(path)
    if stem.startswith(_AGENT_PREFIX):
        return
    yield path.parent / stem / "subagents"
    # Version 2.0 put the sub-agents of all a project's sessions beside them.
    beside = [each for each in files_in(path.parent, 0) if each.name.startswith(_AGENT_PREFIX)]
    own = session_id(stem, _first_of_session(path)) if beside else None
    yield from (each for each in beside if _first_of_session(each).get("sessionId") == own)


def _first_of_session(path: Path) -> JsonObject:
    return next((line for line in first_records(path) if "sessionId" in line), {})
