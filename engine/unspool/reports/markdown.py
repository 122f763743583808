"""A report as Markdown. Text from the log is in code spans and fences, where nothing is markup."""

import re
from collections.abc import Iterator

from unspool.reports.report import Entry, Passage, Remark, Report, Section
from unspool.values.sanitise import visible, visible_lines

_BACKTICKS = re.compile("`+")
# Words and punctuation that no renderer turns into a link, a mention, an emoji or a list.
_PLAIN = re.compile(r"(?!\d+[.)])[^\W_](?:[^\W_]|[ ,;'\"?()%=-]|[.:!](?= |$))*")
_LANGUAGES = {"prose": "text", "thinking": "text"}


def markdown_of(report: Report) -> Iterator[str]:
    """Its paragraphs."""
    yield f"# {_inline(report.title)}\n\n"
    yield "".join(f"- {_remark(fact)}\n" for fact in report.facts)
    yield f"\n> {_inline(report.notice)}\n"
    for section in report.sections:
        yield from _section(section)
    yield "\n## Steps\n"
    for entry in report.entries:
        yield from _entry(entry)


def _inline(text: str) -> str:
    text = visible(text).strip()
    if not text or _PLAIN.fullmatch(text):
        return text
    ticks = _longer_than_any(text, 1)
    return f"{ticks} {text} {ticks}" if len(ticks) > 1 else f"`{text}`"


def _longer_than_any(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in _BACKTICKS.findall(text))])


def _remark(remark: Remark) -> str:
    return f"**{remark.label}:** {_inline(remark.text)}"


def _section(section: Section) -> Iterator[str]:
    yield f"\n## {section.heading} {_inline(section.subject)}".rstrip() + "\n\n"
    for step, text, remarks in section.items:
        yield f"- **{'Another thread' if step is None else f'Step {step}'}:** {_inline(text)}\n"
        yield from (f"  - {remark.label}: {_inline(remark.text)}\n" for remark in remarks)
    if section.ending:
        yield f"\n{_inline(section.ending)}\n"


def _entry(entry: Entry) -> Iterator[str]:
    parts = (entry.name, entry.kind, _inline(entry.actor), visible(entry.timing).replace("`", ""))
    yield f"\n### {' · '.join(filter(None, parts[:3]))}"
    yield f" · `{parts[3]}`\n" if parts[3].strip() else "\n"
    yield from (f"\n> {_remark(remark)}\n" for remark in entry.remarks)
    if entry.summary:
        yield f"\n{_inline(entry.summary)}\n"
    yield from map(_passage, entry.passages)


def _passage(passage: Passage) -> str:
    text = "\n".join(visible_lines(passage.text.rstrip("\n")))
    fence = _longer_than_any(text, 3)
    caption = f"\n{_inline(passage.caption)}\n" if passage.caption else ""
    return f"{caption}\n{fence}{_LANGUAGES.get(passage.style, passage.style)}\n{text}\n{fence}\n"
