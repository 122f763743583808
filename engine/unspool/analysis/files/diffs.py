"""How files differ between two steps: as hunks, as counts, and as a patch for `git apply`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from unspool.analysis.files.content import Author, Content, Gap, Line, gaps_in, numbered, size_of
from unspool.analysis.files.history import FileHistory, file_history
from unspool.analysis.files.matching import matching_lines, split_lines
from unspool.analysis.files.paths import in_project
from unspool.analysis.files.versions import Edit, FileTrust, TrackedFile, Version, state_of
from unspool.model.files import Edited, Wrote
from unspool.replay.timeline import Timeline
from unspool.slices import Sliced, finish

_CONTEXT = 3
_NEEDS_QUOTES = re.compile(r'[^ -~]|["\\]')
_SURROGATE = re.compile("[\ud800-\udfff]")


class DiffLine(NamedTuple):
    sign: Literal[" ", "-", "+"]
    line: Line
    # The numbers that it has, or that the next line has, on each side; 0 where not known.
    old_number: int
    new_number: int


Hunk = list[DiffLine]


class Comparison(NamedTuple):
    """`trust` is `partial` where the hunks are sure but the rest of the file is not known."""

    # None if the two ends cannot be compared.
    hunks: list[Hunk] | None
    trust: FileTrust
    # Why it cannot be applied.
    reason: str | None = None
    status: Literal["created", "deleted", "modified"] = "modified"

    @property
    def is_empty(self) -> bool:
        return self.hunks == [] and self.status == "modified" and self.reason is None


class Counts(NamedTuple):
    """Lines added and removed; None where that is not known."""

    added: int | None
    removed: int | None
    # If not, they are the sums over the logged edits.
    is_net: bool = True


class NetDiff(NamedTuple):
    """One file's change. `left_out` says why it has no place in a patch, if it has none."""

    # From the project's folder, where it is inside that.
    path: str
    # A unified diff with git's headings; empty if the two ends cannot be compared.
    text: str
    trust: FileTrust
    left_out: str | None
    counts: Counts


def net_diffs(timeline: Timeline, first: int, last: int) -> list[NetDiff]:
    """Each file that differs, or may differ, between the frames of two steps."""
    return finish(diffs_between(file_history(timeline), first, last))


def diffs_between(history: FileHistory, first: int, last: int) -> Sliced[list[NetDiff]]:
    found = []
    # A command in the range may have changed a file that is first read after it.
    for file in sorted(history.files.values(), key=history.name_of):
        comparison = compare_steps(file, first, last)
        if not comparison.is_empty:
            name = history.name_of(file)
            text = _unified(name, comparison)
            refusal = _refusal(in_project(history.timeline.project, file.path), text)
            counts = count_lines(file, first, last, comparison)
            found.append(
                NetDiff(name, text, comparison.trust, comparison.reason or refusal, counts)
            )
        yield None
    return found


def patch_of(diffs: Iterable[NetDiff]) -> str:
    return "".join(diff.text for diff in diffs if diff.left_out is None)


def compare_steps(file: TrackedFile, first: int, last: int) -> Comparison:
    return _compare(file.version_at(first), file.version_at(last), first)


def compare_edit(edit: Edit) -> Comparison:
    return _compare(edit.before, edit.after, edit.step)


def count_lines(file: TrackedFile, first: int, last: int, comparison: Comparison) -> Counts:
    if comparison.hunks is not None and comparison.trust != "unknown":
        return _counted(comparison.hunks)
    each = [_edit_counts(edit) for edit in file.edits_between(first, last)]
    if not each:
        return Counts(None, None)
    added, removed = _total([it.added for it in each]), _total([it.removed for it in each])
    return Counts(added, removed, False) if first < last else Counts(removed, added, False)


def hunks_of(edit: Edit) -> list[Hunk]:
    """One edit's hunks. Where the file is not known, they are the log's own, with no numbers."""
    hunks = compare_edit(edit).hunks
    return _logged_hunks(edit) if hunks is None else hunks


def removers(edits: Iterable[Edit]) -> dict[int, Author]:
    """Who removed each line, by the line's `id`: versions share the lines that they keep."""
    found: dict[int, Author] = {}
    for edit in edits:
        before, after = (
            set(map(id, state_of(side).content or ())) for side in (edit.before, edit.after)
        )
        found |= dict.fromkeys(before - after, edit.author)
    return found


def heading_of(hunk: Hunk) -> str:
    old, new = (sum(each.sign != sign for each in hunk) for sign in "+-")
    # A side with no lines is numbered by the line before it.
    return f"@@ -{hunk[0].old_number - (not old)},{old} +{hunk[0].new_number - (not new)},{new} @@"


def _compare(older: Version, newer: Version, first: int) -> Comparison:
    if older is newer:
        return Comparison([], "exact")
    before, after = state_of(older, to_show=False), state_of(newer, to_show=False)
    reason = after.reason
    if (before.trust != "exact" and newer.reason is None) or after.trust == "exact":
        reason = f"at step {first}, {before.reason}"
    if gaps_in(before.content) != gaps_in(after.content):
        return Comparison(None, "unknown", reason)
    hunks: list[Hunk] = []
    lacks_context = False
    for (old_at, old), (new_at, new) in zip(
        _runs(before.content), _runs(after.content), strict=True
    ):
        # Git takes a hunk that ends with a change to end the file.
        lacks_context |= bool(hunks) and hunks[-1][-1].sign != " "
        hunks += _grouped(list(_diff_lines(old, new, old_at, new_at)))
    trusts = (before.trust, after.trust)
    if "unknown" in trusts:
        comparison = Comparison(hunks or None, "unknown", reason)
    elif "partial" in trusts:
        cause = "the line after one of its changes is not known"
        comparison = Comparison(hunks, "partial", cause if lacks_context else None)
    else:
        comparison = Comparison(hunks, "exact")
    if (before.content is None) != (after.content is None):
        return comparison._replace(status="created" if before.content is None else "deleted")
    return comparison


def _runs(content: Content) -> list[tuple[int, list[Line]]]:
    """The lines before, between and after the gaps, each run with its first number."""
    runs: list[tuple[int, list[Line]]] = [(1, [])]
    for number, row in numbered(content or ()):
        if isinstance(row, Gap):
            runs.append((number + size_of(row), []))
        else:
            runs[-1][1].append(row)
    return runs


def _diff_lines(
    old: Sequence[Line], new: Sequence[Line], old_at: int, new_at: int
) -> Iterator[DiffLine]:
    """Every line of both sides, in the order of a unified diff."""
    pairs = matching_lines([line.text for line in old], [line.text for line in new])
    a = b = 0
    for x, y in [*pairs, (len(old), len(new))]:
        if a < x or b < y:
            yield from (DiffLine("-", old[at], old_at + at, new_at + b) for at in range(a, x))
            yield from (DiffLine("+", new[at], old_at + x, new_at + at) for at in range(b, y))
        if x < len(old):
            yield DiffLine(" ", new[y], old_at + x, new_at + y)
        a, b = x + 1, y + 1


def _grouped(lines: list[DiffLine]) -> list[Hunk]:
    spans: list[list[int]] = []
    for at in (at for at, each in enumerate(lines) if each.sign != " "):
        if spans and at - _CONTEXT <= spans[-1][1]:
            spans[-1][1] = at + _CONTEXT + 1
        else:
            spans.append([max(0, at - _CONTEXT), at + _CONTEXT + 1])
    return [lines[start:stop] for start, stop in spans]


def _logged_hunks(edit: Edit) -> list[Hunk]:
    event = edit.event
    sides = [("", event.text)] if isinstance(event, Wrote) else []
    sides += [each[:2] for each in event.replacements] if isinstance(event, Edited) else []
    return [
        [
            each._replace(old_number=0, new_number=0)
            for each in _diff_lines(_lines(old, edit.author), _lines(new, edit.author), 0, 0)
        ]
        for old, new in sides
        if old != new
    ]


def _lines(text: str, author: Author) -> list[Line]:
    return [Line(each.removesuffix("\n") + "\n", author) for each in split_lines(text)]


def _counted(hunks: list[Hunk]) -> Counts:
    signs = [each.sign for hunk in hunks for each in hunk]
    return Counts(signs.count("+"), signs.count("-"))


def _edit_counts(edit: Edit) -> Counts:
    event = edit.event
    replacements = event.replacements if isinstance(event, Edited) else ()
    if replacements and not any(each.everywhere for each in replacements):
        return _counted(_logged_hunks(edit))
    if (hunks := compare_edit(edit).hunks) is not None:
        return _counted(hunks)
    if isinstance(event, Wrote):
        return Counts(len(split_lines(event.text)), None)
    return Counts(None if isinstance(event, Edited) else 0, None)


def _total(counts: list[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))


def _refusal(name: str | None, text: str) -> str | None:
    if name is None:
        return "it is not inside the project's folder"
    if ".git" in name.lower().split("/") or "\0" in name or _SURROGATE.search(name):
        return "git does not take its path"
    return "its text is not valid Unicode" if _SURROGATE.search(text) else None


def _unified(name: str, comparison: Comparison) -> str:
    if comparison.hunks is None:
        return ""
    old, new = (_quoted(f"{side}/{name.lstrip('/')}") for side in "ab")
    parts = [f"diff --git {old} {new}\n"]
    if comparison.status == "created":
        old, parts = "/dev/null", [*parts, "new file mode 100644\n"]
    elif comparison.status == "deleted":
        new, parts = "/dev/null", [*parts, "deleted file mode 100644\n"]
    if comparison.hunks:
        for mark, path in (("---", old), ("+++", new)):
            parts.append(f"{mark} {path}" + ("\t\n" if " " in path else "\n"))
    for hunk in comparison.hunks:
        parts.append(heading_of(hunk) + "\n")
        for sign, (text, _), *_ in hunk:
            ending = "" if text.endswith("\n") else "\n\\ No newline at end of file\n"
            parts.append(f"{sign}{text}{ending}")
    return "".join(parts)


def _quoted(path: str) -> str:
    """A path as git writes it."""
    if not _NEEDS_QUOTES.search(path) and not path.endswith(" "):
        return path

    def escape(match: re.Match[str]) -> str:
        return "".join(f"\\{byte:03o}" for byte in match[0].encode(errors="surrogatepass"))

    return f'"{_NEEDS_QUOTES.sub(escape, path)}"'
