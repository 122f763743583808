import json
import shutil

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
    texts,
    tree_line,
    use,
)
from support import append_lines, as_lines, json_rows, run_cli, write_lines
from unspool.replay.step import description_of
from unspool.replay.turns import turns_of
from unspool.workspace.registry import format_named


@pytest.fixture
def session():
    return unspool.open(FIXTURE).timeline()


def test_the_lines_of_a_reply_make_one_message(session):
    _, answer, failed, read = session.at(9).messages
    assert (answer.content, answer.thinking) == (
        "I will read the script and the recipe.",
        "The factor may be applied twice.",
    )
    assert [call.id for call in answer.tool_calls] == ["c1", "c2"]
    assert answer.native["content"][0]["signature"] == "c2ln"
    assert [(each.name, each.is_error) for each in (failed, read)] == [
        ("Read", True),
        ("Read", False),
    ]
    assert [step.number for step in session.steps() if step.error] == [7]


def test_the_status_follows_the_turn(session):
    assert [session.at(step).run.status for step in (0, 1, 3, 4, 5, 7, 9, 12)] == [
        *("Unknown", "CallingModel", "CallingModel", "Unknown"),
        *("WaitingForTools", "WaitingForTools", "CallingModel", "Completed"),
    ]
    turns = [(turn.id, turn.first, turn.last) for turn in turns_of(session.history)]
    assert turns == [("u1", 1, 12), ("u3", 14, 19), ("u6", 25, 28)]


def test_a_last_reply_with_no_stop_reason_completes_its_turn(tmp_path):
    timeline = opened(tmp_path, [prompt("u", None), reply("a", "u", stop=None)]).timeline()
    assert [turn.completed for turn in turns_of(timeline.history)] == [True]
    assert timeline.at("end").run.metadata == {"output_tokens_is_lower_bound": True}


def test_status_has_the_whole_files_totals_without_sub_agents():
    (run,) = json_rows(run_cli("status", FIXTURE, "--json"))
    usage = run["total_usage"]
    # Nine replies, one of them abandoned; the first counts 40 and the others 10.
    assert (usage["input_tokens"], usage["output_tokens"]) == (27, 120)
    assert usage["cache_creation_input_tokens"] is None
    assert (run["prompt_tokens"], run["cost"], run["model"]) == (927, 0.0312, "claude-test")


def test_the_last_cost_counts_and_not_their_sum(tmp_path):
    costs = [{"type": "cost-state", "totalCostUSD": cost} for cost in (0.5, 0.5, 0.75)]
    timeline = opened(tmp_path, [prompt("u", None), *costs]).timeline()
    assert [timeline.at(step).run.cost for step in (1, 2, "end")] == [None, 0.5, 0.75]
    assert timeline.at("end").run.total_usage is None


def test_the_state_is_derived(session):
    assert session.at(15).state["files"] == {}
    assert session.at("end").state == {
        "cwd": "/srv/bakery",
        "model": "claude-test",
        "todos": session.step(10).record["message"]["content"][0]["input"]["todos"],
        "files": {
            "/srv/bakery/scale.py": {"last_change": "updated", "edits": 1},
            "/srv/bakery/CHANGES": {"last_change": "created", "edits": 1},
        },
    }
    assert session.at(2).run.system_prompt == "You help a bakery with its scripts."


def test_a_failed_edit_touches_no_file(tmp_path):
    edit = use("a", "u", "c", "Edit", {"file_path": "/x", "old_string": "a", "new_string": "b"})
    lines = [prompt("u", None), edit, result("r", "a", "c", error=True)]
    assert opened(tmp_path, lines).timeline().at("end").state["files"] == {}


def test_edits_are_shown_as_diffs(session, tmp_path):
    assert description_of(session.step(16)).blocks[0].text.split("\n") == [
        "@@ -1,2 +1,2 @@",
        " def scale(grams, factor):",
        "-    return grams * factor * factor",
        "+    return grams * factor",
    ]
    edits = [{"old_string": "a\nb", "new_string": "a\nc"}, {"old_string": "d", "new_string": ""}]
    call = use("a", None, "c", "MultiEdit", {"file_path": "f", "edits": edits})
    step = opened(tmp_path, [call]).timeline().step(1)
    assert description_of(step).blocks == [("f", "@@\n a\n-b\n+c\n@@\n-d")]
    assert step.summary == "MultiEdit f (+1 −2)"


def test_compaction_leaves_the_summary_and_then_what_was_preserved(session):
    assert len(session.at(20).messages) == 13
    assert [(each.role, each.content[:9]) for each in session.at(22).messages] == [
        ("system", "So far: s"),
        ("assistant", "Corrected"),
    ]


def test_a_preserved_call_keeps_its_result(tmp_path):
    lines = [prompt("u", None), use("a", "u", "c"), result("r", "a", "c")]
    lines += [boundary("b", "r", ["a", "r"]), prompt("s", "b", isCompactSummary=True)]
    assert texts(opened(tmp_path, lines).timeline()) == ["s", "", "ok"]


@pytest.mark.parametrize(
    "line",
    [
        prompt("u", None, isMeta=True),
        prompt("u", None, isCompactSummary=True),
        prompt("u", None, "<command-name>/clear</command-name>"),
        prompt("u", None, "<local-command-stdout></local-command-stdout>"),
        prompt("u", None, [{"type": "text", "text": "<bash-input>ls</bash-input>"}]),
        prompt("u", None, "[Request interrupted by user]"),
    ],
)
def test_what_nobody_typed_is_no_prompt(tmp_path, line):
    timeline = opened(tmp_path, [line]).timeline()
    assert [message.role for message in timeline.at("end").messages] == ["system"]
    assert turns_of(timeline.history) == []


def test_api_errors_are_failures_of_the_run(tmp_path):
    error = {"status": 529, "error": {"error": {"message": "Overloaded"}}}
    lines = [prompt("u", None), tree_line("system", "s", "u", subtype="api_error", error=error)]
    lines.append(reply("a", "s", "Credit is too low", isApiErrorMessage=True))
    log = opened(tmp_path, lines)
    errors = [step.error for step in log.timeline().steps()]
    assert errors == [None, "API error 529: Overloaded", "Credit is too low"]
    run = log.timeline().at("end").run
    assert (run.status, run.last_error, log.problems) == ("Failed", "Credit is too low", [])


def test_a_named_session_brings_its_sub_agents():
    agent = unspool.open(FIXTURE).timeline("b7e21c0")
    assert (agent.parent, agent.title) == (SESSION, "Check the callers")
    assert agent.at("end").run.total_usage["output_tokens"] == 20


def test_sub_agents_beside_the_session_are_matched_by_its_id(tmp_path):
    for agent, owner in (("mine", SESSION), ("other", "another-session")):
        line = prompt("k", None, isSidechain=True, agentId=agent, sessionId=owner)
        write_lines(tmp_path / f"agent-{agent}.jsonl", [line])
    assert list(opened(tmp_path, [prompt("u", None)]).timelines) == [SESSION, "mine"]


def test_sub_agents_inside_the_sessions_file_are_threads(tmp_path):
    side = {"isSidechain": True}
    lines = [prompt("u", None), use("a", "u", "c", "Task"), prompt("x", None, **side)]
    lines += [prompt("y", None, **side), reply("x2", "x", **side), result("r", "a", "c")]
    log = opened(tmp_path, lines)
    assert {name: (each.parent, texts(each)) for name, each in log.timelines.items()} == {
        SESSION: (None, ["u", "", "ok"]),
        "x": (SESSION, ["x", "x2"]),
        "y": (SESSION, ["y"]),
    }
    assert log.timeline().at("end").run.total_usage["output_tokens"] == 10


def test_titles_in_order_of_preference(tmp_path):
    lines = [{"type": "summary", "summary": "Elsewhere", "leafUuid": "z"}, prompt("u", None, "Ask")]
    better = [
        {"type": "summary", "summary": "Summed up", "leafUuid": "u"},
        {"type": "ai-title", "aiTitle": "Made up"},
        {"type": "custom-title", "customTitle": "Chosen"},
    ]
    titles = [opened(tmp_path, [*better[:n][::-1], *lines]).timeline().title for n in range(4)]
    assert titles == ["Ask", "Summed up", "Made up", "Chosen"]


def test_a_renamed_file_and_a_pipe_keep_the_sessions_id(tmp_path):
    assert unspool.open(shutil.copy(FIXTURE, tmp_path / "copy.txt")).timeline().id == SESSION
    rows = json_rows(run_cli("threads", "-", "--json", input=FIXTURE.read_text()))
    assert [(row["id"], row["steps"]) for row in rows] == [(SESSION, 28), (f"{SESSION}~u2", 15)]


def test_a_file_of_bookkeeping_is_no_thread_and_no_plain_json_lines(tmp_path):
    only = write_lines(tmp_path / "t.jsonl", [{"type": "summary", "summary": "S", "leafUuid": "z"}])
    write_lines(tmp_path / f"{SESSION}.jsonl", [prompt("u", None)])
    assert list(unspool.open(tmp_path).timelines) == [SESSION]
    with pytest.raises(
        unspool.UnspoolError, match=r"t\.jsonl: it is in the claude-code format, but has no"
    ):
        unspool.open(only)


def test_plain_states_with_a_type_are_not_claimed(tmp_path):
    states = [{"type": "summary", "summary": "x"}, {"type": "user", "uuid": "1", "message": "m"}]
    assert unspool.open(write_lines(tmp_path / "s.jsonl", states)).timeline().format == "jsonl"


def test_a_large_folder_is_listed_without_being_read(tmp_path):
    snapshot = {"type": "file-history-snapshot", "messageId": "u", "snapshot": {"pad": "x" * 9000}}
    for number in range(100):
        keys = {"sessionId": f"s{number}"}
        lines = [snapshot, prompt("u", None, f"task {number}", **keys), reply("a", "u", **keys)]
        write_lines(tmp_path / f"{number:03}.jsonl", lines)
    agent = prompt("k", None, isSidechain=True, agentId="kid", sessionId="s99")
    write_lines(tmp_path / "agent-kid.jsonl", [agent])
    log = unspool.open(tmp_path)
    listed = dict(log.timelines)
    assert (listed["s99"].title, listed["kid"].parent) == ("task 99", "s99")
    assert listed["s99"].history_so_far.last == listed["kid"].history_so_far.last == 0
    assert texts(listed["s99"]) == ["task 99", "a"]
    log.read_all()
    assert dict(log.timelines) == listed


def test_the_usual_folder_follows_the_tools_setting(private_home, monkeypatch, tmp_path):
    folders = format_named("claude-code").usual_folders
    assert list(folders()) == [private_home / ".claude" / "projects"]
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path))
    assert list(folders()) == [tmp_path / "projects"]


def test_unknown_lines_and_blocks_are_shown(tmp_path):
    lines = [{"type": "weather", "sky": "grey"}, prompt("u", None), tree_line("hologram", "h", "u")]
    log = opened(tmp_path, [*lines, reply("a", "h", {"type": "melody"})], "s.jsonl")
    steps = list(log.timeline(SESSION).steps())
    assert [step.kind for step in steps] == ["unknown", "message", "unknown", "message"]
    assert (steps[0].summary, steps[3].summary) == ('weather: {"sky": "grey"}', "[melody]")
    assert log.problems == []


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (json.dumps(tree_line("user", "x", "u")), "'message' is missing"),
        (json.dumps(prompt("x", "u", 7)), "'content' must be a string or an array, not 7"),
        (json.dumps(reply("x", "u", {"type": "tool_use", "id": "c"})), "'name' is missing"),
        (json.dumps(attachment("x", 5)), "'parentUuid' must be a string"),
        ('{"type":"cost-state","totalCostUSD":"free"}', "'totalCostUSD' must be a number"),
        ("[1]", "a line must be an object"),
        ('{"type":"user","uuid', "not valid JSON"),
    ],
)
def test_a_bad_line_is_reported_and_the_rest_opens(tmp_path, bad, cause):
    path = tmp_path / "s.jsonl"
    path.write_text(as_lines([prompt("u", None)]) + f"{bad}\n" + as_lines([prompt("v", "u")]))
    log = unspool.open(path)
    (problem,) = log.problems
    assert (problem.file, problem.line, problem.severity) == (str(path), 2, "error")
    assert cause in problem.message
    assert texts(log.timeline()) == ["u", "v"]


def test_a_bad_token_count_does_not_cost_the_reply(tmp_path):
    log = opened(tmp_path, [prompt("u", None), reply("a", "u", out="many"), reply("b", "a")])
    (problem,) = log.problems
    assert (problem.line, problem.severity) == (2, "error")
    assert "'output_tokens' must be a whole number" in problem.message
    assert texts(log.timeline()) == ["u", "a", "b"]
    assert log.timeline().at("end").run.total_usage["output_tokens"] == 10


def test_a_sub_agent_that_starts_later_is_followed(tmp_path, follow):
    path = write_lines(tmp_path / f"{SESSION}.jsonl", [prompt("u", None)])
    following = follow(path)
    folder = tmp_path / SESSION / "subagents"
    folder.mkdir(parents=True)
    append_lines(folder / "agent-k.jsonl", [prompt("k1", None, isSidechain=True, agentId="k")])
    following.until(lambda: "k" in following.log.timelines)
    assert following.log.timeline("k").parent == SESSION


@pytest.mark.parametrize(
    ("lines", "title"),
    [
        ([], None),
        ([prompt("u", "m", "<command-name>/clear</command-name>")], "command: /clear"),
        ([prompt("u", "m", "<bash-input>ls</bash-input>"), prompt("v", "u", "Bake")], "Bake"),
        ([prompt("u", "m", "Bake"), reply("a", "u"), prompt("v", "m", "Boil")], "Boil"),
        ([prompt("u", "m", "Bake"), prompt("v", "m", "<bash-input>ls</bash-input>")], "shell: ls"),
    ],
)
def test_the_title_comes_from_the_live_branch(tmp_path, lines, title):
    assert opened(tmp_path, [prompt("m", None, isMeta=True), *lines]).timeline().title == title


def test_a_failed_results_error_is_without_its_tags(tmp_path):
    text = "<tool_use_error>No such file</tool_use_error>"
    lines = [prompt("u", None), use("a", "u", "c"), result("r", "a", "c", text, error=True)]
    timeline = opened(tmp_path, lines).timeline()
    assert (timeline.step("end").error, texts(timeline)[-1]) == ("No such file", text)


@pytest.mark.parametrize("make", [prompt, reply])
def test_a_text_block_without_text_is_damage_whoever_wrote_it(tmp_path, make):
    broken = make("b", "a")
    broken["message"]["content"] = [{"type": "text", "text": 5}]
    (problem,) = opened(tmp_path, [prompt("a", None), broken]).problems
    assert (problem.line, problem.message) == (2, "bad record: 'text' must be a string, not 5")


def test_only_the_assistant_makes_calls(tmp_path):
    block = {"type": "tool_use", "id": "c", "name": "Read", "input": {}}
    (message,) = opened(tmp_path, [prompt("a", None, [block])]).timeline().at("end").messages
    assert (message.role, message.tool_calls) == ("user", ())


def test_a_reply_is_not_joined_to_a_message_that_a_summary_has_moved(tmp_path):
    lines = [
        prompt("u", None),
        boundary("b", "u"),
        reply("a1", "b", id="m", stop=None),
        prompt("s", "a1", "the summary", isCompactSummary=True),
        reply("a2", "s", id="m"),
    ]
    log = opened(tmp_path, lines)
    assert texts(log.timeline()) == ["the summary", "a1", "a2"]


def test_a_sub_agent_with_its_sessions_id_gets_a_free_one(tmp_path):
    agent = prompt("k", None, isSidechain=True, agentId=SESSION)
    assert list(opened(tmp_path, [prompt("u", None), agent]).timelines) == [SESSION, f"{SESSION}-2"]
