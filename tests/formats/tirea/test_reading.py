"""Store folders, run records, lines and bad input."""

import gzip
import json

import pytest

import unspool
from formats.tirea.builders import (
    counters,
    line_of,
    message,
    opened,
    outline,
    run_patch,
    run_record,
    run_value,
    save,
    save_run,
    stored,
    thread,
    tracked,
    write,
)
from support import FIXTURES, as_lines, canonical, json_rows, run_cli
from unspool.workspace import scheduler

STORE = FIXTURES / "tirea"
TALK = [message("user", "first"), message("assistant", "second"), message("user", "third")]
WRITES = [write("a", "one"), write("b", "two"), write("c", "three")]


def test_lineage_and_titles():
    threads = unspool.open(STORE).timelines.values()
    assert {each.id: (each.parent, each.title) for each in threads} == {
        "greenhouse": (None, None),
        "sub-agent-rain": ("greenhouse", "forecaster"),
        "library": (None, "Evening shelving"),
        "bakery": (None, None),
        "agent-run-7": ("bakery", "counter"),
    }


def test_a_child_embedded_in_its_parent_is_a_thread():
    end = unspool.open(STORE / "bakery.json").timeline("agent-run-7").at("end")
    assert (end.state, end.messages[-1].content) == ({"rye": 11}, "Eleven.")


def test_a_named_file_finds_its_run_records_and_no_other_thread():
    log = unspool.open(STORE / "greenhouse.json")
    timeline = log.timeline()
    assert (list(log.timelines), timeline.owner) == (["greenhouse"], "allotment-14")
    morning, end = timeline.at("checkpoint:morning").run, timeline.at("end").run
    assert (morning.status, morning.last_finish, morning.total_tokens) == (
        "Completed",
        "natural",
        432,
    )
    assert (end.run_id, end.status, end.last_finish) == ("noon", "WaitingForTools", None)
    assert (end.total_usage["input_tokens"], end.total_usage["output_tokens"]) == (2260, 123)


def test_steps_are_told_in_words():
    timeline = unspool.open(STORE / "greenhouse.json").timeline()
    assert [(each.actor, each.summary) for each in map(timeline.step, range(7, 12))] == [
        ("agent:phase", "500 tokens in and 40 out so far"),
        ("probe", '{"moisture": 0.12}'),
        ("probe", "/beds/2/moisture = 0.12"),
        ("probe", "error: the probe in bed 3 does not answer"),
        ("probe", "call failed"),
    ]
    assert timeline.at(10).messages[-1].is_error


@pytest.mark.parametrize(
    ("status", "code", "expected"),
    [
        ("done", "natural", "Completed"),
        ("done", "max_rounds", "Completed"),
        ("done", "cancelled", "Cancelled"),
        ("done", "error", "Failed"),
        ("waiting", "input_required", "Waiting"),
        ("running", None, "CallingModel"),
    ],
)
def test_a_run_record_tells_how_the_run_ended(tmp_path, status, code, expected):
    save_run(tmp_path, run_record("r", status, termination_code=code, termination_detail="quota"))
    timeline = opened(tmp_path, thread([message("user", "go", "r")], [run_patch("r")]))
    run = timeline.at("end").run
    assert (timeline.last_step, timeline.at(1).run.status) == (2, "CallingModel")
    assert (run.status, run.last_finish, run.total_usage) == (expected, code, None)
    assert run.last_error == timeline.step("end").error == ("quota" if code == "error" else None)


def test_tokens_in_both_the_state_and_the_record_count_once(tmp_path):
    save_run(tmp_path, run_record("r", input_tokens=30, output_tokens=5))
    patches = [run_patch("r"), counters(10, 1), counters(25, 4), run_patch("r", "done")]
    timeline = opened(tmp_path, thread([], patches))
    assert [timeline.at(step).run.total_tokens for step in range(1, 5)] == [None, 11, 29, 35]


def test_a_run_record_applies_to_a_thread_whose_messages_name_no_run(tmp_path):
    save_run(tmp_path, run_record("r", termination_code="cancelled"))
    assert opened(tmp_path, thread(TALK)).at("end").run.status == "Cancelled"


def test_a_run_record_gives_the_parent_that_a_first_version_lacks(tmp_path):
    save_run(tmp_path, run_record("r", "running", parent_thread_id="boss", agent_id="clerk"))
    timeline = opened(tmp_path, thread())
    assert (timeline.parent, timeline.title) == ("boss", "clerk")


def test_an_inference_error_of_version_0_2(tmp_path):
    error = write("__inference_error", {"error": {"type": "llm", "message": "overloaded"}})
    assert opened(tmp_path, thread([], [error])).at("end").run.last_error == "overloaded"


def test_a_copy_is_a_thread_of_its_own_and_mailboxes_are_passed_over(tmp_path):
    base = {"__run": run_value("r")}
    save(tmp_path, thread([message("user", "go", "r")], [], base))
    save(tmp_path, thread([message("user", "go", "r"), TALK[1]], [], base), "z.json")
    save_run(tmp_path, run_record("r"))
    for name in ("_mailbox", "_mailbox_threads"):
        (tmp_path / name).mkdir()
        save(tmp_path / name, thread(id="queued"))
    (tmp_path / f".t.{'0' * 32}.tmp").write_text(stored(thread()))
    found = unspool.open(tmp_path).timelines.values()
    assert {each.id: (each.last_step, each.at("end").run.status) for each in found} == {
        "t": (1, "Completed"),
        "t@z.json": (2, "Unknown"),
    }


def test_a_crowded_folder_lists_lineage_without_reading(tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "_EAGER_FILES", 0)
    long = [message("user", "word " * 5000)]
    save(tmp_path, thread(long, parent_thread_id="boss", metadata={"title": "Long"}))
    save(tmp_path, thread(TALK, id="boss"))
    log = unspool.open(tmp_path)
    child = log.timelines["t"]
    assert (child.parent, child.title, child.history_so_far.last) == ("boss", "Long", 0)
    assert (log.timeline().id, child.last_step) == ("boss", 1)


@pytest.mark.parametrize("indent", [None, 1, 2, 4, "\t"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_each_step_has_its_line_in_any_layout(tmp_path, indent, newline):
    text = json.dumps(thread(TALK, WRITES), indent=indent)
    (tmp_path / "t.json").write_bytes(text.replace("\n", newline).encode())
    firsts = [line_of(text, each["content"]) - 2 for each in TALK]
    firsts += [line_of(text, f'"{word}"') - 8 for word in ("one", "two", "three")]
    lines = [step.line for step in unspool.open(tmp_path).timeline().steps()]
    assert lines == (firsts if indent else [1] * 6)


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: f"[{text}]".encode(),
    ],
)
def test_other_encodings_and_wrappings(tmp_path, encode):
    (tmp_path / "saved.txt").write_bytes(encode(stored(thread(TALK, WRITES))))
    timeline = unspool.open(tmp_path / "saved.txt").timeline()
    assert (timeline.format, timeline.id, timeline.last_step) == ("tirea", "t", 6)


def test_threads_as_lines(tmp_path):
    versions = [thread(TALK[:1]), thread(id="other"), thread(TALK, WRITES, version=1)]
    (tmp_path / "export.jsonl").write_text(as_lines(versions))
    found = unspool.open(tmp_path / "export.jsonl").timelines
    assert {key: each.last_step for key, each in found.items()} == {"t": 6, "other": 0}


def test_from_a_pipe():
    done = run_cli("state", "-", "--json", input=stored(thread(TALK, WRITES)))
    assert json_rows(done) == [{"a": "one", "b": "two", "c": "three"}]


def test_values_stay_exact(tmp_path):
    state = {"big": 10**30 + 1, "whole": 1.0, "nan": float("nan"), "half": "\ud83d"}
    assert canonical(opened(tmp_path, thread(state=state)).at(0).state) == canonical(state)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"role": "user", "content": None}, "'content' must be a string"),
        ({"content": "who"}, "'role' is missing"),
        (message("user", "x", visibility="secret"), "'visibility' must be all or internal"),
        (message("assistant", "", tool_calls=[{"id": "c"}]), "'name' is missing"),
        (17, "a message must be an object"),
    ],
)
def test_a_bad_message_costs_only_itself(tmp_path, bad, cause):
    log = unspool.open(save(tmp_path, thread([TALK[0], bad, TALK[2]], WRITES)))
    (problem,) = log.problems
    assert (problem.line, problem.step) == (9, 2) and cause in problem.message
    end = log.timeline().at("end")
    assert ([each.content for each in end.messages], len(end.state)) == (["first", "third"], 3)


@pytest.mark.parametrize(
    "bad",
    [{"ops": []}, None, {"patch": {"ops": 3}}, tracked({"op": "swap", "path": []}), tracked(5)],
)
def test_a_bad_patch_keeps_its_index(tmp_path, bad):
    path = save(tmp_path, thread([], [WRITES[0], bad, WRITES[2]]))
    log = unspool.open(path)
    assert [each.line for each in log.problems] == [line_of(path.read_text(), '"one"') + 5]
    frame = log.timeline().at("patch:2")
    assert (frame.state, frame.trust) == ({"a": "one", "c": "three"}, "uncertain")


def test_an_unknown_role_is_kept_and_named(tmp_path):
    log = unspool.open(save(tmp_path, thread([message("critic", "too long")])))
    (kept,) = log.timeline().at("end").messages
    assert (kept.role, kept.name, kept.content) == ("custom", "critic", "too long")
    assert [(each.severity, "critic" in each.message) for each in log.problems] == [
        ("warning", True)
    ]


@pytest.mark.parametrize("word", ["second", "two"])
def test_reading_goes_on_after_an_item_that_is_not_json(tmp_path, word):
    text = stored(thread(TALK, WRITES, {"base": 1}))
    (tmp_path / "t.json").write_text(text.replace(f'"{word}"', word))
    log = unspool.open(tmp_path / "t.json")
    assert [each.line for each in log.problems] == [line_of(text, f'"{word}"')]
    end = log.timeline().at("patch:2")
    assert (end.value("/base"), end.value("/c"), end.messages[-1].content) == (1, "three", "third")


def test_a_file_cut_at_any_byte_keeps_its_whole_items(tmp_path):
    text = stored(thread(TALK, WRITES, {"base": 1}))
    for size in range(text.index("first"), len(text)):
        (tmp_path / "t.json").write_text(text[:size])
        log = unspool.open(tmp_path / "t.json")
        assert log.timeline().last_step == text[:size].count("\n    }"), size
        assert [each.severity for each in log.problems] == ["error"], size
        has_base = log.timeline().at(0).state == {"base": 1}
        assert log.timeline().at(0).trust == ("exact" if has_base else "partial")


@pytest.mark.parametrize(("key", "value"), [("messages", {}), ("id", 7), ("metadata", "none")])
def test_a_mistyped_field_is_named_with_its_line(tmp_path, key, value):
    path = save(tmp_path, thread(TALK, WRITES) | {key: value}, "t.json")
    log = unspool.open(path)
    (problem,) = log.problems
    assert f"'{key}'" in problem.message and problem.line == line_of(path.read_text(), f'"{key}"')
    assert outline(log.timeline("t"))[-3:] == ["p0", "p1", "p2"]


@pytest.mark.parametrize("text", [stored(run_record("r", 5)), stored(run_record("r"))[:-9]])
def test_a_bad_run_record_is_reported(tmp_path, text):
    save_run(tmp_path, run_record("r")).write_text(text)
    save(tmp_path, thread(TALK))
    log = unspool.open(tmp_path)
    (problem,) = log.problems
    assert problem.file.endswith("r.json") and problem.message.startswith("bad run record")
    assert log.timeline().last_step == 3


def test_a_failed_results_error_is_its_message(tmp_path):
    text = json.dumps({"tool_name": "tap", "status": "error", "data": None, "message": "Dry"})
    timeline = opened(tmp_path, thread([message("tool", text, tool_call_id="c")]))
    assert (timeline.step(1).error, timeline.at(1).messages[0].content) == ("Dry", text)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"metadata": None}, "thread: 'metadata' may be absent, but not null"),
        ({"metadata": {"created_at": "today"}}, "thread: in 'metadata', 'created_at' must be a"),
        ({"metadata": {"version": -1}}, "thread: in 'metadata', 'version' must be from 0"),
        ({"messages": [message("user", "a", run=4)]}, "message: in 'metadata', 'run_id' must be"),
        ({"messages": [message("user", "a", "r", 2**32)]}, "'step_index' must be from 0 to 2^32"),
        ({"patches": [write("n", 1, timestamp=-4)]}, "patch: 'timestamp' must be from 0 to 2^64"),
        ({"patches": [write("n", 1, source=4)]}, "patch: 'source' must be a string"),
    ],
)
def test_a_label_that_tirea_would_refuse_is_an_error_and_costs_nothing(tmp_path, keys, cause):
    value = thread([message("user", "a")], [write("n", 1)]) | keys
    log = unspool.open(save(tmp_path, value))
    (problem,) = log.problems
    assert problem.severity == "error" and problem.line and cause in problem.message
    end = log.timeline().at("end")
    assert (end.state, len(end.messages), end.trust) == ({"n": 1}, 1, "exact")


def test_a_thread_outside_a_store_whose_only_patch_is_misshapen(tmp_path):
    value = {"id": "t", "messages": [], "state": {}, "patches": [{"ops": []}]}
    log = unspool.open(save(tmp_path, value))
    assert log.timeline().format == "tirea" and "'patch' is missing" in log.problems[0].message
