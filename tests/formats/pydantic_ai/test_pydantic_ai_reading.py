"""Reading histories, with no Pydantic AI."""

import base64
import json

import pytest

import unspool
from formats.message_list_forks import as_expected, forker
from support import FIXTURES, append_lines, replace_by_rename, run_cli, write_lines
from unspool.dialects import to_provider
from unspool.errors import Refusal
from unspool.replay.step import description_of

LOGS = FIXTURES / "pydantic-ai"
LOAN = json.loads((LOGS / "loan.json").read_text())


def request(text, **keys):
    return {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": text}], **keys}


def response(*parts, **keys):
    parts = [{"part_kind": "text", "content": p} if type(p) is str else p for p in parts]
    return {"kind": "response", "parts": parts, **keys}


def texts(timeline):
    return [each.content for each in timeline.at("end").messages]


@pytest.fixture
def opened(tmp_path):
    def open_history(history):
        path = tmp_path / "run.json"
        path.write_text(history if type(history) is str else json.dumps(history))
        return unspool.open(path)

    return open_history


def test_the_samples_read_as_the_library_reads_them(upstream):
    folder = upstream / "pydantic-ai" / "samples"
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        log = unspool.open(folder / name)
        assert not log.problems
        assert {id: as_expected(each) for id, each in log.timelines.items()} == expected


def test_a_history_gives_its_conversation_and_run():
    timeline = unspool.open(LOGS / "loan.json").timeline()
    end = timeline.at("end")
    assert [each.content for each in end.messages if each.role == "system"] == [
        "You lend books.",
        "Whisper.",
    ]
    reply = end.messages[3]
    assert [call.arguments for call in reply.tool_calls] == [{"title": "Emma"}, {"title": "kim"}]
    assert (reply.content, reply.thinking) == ("Looking.", "Two titles.")
    assert [each.is_error for each in end.messages[4:6]] == [False, True]
    statuses = [timeline.at(step).run.status for step in (1, 2, 3, 4, 9)]
    assert statuses == ["CallingModel", "WaitingForTools", "CallingModel", "Completed", "Completed"]
    assert (end.run.system_prompt, end.run.model) == ("You lend books.", "scripted")
    assert (end.run.prompt_tokens, end.run.total_usage["cached_input_tokens"]) == (400, 160)


def test_an_old_history_has_retries_usage_and_times():
    timeline = unspool.open(LOGS / "old.json").timeline()
    end = timeline.at("end")
    assert [(each.role, each.is_error) for each in end.messages[2::2]] == [
        ("tool", True),
        ("custom", False),
    ]
    assert "not a string" in timeline.step(3).error
    assert (end.run.total_tokens, timeline.step(3).time) == (228, "2025-07-01T09:00:02Z")


def test_an_image_is_a_placeholder_that_providers_get_whole():
    message = unspool.open(LOGS / "loan.json").timeline().at(5).messages[-1]
    assert message.content == "Is it this one?\n[image]"
    text, image = to_provider([message], "anthropic")[0]["content"]
    stored = LOAN[4]["parts"][0]["content"][1]["data"]
    assert text["text"] == "Is it this one?" and image["source"]["data"] != stored
    decoded = base64.b64decode(image["source"]["data"], validate=True)
    assert decoded == base64.urlsafe_b64decode(stored)


def test_instructions_show_again_only_when_they_change(opened):
    given = ["A", "A", None, "A", "B"]
    timeline = opened([request("q", instructions=each) for each in given]).timeline()
    assert "".join(texts(timeline)) == "AqqqqBq"
    assert [timeline.at(step).run.system_prompt for step in (4, 5)] == ["A", "B"]


def test_duration_and_cost_are_read_and_zero_usage_is_unknown(opened):
    usage = {"input_tokens": 9, "cache_write_tokens": 4, "output_tokens": 1, "cost": "2.5E-7"}
    zeros = response("a", "b", usage={"input_tokens": 0, "output_tokens": 0})
    timeline = opened([zeros, response("c", usage=usage, duration="PT1M2.5S")]).timeline()
    assert (texts(timeline), timeline.at(1).run.total_tokens) == (["ab", "c"], None)
    assert (timeline.at(2).run.total_tokens, timeline.at(2).run.cost) == (10, 2.5e-7)
    assert description_of(timeline.step(2)).seconds == 62.5


def test_unknown_parts_and_messages_are_shown_and_kept_in_forks(opened, tmp_path):
    search = {"part_kind": "builtin-tool-call", "tool_name": "web_search", "args": {"q": "Kim"}}
    history = [request("q", novel=2**70), response(search, "Found."), {"kind": "aside", "n": 1}]
    timeline = opened(history).timeline()
    assert "Kim" in texts(timeline)[1] and timeline.step(3).kind == "unknown"
    assert "Found." in run_cli("log", timeline.file, "--where", "tool:web_search").stdout
    fork = forker(tmp_path, "pydantic-ai")
    assert json.loads(fork(timeline).path.read_text()) == history
    with pytest.raises(Refusal, match="builtin-tool-call has no text to edit"):
        fork(timeline, message_texts={1: "x"})


def test_a_bad_message_costs_one_step_and_is_named(opened):
    history = [request("a"), response({"part_kind": "tool-call"}), request("b")]
    log = opened("[\n" + ",\n".join(map(json.dumps, history)) + "]")
    (problem,) = log.problems
    assert problem.file.endswith("run.json") and problem.line == 3
    assert "'tool_name' is missing" in problem.message
    assert texts(log.timeline()) == ["a", "b"] and log.timeline().at(3).trust != "exact"


def test_parts_in_a_message_of_an_unknown_kind_are_not_lost_in_silence(opened):
    log = opened([request("a"), request("b", kind="Request"), response("c")])
    assert "neither a request nor a response" in log.problems[0].message
    assert [log.timeline().at(step).trust for step in (1, 2)] == ["exact", "partial"]


def test_a_list_in_a_code_fence_is_read_and_the_fence_is_named(opened):
    log = opened(f"```json\n{json.dumps(LOAN)}\n```\n")
    assert (log.timeline().last_step, [each.line for each in log.problems]) == (len(LOAN), [1, 3])


def test_a_torn_file_gives_its_whole_messages(opened):
    log = opened(json.dumps(LOAN)[:-40])
    assert (log.timeline().format, log.timeline().last_step) == ("pydantic-ai", len(LOAN) - 1)
    assert "not valid JSON" in log.problems[0].message


@pytest.mark.parametrize(
    "lines",
    [LOAN, [LOAN[:4], LOAN[4:6], LOAN[6:]], [LOAN[:4], LOAN[:6], LOAN]],
    ids=["messages", "new messages", "all messages"],
)
def test_lines_are_read_and_followed_as_one_history(tmp_path, follow, lines):
    path = write_lines(tmp_path / "runs.jsonl", lines[:2])
    following = follow(path)
    append_lines(path, lines[2:])
    following.until(lambda: following.log.timeline().last_step == len(LOAN))
    expected = texts(unspool.open(LOGS / "loan.json").timeline())
    assert texts(following.log.timeline()) == texts(unspool.open(path).timeline()) == expected


def test_a_damaged_line_of_lists_puts_the_later_ones_in_doubt(opened):
    lines = [json.dumps([request(text)]) for text in "abc"]
    log = opened("\n".join([lines[0], lines[1][:-9], lines[2]]))
    assert (texts(log.timeline()), [each.line for each in log.problems]) == (["a", "c"], [2])
    assert [log.timeline().at(step).trust for step in (1, 2)] == ["exact", "uncertain"]


def test_a_rewritten_file_is_followed(tmp_path, follow):
    path = tmp_path / "run.json"
    path.write_text(json.dumps(LOAN[:4]))
    following = follow(path)
    timeline = following.log.timeline()
    path.write_text(json.dumps(LOAN)[:900])
    following.until(lambda: following.log.problems)
    assert timeline.last_step == 4
    path.write_text(json.dumps(LOAN))
    following.until(lambda: timeline.last_step == len(LOAN) and not following.log.problems)
    replace_by_rename(path, json.dumps([request("Anew")]))
    following.until(lambda: texts(timeline) == ["Anew"])
    assert timeline.at("end").run.system_prompt is None


def test_a_compaction_is_marked(opened):
    compacted = response({"part_kind": "compaction", "content": "So far: a greeting."}, "Go on.")
    timeline = opened([request("Hi"), response("Hello"), request("More"), compacted]).timeline()
    assert [each.step for each in timeline.history.index.compactions] == [4]
