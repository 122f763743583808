"""Readable steps, bookkeeping and file events."""

import pytest

import unspool
from formats.claude_code.transcript_lines import (
    FIXTURE,
    SESSION,
    attachment,
    boundary,
    opened,
    prompt,
    reply,
    result,
    tree_line,
    use,
)
from support import FIXTURES
from unspool.adapter.content import (
    Checklist,
    Code,
    Command,
    Diff,
    Edited,
    Output,
    Prose,
    Ran,
    Read,
    Replacement,
    Task,
    Wrote,
)
from unspool.replay.doc import Doc
from unspool.replay.step import describe


def blocks(timeline, step):
    return list(describe(timeline.history, step)[1].blocks)


def flagged(flags):
    return [flag.step for flag in flags]


def events(timeline):
    """By step. The steps must be those that were marked while no event was wanted."""
    history, found = timeline.history, {}
    doc = Doc(history.snapshot_at(0))
    for step in range(1, history.last + 1):
        doc.file_journal = []
        history.replay(doc, step - 1, step)
        if doc.file_journal:
            found[step] = doc.file_journal
    assert list(found) == flagged(history.index.file_events)
    return found


def one_call(folder, tool, arguments, text="ok", details=None, error=False):
    """The call is step 2 and its result step 3."""
    lines = [prompt("p", None), use("u", "p", "c", tool, arguments)]
    lines.append(result("r", "u", "c", text, error=error, toolUseResult=details))
    return opened(folder, lines).timeline()


def test_a_command_that_failed_has_its_status_and_may_have_changed_files(tmp_path):
    arguments = {"command": "make", "description": "Build"}
    timeline = one_call(tmp_path, "Bash", arguments, "Exit code 2\nno rule", error=True)
    assert blocks(timeline, 2) == [Prose("Build"), Command("make")]
    assert blocks(timeline, 3) == [Output("no rule", 2)]
    assert events(timeline) == {3: [Ran("make")]}


def test_commands_with_no_result_and_the_users_own_count_too(tmp_path):
    lines = [prompt("p", None), use("u", "p", "c", "Bash", {"command": "rm a"})]
    lines += [prompt("s", "u", "<bash-input>rm b</bash-input>"), reply("a", "s")]
    timeline = opened(tmp_path, lines).timeline()
    assert events(timeline) == {3: [Ran("rm b")], 4: [Ran("rm a")]}
    assert blocks(timeline, 3) == [Command("rm b")]


def test_blocks_hold_all_the_text_of_a_line(tmp_path):
    line = use("u", "p", "c", "TodoWrite", {"todos": [{"content": "a", "status": "completed"}]})
    said = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Done."}]
    line["message"]["content"][:0] = said
    timeline = opened(tmp_path, [prompt("p", None), line]).timeline()
    assert blocks(timeline, 2) == [
        Prose("Hm.", True),
        Prose("Done."),
        Checklist([Task("a", "done")]),
    ]


def test_a_read_is_shown_without_its_line_numbers(tmp_path):
    text = "     9→a\n    10→\tb\n\n<system-reminder>Careful</system-reminder>\n"
    timeline = one_call(
        tmp_path, "Read", {"file_path": "f.py"}, text, {"file": {"filePath": "f.py"}}
    )
    reminder = Output("<system-reminder>Careful</system-reminder>")
    assert blocks(timeline, 3) == [Code("a\n\tb", path="f.py", first_line=9), reminder]


def lines_read(content, first, count, total, **keys):
    counts = {"startLine": first, "numLines": count, "totalLines": total}
    return {"file": {"content": content, **counts, **keys}}


@pytest.mark.parametrize(
    ("text", "details", "event"),
    [
        ("", lines_read("a\nb\n", 1, 3, 3), Read("f", "a\nb\n", 1, True)),
        ("", lines_read("a\nb", 1, 2, 2), Read("f", "a\nb", 1, True)),
        ("", lines_read("", 1, 1, 1), Read("f", "", 1, True)),
        ("", lines_read("a\nb", 4, 2, 9), Read("f", "a\nb\n", 4)),
        ("", lines_read("a\nb", 8, 2, 9), Read("f", "a\nb", 8)),
        ("", lines_read("a\n" + "x" * 2000 + "\nc", 1, 3, 3), Read("f", "a\n")),
        ("", lines_read("a\nb", 1, 2, 2, truncatedByTokenCap=True), Read("f", "a\n")),
        ("", lines_read("a [cut]", 1, 40, 40), Read("f", "")),
        ("1\talpha\n2\t", None, Read("f", "alpha\n")),
        ("1\talpha\n3\tgamma", None, Read("f", "")),
        ("[image]", {"type": "image", "file": {"base64": "AA=="}}, Read("f", "")),
    ],
)
def test_a_read_says_no_more_than_the_log(tmp_path, text, details, event):
    assert events(one_call(tmp_path, "Read", {"file_path": "f"}, text, details)) == {3: [event]}


def swap(old, new, **keys):
    return {"old_string": old, "new_string": new, **keys}


@pytest.mark.parametrize(
    ("tool", "arguments", "details", "event"),
    [
        ("Write", {"content": "a"}, {"type": "create"}, Wrote("f", "a", True)),
        ("Write", {"content": "a"}, None, Wrote("f", "a")),
        (
            "Write",
            {"content": "a"},
            {"type": "update", "content": "b", "originalFile": "c"},
            Wrote("f", "b", False, "c"),
        ),
        ("Edit", swap("", "a"), None, Wrote("f", "a")),
        (
            "Edit",
            swap("a", "b", replace_all=True),
            None,
            Edited("f", [Replacement("a", "b", everywhere=True)]),
        ),
        (
            "Edit",
            swap("a", "b"),
            {"oldString": "a", "newString": "c", "originalFile": "a\n", "userModified": True},
            Edited("f", [Replacement("a", "c")], "a\n"),
        ),
        ("Edit", swap("a", "b"), {"userModified": True}, Edited("f", [])),
        ("Edit", swap("a", "b"), {"originalFile": "cut"}, Edited("f")),
        ("Edit", swap("a", ""), None, Edited("f")),
        (
            "Edit",
            swap("a", ""),
            {"originalFile": "a\nb\n"},
            Edited("f", [Replacement("a\n", "")], "a\nb\n"),
        ),
        ("Edit", swap("'a'", "'b'"), {"oldString": "‘a’", "newString": "'b'"}, Edited("f", [])),
        (
            "MultiEdit",
            {"edits": [swap("a", "b"), swap("b", "c")]},
            {"originalFileContents": "a"},
            Edited("f", [Replacement("a", "b"), Replacement("b", "c")], "a"),
        ),
        ("NotebookEdit", {"notebook_path": "f", "new_source": "a"}, None, Edited("f", [])),
    ],
)
def test_a_change_says_no_more_than_the_log(tmp_path, tool, arguments, details, event):
    timeline = one_call(tmp_path, tool, {"file_path": "f", **arguments}, details=details)
    assert events(timeline) == {3: [event]}


def test_an_edit_that_failed_is_shown_and_changes_nothing(tmp_path):
    text = "<tool_use_error>Not found</tool_use_error>"
    timeline = one_call(tmp_path, "Edit", {"file_path": "f", **swap("a", "b")}, text, error=True)
    assert blocks(timeline, 2) == [Diff("f", "@@\n-a\n+b")]
    assert blocks(timeline, 3) == [Output("Not found")]
    assert events(timeline) == {}


def test_only_the_runtimes_own_business_is_bookkeeping(tmp_path):
    lines = [
        prompt("p", None),
        attachment("date", "p"),
        prompt("meta", "date", isMeta=True),
        attachment("hook", "meta", "hook_blocking_error"),
        attachment("queued", "hook", "queued_command", prompt="Wait"),
        reply("a", "queued"),
        tree_line("system", "took", "a", subtype="turn_duration"),
        tree_line("system", "stop", "took", subtype="stop_hook_summary", hookErrors=["No"]),
        {"type": "cost-state", "totalCostUSD": 0.5},
        boundary("b", "stop"),
        prompt("summary", "b", isCompactSummary=True),
        prompt("esc", "summary", "[Request interrupted by user]"),
    ]
    index = opened(tmp_path, lines).timeline().history.index
    assert flagged(index.bookkeeping) == [2, 3, 7, 9]
    assert flagged(index.compactions) == [10]


def test_a_sub_agent_has_its_project_and_its_call():
    session, agent = map(unspool.open(FIXTURE).timeline, (SESSION, "b7e21c0"))
    assert session.project == agent.project == "/srv/bakery"
    assert session.history.index.calls_by_id[agent.parent_call].name == "Agent"


def test_a_sub_agent_inside_the_file_is_matched_to_its_call_by_its_prompt(tmp_path):
    lines = [prompt("p", None), use("u", "p", "c1", "Task", {"prompt": "Count"}, id="m")]
    lines.append(use("v", "u", "c2", "Task", {"prompt": "Weigh"}, id="m"))
    lines.append(prompt("s", None, "Count", isSidechain=True))
    assert opened(tmp_path, lines).timeline("s").parent_call == "c1"


def test_the_stream_gives_the_same_content():
    session, agent = unspool.open(FIXTURES / "claude-stream").timelines.values()
    assert [each for found in events(session).values() for each in found] == [
        Wrote("/srv/ferry/timetable.txt", "07:10 north pier\n", True),
        Ran("./tides --at 07:10"),
    ]
    assert blocks(session, max(events(session))) == [Output("low water", 2)]
    assert session.project == agent.project == "/srv/ferry"
    assert session.history.index.calls_by_id[agent.parent_call].name == "Agent"
    folded = {
        session.step(step).record["type"] for step in flagged(session.history.index.bookkeeping)
    }
    assert folded == {"system", "stream_event", "result"}
