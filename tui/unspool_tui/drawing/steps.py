"""A step in one line."""

import re

from unspool.model.run_state import STATUSES, status_words
from unspool.replay.step import Step
from unspool.values.preview import one_line
from unspool_tui.drawing.lines import Line, Span, padded
from unspool_tui.wording import GLYPHS

_KIND_ROLES = {
    "call": "key",
    "result": "number",
    "patch": "warning",
    "snapshot": "warning",
    "checkpoint": "added",
    "restore": "changed",
    "message": "strong",
    "marker": "changed",
}
_QUIET_KINDS = ("event", "request", "note", "unknown", "start", "delta")
_WIDTH_FOR_KIND_WORDS = 84
# A row has no room for the quotes around JSON keys.
_QUOTED_KEY = re.compile(r'(?<=[{, ])"(\w+)":')
_STATUS = re.compile(rf"\b(?:{'|'.join(STATUSES)})\b")


def glyph_of(step: Step) -> Span:
    if step.error:
        return GLYPHS["error"], "error"
    return GLYPHS[step.kind], _KIND_ROLES.get(step.kind, "dim")


def step_spans(step: Step, width: int, call: str | None = None) -> Line:
    """Glyph, actor and what happened. A narrow row leaves out what the glyph already says.

    `call` is the call that a result answers, in a few words.
    """
    wide = width >= _WIDTH_FOR_KIND_WORDS
    line: Line = [glyph_of(step), (" ", "text")]
    if wide:
        line += padded([("ckpt" if step.kind == "checkpoint" else step.kind, "dim")], 9)
        line += [*padded([(step.actor or "", "actor")], 12), (" ", "text")]
    elif step.actor and not call and not (step.kind == "call" and step.actor == "assistant"):
        line += [(one_line(step.actor, 13) + " ", "actor")]
    quiet = step.kind in _QUIET_KINDS or step.summary.startswith("(no change)")
    role = "removed" if step.error else "added" if step.kind == "checkpoint" else "text"
    text = step.summary
    if step.error and step.error[:40] not in text:
        text = step.error if step.kind == "error" else f"{text} — {step.error}"
    text = _QUOTED_KEY.sub(r"\1:", text)
    if step.kind == "event":
        text = _STATUS.sub(lambda found: status_words(found[0]), text)
    if call:
        line += [
            (one_line(_QUOTED_KEY.sub(r"\1:", call), max(16, width // 3)), "dim"),
            (" → ", "dim"),
        ]
    return [*line, (text, "dim" if quiet and not step.error else role)]
