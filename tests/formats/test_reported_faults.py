"""Files as the real programs write them, each of which was once misread."""

# ruff: noqa: E501

import json
import shutil
import subprocess

import pytest

import unspool
from support import ROOT, UNSPOOL, canonical, json_rows, run_cli

VERSIONS = ROOT / "fixtures" / "versions"


@pytest.fixture
def faults(upstream):
    if not (upstream.parent / "faults").is_dir():
        pytest.skip("there is no folder of faults beside the samples")
    return upstream.parent / "faults"


def end_of(path, thread=None):
    log = unspool.open(path)
    assert [each for each in log.problems if each.severity == "error"] == []
    return log.timeline(thread).at("end")


def roles(frame):
    return " ".join(message.role for message in frame.messages)


def prompts(frame):
    return [message.content for message in frame.messages if message.role == "user"]


def tokens(path):
    return [each.at("end").run.total_tokens for each in unspool.open(path).timelines.values()]


@pytest.mark.parametrize(
    ("file", "read", "expected"),
    [
        ("other/glued.jsonl", lambda f: f.state["l"], ["a", "b", "c"]),
        ("other/prefixed.log", lambda f: (f.step, f.state), (4, {"n": 4})),
        ("other/compose.log", lambda f: f.state["cart"]["total"], 58.8),
        ("other/bare-cr.sse", lambda f: f.state, {"beds": 3}),
        ("unspool/float-tokens.jsonl", lambda f: f.run.total_tokens, 15),
        ("langgraph/old-paused.sqlite", lambda f: (f.state, f.run.status), ({"total": 40}, "Pending")),
        ("langgraph/js.sqlite", roles, "user assistant tool assistant"),
        ("langgraph/js.sqlite", lambda f: f.run.total_tokens, 220),
        ("claude-code/second-compaction.jsonl", lambda f: [*f.state["files"]], ["/srv/garden/beds.txt"]),
        ("claude-code/task-tools.jsonl", lambda f: [t["status"] for t in f.state["todos"]], ["completed", "pending"]),
        ("claude-code/typed-mid-turn.jsonl", roles, "user assistant tool user assistant"),
        ("claude-code/preserved-segment.jsonl", prompts, ["Turn B", "Turn C"]),
        ("claude-code/preserved-segment.jsonl", roles, "system user assistant user assistant"),
        ("claude-code/advisor-result.jsonl", roles, "user assistant tool assistant"),
        ("claude-code/advisor-tokens.jsonl", lambda f: (f.run.total_tokens, f.run.iteration), (9720, 1)),
        ("claude-code/editor-context.jsonl", lambda f: f.timeline.title, "Rename the kale bed"),
        ("codex/code-mode-patch.jsonl", lambda f: f.state["files"], {"/srv/garden/beds.txt": {"last_change": "created", "edits": 1}}),
        ("codex/mcp-error", lambda f: [(m.name, m.is_error) for m in f.messages if m.role == "tool"], [("mcp__db__query", True)]),
        ("codex/code-mode-failure.jsonl", lambda f: sum(bool(s.error) for s in f.timeline.steps()), 1),
        ("codex/tool-output", lambda f: "build 7 failed" in [m.content for m in f.messages], True),
        ("codex/plan-item.jsonl", lambda f: "unknown" in [s.kind for s in f.timeline.steps()], False),
    ],
)  # fmt: skip
def test_the_last_frame(faults, file, read, expected):
    frame = end_of(faults / file)
    assert (read(frame), frame.trust) == (expected, "exact")


def test_work_between_two_compactions_is_no_branch(faults):
    assert len(unspool.open(faults / "claude-code/second-compaction.jsonl").timelines) == 1


def test_a_server_tool_s_result_is_searched(faults):
    found = run_cli(
        "log", faults / "claude-code/advisor-result.jsonl", "--where", "radishes", "--json"
    )
    assert [(row["kind"], row["actor"]) for row in json_rows(found)] == [("result", "advisor")]


@pytest.mark.parametrize("named", [None, 0, 1, 2])
def test_a_reverted_thread_is_its_newest_rollout(faults, named):
    folder, thread = faults / "codex/revert", "01a2b716-6f7d-72a0-8b2c-edc0ee5ed467"
    log = unspool.open(folder if named is None else sorted(folder.iterdir())[named])
    assert prompts(log.timeline().at("end")) == ["first", "second, reworded", "third, reworded"]
    undone = [each for each in log.timelines.values() if each.id.startswith(f"{thread}~")]
    assert [(prompts(each.at("end"))[-1], each.origin.kind) for each in undone] == [
        ("second (to be undone)", "branch"),
        ("third (to be undone)", "branch"),
    ]
    assert [each.at("end").run.total_tokens for each in (log.timeline(), *undone)] == [
        330,
        110,
        110,
    ]
    assert log.problems == []


def test_a_fork_of_a_reverted_thread_has_its_live_history(faults):
    fork = end_of(faults / "codex/revert", "01a2b716-7909")
    assert prompts(fork) == ["first", "second, reworded", "third, reworded", "in the fork"]


def test_copied_history_is_not_counted_again(faults):
    assert tokens(faults / "codex/spawned-agent") == [11_500, 77]
    host = unspool.open(faults / "ahp/real-host/ahp-host.jsonl")
    usage = host.timeline().at("end").run
    assert (usage.prompt_tokens, usage.total_usage["output_tokens"]) == (6000, 60)
    others = [each for each in host.timelines.values() if each.origin]
    assert [each.at("end").run.total_tokens for each in others] == [1010] * 4


def test_compressed_rollouts_are_listed(faults):
    assert len(unspool.open(faults / "codex/compressed").timelines) == 2


@pytest.mark.parametrize("name", ["windowed", "reducers", "dropped-entries"])
def test_ahp_channels_are_upstream_s_or_not_exact(faults, name):
    log = unspool.open(faults / f"ahp/{name}.jsonl")
    for uri, state in json.loads((faults / f"ahp/{name}.expected.json").read_text()).items():
        end = log.timeline(uri).at("end")
        if name == "dropped-entries":
            assert end.trust == "uncertain" and "The logger dropped 7 entries" in end.reason
        elif uri in ("case:/canvas", "case:/automation"):
            assert end.trust == "partial"
        else:
            assert (canonical(end.state), end.trust) == (canonical(state), "exact"), uri


def test_the_real_host_s_states_are_the_fold_s(faults):
    log = unspool.open(faults / "ahp/real-host/ahp-host.jsonl")
    final = json.loads((faults / "ahp/real-host/final-snapshots.json").read_text())
    chats = {uri: each.get("state", each) for uri, each in final.items() if "chat:" in uri}
    assert len(chats) == 5
    for uri, state in chats.items():
        assert log.timeline(uri).at("end").state["turns"] == state["turns"]


def test_a_redacted_frame_makes_its_channel_partial(faults, tmp_path):
    frame = {
        "method": "channel/frame",
        "params": {"channel": "copilotcli:/s1", "data": "<redacted>"},
    }
    line = json.dumps(frame | {"_ahpLog": {"dir": "s2c"}})
    path = tmp_path / "ahp.jsonl"
    path.write_text((faults / "ahp/windowed.jsonl").read_text() + line + "\n")
    assert (end_of(path, "copilotcli:/s1").trust, end_of(path).trust) == ("partial", "exact")


def smallest(schema, definitions):
    """The least value that a JSON Schema allows."""
    if not isinstance(schema, dict):
        return {}
    if "$ref" in schema:
        return smallest(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "enum" in schema:
        return schema["enum"][0]
    options = [
        smallest(schema[key][0], definitions)
        for key in ("oneOf", "anyOf", "allOf")
        if key in schema
    ]
    if "properties" in schema:
        own = {
            key: smallest(schema["properties"][key], definitions)
            for key in schema.get("required", ())
        }
        return own | next((each for each in options if isinstance(each, dict)), {})
    kind = schema.get("type")
    plain = {"string": "x", "integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}
    return options[0] if options else plain.get(kind[0] if isinstance(kind, list) else kind)


def test_every_line_of_codex_s_schema_is_known(upstream, tmp_path):
    schema = json.loads((upstream / "codex/RolloutLine.schema.json").read_text())
    definitions = schema["definitions"]

    def all_of(name):
        return [smallest(each, definitions) for each in definitions[name]["oneOf"]]

    lines = [smallest(each, definitions) for each in schema["oneOf"]]
    items = [each for each in all_of("ResponseItem") if each["type"] != "other"]
    events = all_of("EventMsg") + [
        {"type": "item_completed", "item": each} for each in all_of("TurnItem")
    ]
    lines += [{"type": "response_item", "payload": each} for each in items]
    lines += [{"type": "event_msg", "payload": each} for each in events]
    assert len(lines) > 120
    lines = [
        json.loads(json.dumps(each).replace('"role": "x"', '"role": "user"')) for each in lines
    ]
    path = tmp_path / "rollout.jsonl"
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    end = end_of(path)
    assert [step.summary for step in end.timeline.steps() if step.kind == "unknown"] == []
    assert end.trust == "exact"


@pytest.mark.parametrize(("file", "thread"), [("0.2", "done"), ("js", "order")])
def test_older_and_javascript_graphs_name_their_parallel_nodes(file, thread):
    path = VERSIONS / f"langgraph-{file}.sqlite"
    end = end_of(path, thread)
    assert end.state.keys() <= {"total", "log", "messages", "tags"} and end.state["total"] == 12
    for item in ("0", "1"):
        [row] = json_rows(run_cli("blame", path, f"/log/{item}", "--thread", thread, "--json"))
        assert row["actor"] == row["after"]
    finished = [step.number for step in end.timeline.steps() if "finished" in step.summary]
    assert (finished, end.run.status) == ([end.step], "Completed")


def test_an_old_graph_that_is_paused_after_a_reply_is_pending():
    assert end_of(VERSIONS / "langgraph-0.2.sqlite", "paused").run.status == "Pending"


def test_a_fork_of_a_javascript_graph_says_how_to_resume_in_javascript(tmp_path):
    forked = run_cli("fork", VERSIONS / "langgraph-js.sqlite", "--to", "langgraph", "--json")
    assert "SqliteSaver.fromConnString" in json_rows(forked)[0]["resume"]


# Forks


def fork(*arguments):
    result = run_cli("fork", *arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json_rows(result)[0]


@pytest.mark.parametrize("name", ["deep", "huge-int", "big-int", "lone-surrogate"])
def test_what_swink_would_refuse_or_round_is_not_written(faults, tmp_path, name):
    result = run_cli("fork", faults / f"swink/{name}.json", "--to", "swink", "--out", tmp_path)
    assert (result.returncode, list(tmp_path.iterdir())) == (2, [])


@pytest.mark.parametrize(
    ("name", "to", "advice"),
    [
        ("pending", "swink", "sends it to the model unanswered"),
        ("pending", "tirea", "interrupted"),
        ("pending", "swink", "replaces the agent's own model"),
        ("ends-in-system", "swink", "give it a new prompt"),
    ],
)
def test_advice_is_true_of_the_runtime(faults, name, to, advice):
    row = fork(faults / f"swink/{name}.json", "--to", to)
    assert advice in " ".join([row["resume"], *row["warnings"]])


def test_a_first_message_for_a_host_comes_with_its_turn(faults):
    row = fork(
        faults / "ahp/real-host/ahp-host.jsonl", "--at", "turn:t1", "--to", "ahp", "--message", "Hi"
    )
    action = json.loads(row["resume"].rpartition("\n")[2])["params"]["action"]
    assert (action["type"], action["message"]["text"]) == ("chat/turnStarted", "Hi")


def test_an_edit_changes_only_the_text(faults):
    row = fork(faults / "unspool/signed-thinking.jsonl", "--edit-message", "0=X")
    blocks = end_of(row["path"]).messages[0].native["content"]
    assert [block.get("signature") or block.get("text") or block["id"] for block in blocks] == [
        *("SIG", "X", "toolu_1")
    ]


def test_a_cut_among_a_subgraph_s_messages_is_made_inside_it(faults):
    source = faults / "langgraph/refund.sqlite"
    before = unspool.open(source).timeline().at(5).messages
    row = fork(source, "--at", 5, "--to", "langgraph", "--edit-message", f"{len(before) - 1}=49.9")
    after = end_of(row["path"], row["id"]).messages
    assert [each.content for each in after] == [*(each.content for each in before[:-1]), "49.9"]
    assert unspool.open(source).timeline().parent is None


def test_a_subgraph_s_calls_count_in_the_subgraph_alone(faults):
    log = unspool.open(faults / "langgraph/refund.sqlite")
    replies = [each for each in log.timeline().at("end").messages if each.role == "assistant"]
    served = sum(each.native["usage_metadata"]["total_tokens"] for each in replies)
    assert sum(filter(None, tokens(faults / "langgraph/refund.sqlite"))) == served


def test_a_command_for_another_runtime_is_told_which_format_it_gets(faults):
    result = run_cli("fork", faults / "langgraph/refund.sqlite", "--exec", "true {}")
    assert result.returncode == 0 and "use --to langgraph" in result.stderr


def test_an_unrelated_file_is_not_taken_for_a_fork_s_origin(faults, tmp_path):
    row = fork(shutil.copy(faults / "unspool/refund.jsonl", tmp_path))
    assert run_cli("compare", row["path"], faults / "unspool/refund-fixed.jsonl").stderr == ""


# Standard streams


@pytest.mark.parametrize("joined", ["", "2>&1"])
@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("compare refund.jsonl refund-fixed.jsonl", 1),
        ("check damaged.jsonl", 1),
        ("log refund.jsonl", 0),
    ],
)
def test_a_closed_pipe_changes_no_verdict(faults, words, status, joined):
    script = f'set -o pipefail; "$@" {words} {joined} | true'
    assert (
        subprocess.run(["bash", "-c", script, "-", *UNSPOOL], cwd=faults / "unspool").returncode
        == status
    )


def test_a_closed_standard_output_is_one_line():
    command = ["bash", "-c", '"$@" demo --list >&-', "-", *UNSPOOL]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (2, "unspool: standard output is closed\n")


@pytest.mark.parametrize("name", ["gemini-cli.jsonl", "copilot-cli.jsonl", "redux.json"])
@pytest.mark.parametrize("command", ["threads", "messages"])
def test_plain_json_says_that_it_is(faults, name, command):
    assert "read as plain JSON" in run_cli(command, faults / "other" / name).stderr
