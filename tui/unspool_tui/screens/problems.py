"""Damage to the log, and apart from it what looks wrong in the agent's behaviour."""

from functools import partial
from pathlib import Path

from unspool.analysis.findings import findings_of
from unspool.model.problem import Problem
from unspool_tui.drawing.lines import Line
from unspool_tui.panes.view import Selected
from unspool_tui.screens.lists import Choice, Picker, heading, viewer
from unspool_tui.session.cursor import Cursor
from unspool_tui.session.session import Session

_MOST_LISTED = 5000


def problems_dialog(session: Session, cursor: Cursor) -> Picker:
    picker = Picker("Problems and findings", empty="No damage, and nothing that looks wrong.")

    def go(problem: Problem) -> None:
        timeline = session.catalog.timelines.get(problem.thread or "")
        if timeline is None or problem.step is None:
            picker.app.push_screen(viewer(Selected("Problem", str(problem))))
        else:
            session.jump(problem.step, timeline)

    problems = session.loader.problems()[:_MOST_LISTED]
    choices = [heading("In the files")] if problems else []
    choices += [Choice(_problem_line(problem), partial(go, problem)) for problem in problems]
    findings = findings_of(cursor.history)[:_MOST_LISTED]
    choices += [heading(f"In what the agent did ({cursor.timeline.id})")] if findings else []
    for finding in findings:
        line: Line = [
            ("  ! ", "changed"),
            (f"step {finding.step} ", "dim"),
            (finding.message, "text"),
        ]
        choices.append(Choice(line, partial(session.jump, finding.step)))
    picker.list.show(choices)
    return picker


def _problem_line(problem: Problem) -> Line:
    mark = ("  ✗ ", "error") if problem.severity == "error" else ("  ! ", "warning")
    line = "" if problem.line is None else f":{problem.line}"
    return [mark, (f"{Path(problem.file).name}{line} ", "dim"), (problem.message, "text")]
