"""Damage to the log, and apart from it what looks wrong in the agent's behaviour."""

from functools import partial
from itertools import groupby, islice

from unspool.analysis.findings import findings_of
from unspool.model.problem import Problem
from unspool.sources.source import short_name
from unspool_tui.drawing.lines import Line, wrap
from unspool_tui.panes.view import Selected
from unspool_tui.screens.lists import Choice, Picker, heading, viewer
from unspool_tui.session.cursor import Cursor
from unspool_tui.session.session import Session
from unspool_tui.wording import thread_label

_MOST_LISTED = 5000
_LINES_IN_FULL = 3


def problems_dialog(session: Session, cursor: Cursor) -> Picker:
    picker = Picker("Problems and findings", empty="No damage, and nothing that looks wrong.")
    picker.box.pinned = partial(_chosen_in_full, picker)

    def go(problem: Problem) -> None:
        timeline = session.catalog.timelines.get(problem.thread or "")
        if timeline is None or problem.step is None:
            picker.app.push_screen(viewer(Selected("Problem", str(problem))))
        else:
            session.jump(problem.step, timeline)

    problems = sorted(session.workspace.problems(), key=lambda problem: problem.severity != "error")
    choices: list[Choice] = []
    for (severity, file), listed in groupby(
        problems[:_MOST_LISTED], lambda p: (p.severity, p.file)
    ):
        choices.append(heading(f"{severity.capitalize()}s in {short_name(file)}"))
        choices += [Choice(_problem_line(each), partial(go, each), each) for each in listed]
    findings = findings_of(cursor.history)[:_MOST_LISTED]
    choices += (
        [heading(f"In what the agent did ({thread_label(cursor.timeline)})")] if findings else []
    )
    for finding in findings:
        line: Line = [
            ("  ! ", "changed"),
            (f"step {finding.step} ", "dim"),
            (finding.message, "text"),
        ]
        choices.append(Choice(line, partial(session.jump, finding.step), finding))
    picker.list.show(choices)
    return picker


def _chosen_in_full(picker: Picker, width: int) -> list[Line]:
    text = getattr(picker.list.chosen and picker.list.chosen.tag, "message", "")
    lines = list(islice(wrap(text, width), _LINES_IN_FULL))
    return lines + [[]] * (_LINES_IN_FULL - len(lines)) if text else []


def _problem_line(problem: Problem) -> Line:
    mark = ("  ✗ ", "error") if problem.severity == "error" else ("  ! ", "warning")
    line = "" if problem.line is None else f"line {problem.line} "
    return [mark, (line, "dim"), (problem.message, "text")]
