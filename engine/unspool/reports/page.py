"""A report as one HTML page, which runs no script and loads nothing."""

from collections.abc import Iterator, Mapping
from html import escape

from unspool.reports.report import Entry, Passage, Remark, Report, Section
from unspool.values.sanitise import visible, visible_lines

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
_LINE_CLASSES = {"+": "added", "-": "removed", "@": "hunk"}
_STYLE = """
:root { color-scheme: light dark; --page: #fff; --ink: #1f2430; --dim: #5b6472; --rule: #d9dde3;
  --well: #f4f5f7; --link: #0b5cc4; --note: #fff4cf; --flag: #a86b00; --bad: #b3261e;
  --added: #dcf5e1; --removed: #fde3e1; }
@media (prefers-color-scheme: dark) {
  :root { --page: #14171c; --ink: #dfe3ea; --dim: #9aa3b2; --rule: #323844; --well: #1d2129;
    --link: #7db4ff; --note: #3a3115; --flag: #e8b84a; --bad: #ff8d85;
    --added: #17351f; --removed: #43201f; } }
body { margin: 0 auto; padding: 1.5rem 1rem 4rem; max-width: 60rem; background: var(--page);
  color: var(--ink); font: 15px/1.5 system-ui, sans-serif; overflow-wrap: anywhere; }
h1 { font-size: 1.5rem; line-height: 1.25; } h2 { font-size: 1.15rem; margin: 2rem 0 .5rem; }
h3 { font-size: 1rem; margin: 0; } p { margin: .4rem 0; }
a { color: var(--link); text-decoration: none; } a:hover { text-decoration: underline; }
dl, .item { display: grid; grid-template-columns: 5.5rem 1fr; gap: .1rem .75rem; } dd { margin: 0; }
.item { margin: .4rem 0; } .item p { margin: 0; }
dt, small, .caption, .thinking, .hunk, .item p { color: var(--dim); }
small { font-weight: normal; margin-left: .5rem; }
code, pre { font: 13px/1.45 ui-monospace, monospace; } h2 code { font-size: 1rem; }
pre { margin: .4rem 0; padding: .5rem .75rem; background: var(--well); border-radius: 6px;
  white-space: pre-wrap; }
pre.prose, pre.thinking { font: inherit; padding: 0; background: none; }
pre.console { font-weight: bold; } pre span { display: block; min-height: 1lh; }
.added { background: var(--added); } .removed { background: var(--removed); }
.caption { font-size: .85rem; margin-bottom: -.2rem; }
.notice { border: 1px solid var(--rule); border-radius: 6px; padding: .5rem .75rem; }
article { border-top: 1px solid var(--rule); border-left: 3px solid transparent;
  padding: .6rem 0 .6rem .75rem; }
article:target { border-left-color: var(--link); }
article:has(.note) { border-left-color: var(--flag); }
article:has(.error) { border-left-color: var(--bad); }
.note { background: var(--note); border-radius: 6px; padding: .3rem .75rem; }
.error { color: var(--bad); }
"""


def page_of(report: Report) -> Iterator[str]:
    """Its parts."""
    yield (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{_text(report.title)}</title>\n<style>{_STYLE}</style>\n</head>\n<body>\n"
        f"<h1>{_text(report.title)}</h1>\n<dl>\n"
    )
    yield from (f"<dt>{label}</dt><dd>{_text(text)}</dd>\n" for label, text in report.facts)
    yield f'</dl>\n<p class="notice">{_text(report.notice)}</p>\n'
    shown = {at: it.first for it in report.entries for at in range(it.first, it.last + 1)}
    for section in report.sections:
        yield from _section(section, shown)
    yield "<h2>Steps</h2>\n"
    for entry in report.entries:
        yield from _entry(entry)
    yield "</body>\n</html>\n"


def _text(text: str) -> str:
    return escape(visible(text))


def _section(section: Section, entries_by_step: Mapping[int, int]) -> Iterator[str]:
    yield f"<h2>{section.heading} <code>{_text(section.subject)}</code></h2>\n"
    tag = "code" if section.subject else "span"
    for step, text, remarks in section.items:
        name = "Elsewhere" if step is None else f"Step {step}"
        if step is not None and step in entries_by_step:
            name = f'<a href="#step-{entries_by_step[step]}">{name}</a>'
        below = "".join(f"<p>{remark.label}: {_text(remark.text)}</p>" for remark in remarks)
        told = f"<{tag}>{_text(text)}</{tag}>{below}"
        yield f'<div class="item"><b>{name}</b><div>{told}</div></div>\n'
    if section.ending:
        yield f"<p>{_text(section.ending)}</p>\n"


def _entry(entry: Entry) -> Iterator[str]:
    what = " · ".join(filter(None, (entry.kind, entry.actor)))
    yield (
        f'<article id="step-{entry.first}">\n<h3><a href="#step-{entry.first}">{entry.name}</a> '
        f"{_text(what)}<small>{_text(entry.timing)}</small></h3>\n"
    )
    yield from map(_remark, entry.remarks)
    if entry.summary:
        yield f"<p>{_text(entry.summary)}</p>\n"
    yield from map(_passage, entry.passages)
    yield "</article>\n"


def _remark(remark: Remark) -> str:
    return f'<p class="{remark.label.lower()}"><b>{remark.label}:</b> {_text(remark.text)}</p>\n'


def _passage(passage: Passage) -> str:
    lines = [escape(line) for line in visible_lines(passage.text.rstrip("\n"))]
    body = "\n".join(lines)
    if passage.style == "diff":
        body = "".join(
            f'<span class="{_LINE_CLASSES.get(it[:1], "same")}">{it}</span>' for it in lines
        )
    caption = f'<p class="caption">{_text(passage.caption)}</p>\n' if passage.caption else ""
    return f'{caption}<pre class="{passage.style}">{body}</pre>\n'
