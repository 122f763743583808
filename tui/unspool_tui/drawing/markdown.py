"""Markdown as lines, parsed only as far as it is read. Links, images and HTML stay text."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING

from unspool_tui.drawing.code import code_lines, coloured, text_lines
from unspool_tui.drawing.lines import Line, padded, width_of, wrap, wrap_line

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.tree import SyntaxTreeNode as Node

# A chunk ends at a paragraph's end once it is this long, and anywhere at the greater length.
_CHUNK = 200
_LONGEST_CHUNK = 6000
_MARKUP = re.compile(r"[*`#|]|\]\(|__|~~|^\s*(?:[-+>]|\d+[.)])\s", re.MULTILINE)
_FENCE = re.compile(r" {0,3}(`{3,}(?=[^`]*$)|~{3,})")
_INLINE_ROLES = {"strong": "strong", "em": "emphasis", "s": "struck", "link": "key"}


def markdown_lines(text: str, width: int, role: str = "text") -> Iterator[Line]:
    for chunk in _chunks(text):
        if len(chunk) > 2 * _LONGEST_CHUNK or not _MARKUP.search(chunk):
            yield from wrap(chunk, width, role)
        else:
            yield from _blocks(_parse(chunk), width, role)
            yield from [[]] * chunk.endswith("\n\n")


def _chunks(text: str) -> Iterator[str]:
    """Pieces that can be parsed apart. A fence that is cut is opened again in the next."""
    lines: list[str] = []
    size, opener, fence = 0, "", ""
    for line in text_lines(text):
        is_between = not fence and lines and not lines[-1] and line[:1].strip()
        if size >= (_CHUNK if is_between else _LONGEST_CHUNK):
            yield "\n".join(lines) + "\n"
            lines, size = [opener] if fence else [], 0
        lines.append(line)
        size += len(line) + 1
        if found := _FENCE.match(line[:200]):
            if not fence:
                opener, fence = line[:200], found[1]
            elif found[1].startswith(fence) and line.strip() == found[1]:
                fence = ""
    yield "\n".join(lines)


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
    # Without the rule for references, a line that defines one is shown like any other.
    return parser.disable("reference")


def _parse(chunk: str) -> "list[Node]":
    from markdown_it.tree import SyntaxTreeNode

    return SyntaxTreeNode(_parser().parse(chunk)).children


def _blocks(nodes: "Sequence[Node]", width: int, role: str, *, gap: bool = True) -> Iterator[Line]:
    for number, node in enumerate(nodes):
        yield from [[]] * (gap and number > 0)
        yield from _block(node, width, role)


def _block(node: "Node", width: int, role: str) -> Iterator[Line]:
    match node.type:
        case "heading":
            yield from wrap_line(_inline(node, "accent"), width)
        case "fence" | "code_block":
            language = next(iter(node.info.split()), None)
            lines = code_lines(coloured(node.content, language), width - 2, None)
            yield from ([("│ ", "rule"), *line] for line in lines)
        case "blockquote":
            lines = _blocks(node.children, width - 2, "guess")
            yield from ([("▎ ", "rule"), *line] for line in lines)
        case "bullet_list" | "ordered_list":
            for item in node.children:
                mark = f"{item.info}. " if node.type == "ordered_list" else "• "
                body = list(_blocks(item.children, width - len(mark), role, gap=False)) or [[]]
                for number, line in enumerate(body):
                    yield [(" " * len(mark) if number else mark, "key"), *line]
        case "table":
            yield from _table(node, width, role)
        case "hr":
            yield [("─" * width, "rule")]
        case _:
            yield from wrap_line(_inline(node, role), width)


def _table(node: "Node", width: int, role: str) -> Iterator[Line]:
    rows = [
        [_inline(cell, "strong" if cell.type == "th" else role) for cell in row.children]
        for part in node.children
        for row in part.children
    ]
    widths = [max(map(width_of, column)) for column in zip(*rows, strict=False)]
    fits = sum(widths) + 3 * len(widths) - 3 <= width
    for row in rows:
        cells = (padded(it, size) if fits else it for it, size in zip(row, widths, strict=False))
        line = [span for cell in cells for span in ((" │ ", "rule"), *cell)][1:]
        yield from wrap_line(line, width, 2)


def _inline(node: "Node", role: str) -> Line:
    line: Line = []
    for child in node.children:
        if child.type in ("softbreak", "hardbreak"):
            line.append(("\n", role))
        elif child.type in ("text", "code_inline"):
            line.append((child.content, "number" if child.type == "code_inline" else role))
        elif child.type == "strong" and child.markup == "__":
            # Far more often a name such as `__init__` than emphasis.
            line += [("__", role), *_inline(child, role), ("__", role)]
        else:
            label = _inline(child, _INLINE_ROLES.get(child.type, role))
            target = str(child.attrs.get("href") or child.attrs.get("src") or "")
            is_shown = not target or target == "".join(text for text, _ in label)
            line += label if is_shown else [*label, (f" ({target})", "dim")]
    return line
