import json

import pytest

import unspool
from formats.codex.rollout_lines import (
    LEGACY,
    PARENT,
    call,
    conversation,
    count,
    event,
    fixture,
    item,
    line,
    meta,
    name_of,
    opened,
    output,
    said,
    typed,
    usage_record,
    written,
)
from support import append_lines, as_lines, write_lines
from unspool.adapter.content import Diff
from unspool.replay.step import description_of
from unspool.replay.turns import turns_of
from unspool.workspace.registry import format_named

PATCH = """*** Begin Patch
*** Add File: new.txt
+hello
*** Update File: /srv/ferry/a.py
*** Move to: b.py
@@ def f():
-x
+y
*** Delete File: old.txt
*** End Patch"""


def test_reasoning_text_and_calls_make_one_reply(tmp_path):
    thought = item("reasoning", summary=[{"text": "hm"}], encrypted_content="sealed")
    lines = [meta(), *typed("Go"), thought, said("assistant", "On it"), call("a"), call("b")]
    timeline = opened(tmp_path, [*lines, output("b", "2"), output("a", "1")]).timeline()
    _, reply, *results = timeline.at("end").messages
    assert (reply.thinking, reply.content, len(reply.tool_calls)) == ("hm", "On it", 2)
    assert reply.native[0]["encrypted_content"] == "sealed"
    assert [each.name for each in results] == ["shell_command"] * 2
    statuses = [timeline.at(step).run.status for step in (1, 4, 6, 7)]
    assert statuses == ["CallingModel", "WaitingForTools", "WaitingForTools", "CallingModel"]


def test_turns_come_from_tasks_or_else_from_prompts():
    def turns(thread_id):
        history = unspool.open(fixture(thread_id)).timeline().history
        return [tuple(turn[:4]) for turn in turns_of(history)]

    assert turns(PARENT) == [("t1", 1, 18, True), ("t2", 19, 25, True)]
    assert turns(LEGACY) == [("1", 2, 8, True), ("2", 9, 12, True), ("3", 15, 17, True)]


PROMPTS = [
    said("user", "House rules, with no tag"),
    *typed("<environment_context> is what I typed"),
    said("assistant", "a"),
    said("user", "Warning: injected, with no tag"),
    said("assistant", "b"),
    event("user_message", message="# AGENTS.md, announced first"),
    said("user", "# AGENTS.md, announced first"),
]
ROLES = ["system", "user", "assistant", "system", "assistant", "user"]


def test_a_prompt_is_typed_if_it_has_an_event(tmp_path):
    timeline = opened(tmp_path, [meta(), *PROMPTS]).timeline()
    assert [role for role, _ in conversation(timeline)] == ROLES
    assert timeline.title == "<environment_context> is what I typed"


def test_an_event_that_comes_later_corrects_a_followed_prompt(tmp_path, follow):
    path = written(tmp_path, [meta()])
    following = follow(path)
    for number, each in enumerate(PROMPTS, 2):
        append_lines(path, [each])
        following.until(lambda n=number: following.lines_read(path) == n)
    followed, afresh = following.log.timeline(), unspool.open(path).timeline()
    assert [role for role, _ in conversation(followed)] == ROLES
    assert (list(followed.steps()), followed.title) == (list(afresh.steps()), afresh.title)


@pytest.mark.parametrize(
    ("lines", "prompt_tokens"),
    [
        ([], None),
        ([event("token_count", info=None), count(100, 110), count(100, 110), count(100, 220)], 200),
        ([count(100, 110), count(500, 620), count(7, 17)], 607),
        ([usage_record("r", 100), count(100, 110), usage_record("r", 100)], 100),
        ([count(100, 110), usage_record("r", 100)], 100),
        ([count(999, 110), usage_record("r", 100), count(999, 220), usage_record("s", 5)], 105),
        ([count(100, 110), *typed("Again"), usage_record("r", 100)], 200),
        ([count(100, 110), said("assistant", "a"), usage_record("r", 100), count(100, 220)], 200),
    ],
    ids=[
        "none",
        "repeats",
        "restart",
        "records",
        "count first",
        "counts disagree",
        "resumed",
        "upgraded",
    ],
)
def test_each_model_call_counts_once(tmp_path, lines, prompt_tokens):
    run = opened(tmp_path, [meta(), *typed("Go"), *lines]).timeline().at("end").run
    assert run.prompt_tokens == prompt_tokens
    assert (run.total_usage or {}).get("input_tokens") == prompt_tokens


@pytest.mark.parametrize(
    ("lines", "failed"),
    [
        ([output("c", "Exit code: 2\nOutput:\nno")], True),
        ([output("c", "Chunk ID: 1\nProcess exited with code -9\nOutput:\n")], True),
        ([output("c", json.dumps({"output": "no", "metadata": {"exit_code": 1}}))], True),
        ([output("c", [{"type": "input_text", "text": "Exit code: 1\nOutput:\n"}])], True),
        ([event("exec_command_end", call_id="c", exit_code=3), output("c", "no")], True),
        ([output("c", "running"), event("exec_command_end", call_id="c", exit_code=3)], True),
        ([output("c", "Exit code: 0\nOutput:\nExit code: 1")], False),
        ([output("c", "the log says\nExit code: 1")], False),
    ],
)
def test_the_exit_code_tells_a_failed_call(tmp_path, lines, failed):
    log = opened(tmp_path, [meta(), call("c"), *lines])
    assert bool(log.timeline().step("end").error) == failed
    assert log.problems == []


@pytest.mark.parametrize(
    "patching",
    [
        item("custom_tool_call", call_id="c", name="apply_patch", input=PATCH),
        call("c", "shell", command=["apply_patch", PATCH]),
        call("c", "exec_command", cmd=f"apply_patch <<'EOF'\n{PATCH}\nEOF"),
    ],
)
def test_a_patch_is_a_diff_and_touches_files_once_it_has_applied(tmp_path, patching):
    timeline = opened(tmp_path, [meta(), patching, output("c", "Success.")]).timeline()
    assert description_of(timeline.step(1)).blocks == [
        Diff("new.txt", "@@ -0,0 +1,1 @@\n+hello"),
        Diff("b.py", "@@ moved from /srv/ferry/a.py\n@@ def f():\n-x\n+y"),
        Diff("old.txt", "@@ deleted"),
    ]
    assert timeline.at(1).state["files"] == {}
    assert {path: file["last_change"] for path, file in timeline.at(2).state["files"].items()} == {
        "/srv/ferry/new.txt": "created",
        "/srv/ferry/a.py": "deleted",
        "/srv/ferry/b.py": "created",
        "/srv/ferry/old.txt": "deleted",
    }
    refused = output("c", "apply_patch verification failed: no such line")
    assert opened(tmp_path, [meta(), patching, refused]).timeline().at(2).state["files"] == {}


def test_compaction_replaces_the_context():
    timeline = unspool.open(fixture(PARENT)).timeline()
    assert len(timeline.at(19).messages) == 11
    assert conversation(timeline, 20) == [
        ("user", "The last ferry leaves at 24:15. Mend that."),
        ("system", "Summary: hours now wrap at midnight."),
    ]
    assert timeline.at(20).state == timeline.at(19).state


def test_a_compaction_with_no_replacement_is_labelled_as_a_guess(tmp_path):
    lines = [meta(), *typed("Go"), said("assistant", "a"), line("compacted", message="short")]
    timeline = opened(tmp_path, lines).timeline()
    assert conversation(timeline) == [("user", "Go"), ("system", "short")]
    assert "not in the log" in timeline.step("end").inferred


def test_a_rollback_drops_the_turn_and_its_plan_but_keeps_the_steps():
    timeline = unspool.open(fixture(LEGACY)).timeline()
    assert (timeline.at(12).run.status, len(timeline.at(12).state["plan"])) == ("Cancelled", 2)
    assert timeline.at(13).messages == timeline.at(8).messages
    assert timeline.at(13).state["plan"] == []
    assert timeline.history.index.rewinds == [(13, 8)]


def test_an_error_fails_the_turn(tmp_path):
    lines = [meta(), event("task_started"), event("error", message="quota"), event("task_complete")]
    run = opened(tmp_path, lines).timeline().at("end").run
    assert (run.status, run.last_error) == ("Failed", "quota")


def test_the_earliest_form_has_no_envelopes(tmp_path):
    items = [said("user", "Go"), call("c"), output("c", "ok")]
    lines = [{"id": PARENT, "timestamp": "2025-07-01T00:00:00Z"}, {"record_type": "state"}]
    path = write_lines(tmp_path / "old.jsonl", [*lines, *(each["payload"] for each in items)])
    timeline = unspool.open(path).timeline(PARENT)
    assert conversation(timeline) == [("user", "Go"), ("assistant", ""), ("tool", "ok")]


def test_the_tail_of_a_rollout_is_partial(tmp_path):
    timeline = unspool.open(write_lines(tmp_path / name_of(PARENT), typed("Go"))).timeline(PARENT)
    assert (timeline.at("end").trust, conversation(timeline)) == ("partial", [("user", "Go")])


@pytest.mark.parametrize(
    "record",
    [
        {"session_id": PARENT, "ts": 1, "text": "from the prompt history"},
        {"id": "job", "timestamp": "2026-01-01T00:00:00Z"},
    ],
)
def test_other_json_lines_are_not_claimed(tmp_path, record):
    assert unspool.open(write_lines(tmp_path / "x.jsonl", [record])).timeline().format == "jsonl"


def test_unknown_lines_items_and_events_are_shown(tmp_path):
    lines = [line("tide", metres=2), item("chart"), event("item_completed", item={"type": "Buoy"})]
    log = opened(tmp_path, [meta(), *lines])
    assert [(step.kind, step.summary.split(":")[0]) for step in log.timeline().steps()] == [
        ("unknown", "tide"),
        ("unknown", "chart"),
        ("unknown", "Buoy"),
    ]
    assert log.problems == []


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ('{"type":"response_item","payload":3}', "'payload' must be an object"),
        (json.dumps(item("function_call", call_id="c", arguments="{}")), "'name' is missing"),
        (json.dumps(usage_record("r", 1.5)), "'input_tokens' must be a whole number"),
        (json.dumps(event("thread_rolled_back", num_turns=-1)), "must not be negative"),
        ('{"type":"event_msg","pay', "not valid JSON"),
    ],
)
def test_a_bad_line_is_reported_and_the_rest_opens(tmp_path, bad, cause):
    path = tmp_path / "r.jsonl"
    path.write_text(as_lines([meta(), said("user", "a")]) + f"{bad}\n" + as_lines([call("c")]))
    log = unspool.open(path)
    (problem,) = log.problems
    assert (problem.file, problem.line, problem.severity) == (str(path), 3, "error")
    assert cause in problem.message
    assert [step.kind for step in log.timeline().steps()] == ["message", "error", "call"]


def test_a_large_folder_is_listed_without_being_read(tmp_path):
    for number in range(100):
        written(
            tmp_path, [meta(f"t{number:03}", instructions="x" * 9000), *typed(f"task {number}")]
        )
    log = unspool.open(tmp_path)
    listed = dict(log.timelines)
    assert (listed["t099"].title, listed["t099"].history_so_far.last) == ("task 99", 0)
    assert conversation(listed["t099"]) == [("user", "task 99")]
    log.read_all()
    assert dict(log.timelines) == listed


def test_the_usual_folders_follow_the_tools_setting(private_home, monkeypatch, tmp_path):
    folders = format_named("codex").usual_folders
    assert private_home / ".codex" / "sessions" in folders()
    monkeypatch.setenv("CODEX_HOME", str(tmp_path))
    assert list(folders()) == [tmp_path / "sessions", tmp_path / "archived_sessions"]


def test_a_failed_outputs_error_is_without_its_wrapping(tmp_path):
    text = json.dumps({"output": "no ferry today", "metadata": {"exit_code": 2}})
    timeline = opened(tmp_path, [meta(), call("c"), output("c", text)]).timeline()
    assert timeline.step("end").error == "exit code 2: no ferry today"
    assert conversation(timeline)[-1] == ("tool", text)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (
            "Wall time: 0 s\nOutput:\nExit code: 1\nOutput:\nno such file",
            "exit code 1: no such file",
        ),
        ("unsupported call: sail", "unsupported call: sail"),
        ("Exit code: 0\nOutput:\nExit code: 1\nOutput:\nas a log said", None),
    ],
)
def test_a_failure_in_an_inner_wrapping_or_of_an_unknown_tool(tmp_path, text, error):
    timeline = opened(tmp_path, [meta(), call("c"), output("c", text)]).timeline()
    assert timeline.step("end").error == error


@pytest.mark.parametrize("key", ["call_id", "id"])
def test_the_output_of_a_local_shell_answers_its_call(tmp_path, key):
    shell = item("local_shell_call", call_id="c", action={"command": ["ls"]})
    answer = item("local_shell_call_output", output="ferry.py", **{key: "c"})
    frame = opened(tmp_path, [meta(), *typed("look"), shell, answer]).timeline().at("end")
    result = frame.messages[-1]
    assert (result.role, result.name, result.content) == ("tool", "local_shell", "ferry.py")
    assert (result.tool_call_id, frame.run.status) == ("c", "CallingModel")


def test_tokens_written_to_the_cache_are_part_of_the_input(tmp_path):
    counted = count(100, 110)
    counted["payload"]["info"]["last_token_usage"]["cache_write_input_tokens"] = 30
    run = opened(tmp_path, [meta(), said("assistant", "hi"), counted]).timeline().at("end").run
    assert (run.prompt_tokens, run.total_usage["cache_creation_input_tokens"]) == (100, 30)
