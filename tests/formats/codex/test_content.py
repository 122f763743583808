"""Readable steps, bookkeeping and file events. The runs are scripted."""

import json

import pytest

import unspool
from formats.codex.rollout_lines import (
    CHILD,
    PARENT,
    call,
    count,
    event,
    fixture,
    item,
    line,
    meta,
    opened,
    output,
    said,
    typed,
    written,
)
from formats.codex.step_facts import blocks, file_events, flagged
from support import append_lines
from unspool.adapter.content import (
    Checklist,
    Code,
    Command,
    Deleted,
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
from unspool.branching.fork import ForkRequest, plan_fork

A = "/srv/ferry/a.py"
PATCH = "*** Begin Patch\n*** Update File: a.py\n@@ def f():\n a\n\n-x\n+y\n*** End Patch"
EDIT = Edited(A, [Replacement("a\n\nx\n", "a\n\ny\n")])
APPLIED = "Success. Updated the following files:\nM a.py\n"
RUNNING = "Chunk ID: 1\nWall time: 1.0 seconds\nProcess running with session ID 7\nOutput:\n"
REFUSAL = "update_plan is a TODO/checklist tool and is not allowed in Plan mode"


def exited(text, code=0):
    return f"Chunk ID: 1\nWall time: 0.1 seconds\nProcess exited with code {code}\nOutput:\n{text}"


def shell(command, call_id="c", **keys):
    return call(call_id, "exec_command", cmd=command, **keys)


def custom(name, text):
    return item("custom_tool_call", call_id="c", name=name, input=text)


def plan(call_id, text):
    return call(call_id, "update_plan", plan=[{"step": text, "status": "in_progress"}])


@pytest.fixture
def read(tmp_path):
    return lambda *lines: opened(tmp_path, [meta(), *lines]).timeline()


def test_a_shell_call_is_its_command_and_output(read):
    asked = call("c", "shell", command=["bash", "-lc", "make"], justification="To build")
    timeline = read(asked, output("c", exited("no rule\n", 2)))
    assert blocks(timeline, 1) == [Prose("To build"), Command("make")]
    assert blocks(timeline, 2) == [Output("no rule\n", 2)]
    assert file_events(timeline) == {2: [Ran("make")]}


def test_another_tool_with_a_command_argument_is_no_shell(read):
    timeline = read(call("c", "notes", command="cat a.py"), output("c", exited("x\n")))
    assert (blocks(timeline, 1), file_events(timeline)) == ([], {})


def test_an_interrupted_command_has_run(read):
    assert file_events(read(shell("make"), event("turn_aborted"))) == {2: [Ran("make")]}


@pytest.mark.parametrize(
    ("asked", "text", "expected"),
    [
        (shell("cat a.py"), "x\ny", Read(A, "x\ny", 1, True)),
        (shell("cat 'a b'", workdir="doc"), "x\n", Read("/srv/ferry/doc/a b", "x\n", 1, True)),
        (shell("sed -n '1,3p' a.py"), "x\ny\n", Read(A, "x\ny\n", 1, True)),
        (shell("sed -n '1,2p' a.py"), "x\ny\n", Read(A, "x\ny\n", 1, False)),
        (shell("sed -n 5,9p ./a.py"), "x\n", Read(A, "x\n", 5, False)),
    ],
)
def test_a_plain_read_tells_the_lines_of_a_file(read, asked, text, expected):
    timeline = read(asked, output("c", exited(text)))
    assert file_events(timeline) == {2: [expected]}
    [shown] = blocks(timeline, 2)
    assert (type(shown), shown.text, shown.first_line) == (Code, text, expected.first_line)


@pytest.mark.parametrize(
    ("command", "result"),
    [
        *((each, exited("x\n")) for each in ("cat a b", "cat a > b", "cat -n a", "cat $A")),
        *((each, exited("x\n")) for each in ("cat *.py", "cat ~/a", "cat a; rm a", "cat a\nrm")),
        ("cat a", exited("cat: a: No such file\n", 1)),
        ("cat a", exited("x…120 tokens truncated…y\n")),
        ("cat a", exited("x\n[... omitted 9 of 300 lines ...]\ny\n")),
        ("cat a", "Exit code: 0\nWall time: 1 seconds\nTotal output lines: 900\nOutput:\nx\n"),
        ("cat a", json.dumps({"output": "x\n" * 256, "metadata": {"exit_code": 0}})),
        ("cat a", exited("caf\ufffd\n")),
        ("cat a", exited("/etc/profile: line 18: ps: not permitted\nx\n")),
        ("cat a", "aborted"),
        ("sed -n '1,1p' a", exited("Welcome\nx\n")),
    ],
)
def test_anything_less_is_only_a_command(read, command, result):
    assert file_events(read(shell(command), output("c", result))) == {2: [Ran(command)]}


def test_a_read_on_a_terminal_is_only_a_command(read):
    timeline = read(shell("cat a.py", tty=True), output("c", exited("x\r\n")))
    assert file_events(timeline) == {2: [Ran("cat a.py")]}


def test_a_read_that_was_left_running_counts_when_its_output_is_fetched(read):
    start = [shell("cat a.py"), output("c", RUNNING)]
    fetch = [call("w", "write_stdin", session_id=7, chars=""), output("w", exited("x\n"))]
    assert file_events(read(*start, *fetch)) == {4: [Read(A, "x\n", 1, True)]}
    change = [shell("rm a.py", "r"), output("r", exited(""))]
    assert file_events(read(*start, *change, *fetch)) == {4: [Ran("rm a.py")]}
    assert file_events(read(start[0], output("c", f"{RUNNING}w\n"), *fetch)) == {}


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        (custom("apply_patch", PATCH), [EDIT]),
        (call("c", "shell", command=["apply_patch", PATCH]), [EDIT]),
        (shell(f"apply_patch <<'EOF'\n{PATCH}\nEOF\n"), [EDIT]),
        (
            shell(f"cd src && apply_patch <<EOF\n{PATCH}\nEOF"),
            [EDIT._replace(path="/srv/ferry/src/a.py")],
        ),
        (shell(text := f"apply_patch <<EOF\n{PATCH}\nEOF\nblack a.py"), [EDIT, Ran(text)]),
        (shell(text := f"cd $D; apply_patch <<EOF\n{PATCH}\nEOF"), [Ran(text)]),
        (custom("exec", f"await tools.apply_patch({json.dumps(PATCH)})"), [EDIT]),
        (custom("exec", f"await tools.apply_patch(`{PATCH}`)"), [EDIT]),
        (custom("exec", f"tools.apply_patch(`{PATCH.replace('+y', '+${y}')}`)"), [Edited(A)]),
    ],
)
def test_a_patch_counts_by_any_route_once_it_has_applied(read, asked, expected):
    assert file_events(read(asked, output("c", exited(APPLIED)))) == {2: expected}
    refused = file_events(read(asked, output("c", "apply_patch verification failed: no")))
    assert refused.get(2, []) == [each for each in expected if type(each) is Ran]


def test_a_patch_adds_moves_and_deletes(read):
    patch = (
        "*** Begin Patch\n*** Add File: n\n+one\n+\n*** Delete File: /tmp/d\n"
        "*** Update File: a.py\n*** Move to: b.py\n@@\n+at the end\n*** End Patch"
    )
    assert file_events(read(custom("apply_patch", patch), output("c", APPLIED)))[2] == [
        Wrote("/srv/ferry/n", "one\n\n", is_new=True),
        Deleted("/tmp/d"),
        Edited(A, [], moved_to="/srv/ferry/b.py"),
    ]


def test_the_report_of_a_patch_is_preferred_to_the_patch(read):
    diff = "@@ -4,2 +4,2 @@\n a\n-x\n\\ No newline at end of file\n+y\n"
    changes = {
        A: {"type": "update", "unified_diff": diff},
        "/d": {"type": "delete", "content": "gone\n"},
        "/cut": {"type": "update", "unified_diff": "@@ -1,9 +1,9 @@\n-x\n"},
    }
    ending = event("patch_apply_end", call_id="c", success=True, changes=changes)
    timeline = read(custom("apply_patch", PATCH), ending, output("c", exited(APPLIED)))
    assert file_events(timeline) == {
        2: [
            Edited(A, [Replacement("a\nx", "a\ny\n", 4)]),
            Deleted("/d", "gone\n"),
            Edited("/cut", []),
        ]
    }
    assert blocks(timeline, 2)[:2] == [Diff(A, diff[:-1]), Diff("/d", "@@ -1,1 +0,0 @@\n-gone")]


def test_the_events_inside_a_script_replace_what_was_guessed_from_it(read):
    script = f"await tools.exec_command({{cmd}}); await tools.apply_patch(`{PATCH}`)"
    ran = event("exec_command_end", call_id="i1", command=["sh", "-c", "make"], exit_code=0)
    changes = {"/n": {"type": "add", "content": "x"}}
    patched = event("patch_apply_end", call_id="i2", success=True, changes=changes)
    start, end = custom("exec", script), output("c", "Script completed\nOutput:\n")
    timeline = read(start, ran, patched, end)
    assert file_events(timeline) == {2: [Ran("make"), Wrote("/n", "x", is_new=True)]}
    assert [type(each) for each in blocks(timeline, 1)] == [Diff, Code]
    failed = event("patch_apply_end", call_id="i2", success=False)
    assert file_events(read(start, ran, failed, end)) == {2: [Ran("make")]}
    assert [type(each) for each in file_events(read(start, end))[2]] == [Edited, Ran]


@pytest.mark.parametrize("refusal", [REFUSAL, "failed to parse function arguments: no"])
def test_a_refused_plan_is_in_no_frame(read, refusal):
    timeline = read(
        plan("a", "Sail"), output("a", "Plan updated"), plan("b", "Sink"), output("b", refusal)
    )
    assert [timeline.at(step).state["plan"][0]["step"] for step in range(1, 5)] == ["Sail"] * 4
    assert timeline.step(4).error == refusal
    assert blocks(timeline, 3) == [Checklist([Task("Sink", "active")])]
    assert plan_fork(timeline, ForkRequest(3, to="codex")).save().exists()


def test_a_plan_is_taken_back_when_its_refusal_is_appended(tmp_path, follow):
    path = written(tmp_path, [meta(), plan("b", "Sink")])
    following = follow(path)
    log = following.log
    assert log.timeline().at(1).state["plan"]
    append_lines(path, [output("b", REFUSAL)])
    following.until(lambda: log.timeline().last_step == 2)
    assert log.timeline().at(1).state["plan"] == []


def test_bookkeeping_is_what_a_reader_would_not_miss(read):
    routine = [
        event("task_started"),
        line("turn_context", model="m"),
        said("developer", "Rules"),
        said("user", "<environment_context>x</environment_context>"),
        item("reasoning", summary=[], encrypted_content="sealed"),
        count(10, 20),
        event("task_complete"),
    ]
    timeline = read(
        *routine,
        *typed("Go"),
        item("reasoning", summary=[{"text": "hm"}]),
        said("assistant", "Done"),
        said("user", "<subagent_notification>x</subagent_notification>"),
        event("warning", message="Low on tokens"),
        event("task_complete", error={"message": "no"}),
        event("turn_aborted"),
        line("compacted", message="So far"),
    )
    assert flagged(timeline, "bookkeeping") == [1, 2, 3, 4, 5, 6, 7]
    assert flagged(timeline, "compactions") == [timeline.last_step] == [15]


def test_a_sub_agent_knows_its_project_and_the_call_that_started_it():
    log = unspool.open(fixture(PARENT))
    parent, child = log.timeline(PARENT), log.timeline(CHILD)
    [spawn] = [each for each in parent.history.index.calls if each.name == "spawn_agent"]
    assert (child.parent_call, parent.parent_call) == (spawn.id, None)
    assert child.project == parent.project == "/srv/ferry"
