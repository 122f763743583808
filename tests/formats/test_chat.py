"""The chat format, and the dialects that it reads and writes."""

import json

import pytest

import unspool
from support import FIXTURES, json_rows, replace_by_rename, run_cli, write_lines
from unspool import Message, ToolCall, to_provider
from unspool.formats import FORMAT_NAMES

CHATS = FIXTURES / "chat"
NAMES = sorted(path.name for path in CHATS.iterdir())
HELLO = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]


def end_of(path):
    return unspool.open(path).timeline().at("end")


def calls_and_results(messages):
    calls = [(c.id, c.name, c.arguments) for each in messages for c in each.tool_calls]
    return calls, [each.tool_call_id for each in messages if each.role == "tool"]


@pytest.mark.parametrize("name", NAMES)
def test_each_dialect_gives_calls_paired_with_results(name):
    frame = end_of(CHATS / name)
    assert (frame.timeline.format, frame.timeline.id) == ("chat", name.partition(".")[0])
    calls, results = calls_and_results(frame.messages)
    assert calls[0][1:] == ("weigh", {"hive": 3})
    assert results == [call[0] for call in calls]
    assert next(each for each in frame.messages if each.role == "tool").name == "weigh"
    assert (frame.run.status, frame.trust) == ("Completed", "exact")


def test_the_state_is_the_other_keys_and_tokens_are_counted():
    frame = end_of(CHATS / "anthropic.json")
    assert frame.state == {"model": "scripted", "system": "You keep bees."}
    assert frame.run.total_tokens == 99
    assert end_of(CHATS / "langchain.json").run.total_tokens == 43
    assert end_of(CHATS / "openai.json").state == {}


@pytest.mark.parametrize("name", ["chat-array.json", "swe-agent.traj"])
def test_other_programs_chats(upstream, name):
    frame = end_of(upstream.parent / "faults" / "other" / name)
    assert (frame.timeline.format, len(frame.messages)) == ("chat", 4)


@pytest.mark.parametrize(("name", "count"), [("states.log", 2), ("states.jsonl", 1)])
def test_a_log_of_states_with_messages_stays_plain_json(tmp_path, name, count):
    log = write_lines(tmp_path / name, [{"messages": HELLO}] * count)
    assert unspool.open(log).timeline().format == "jsonl"


def test_a_list_on_each_line_stays_plain_json_and_a_banner_hides_no_message(tmp_path):
    assert unspool.open(write_lines(tmp_path / "a.log", [HELLO] * 2)).timeline().format == "jsonl"
    log = write_lines(tmp_path / "b.log", HELLO)
    log.write_text("[INFO] start\n" + log.read_text())
    assert len(end_of(log).messages) == 2


def test_the_other_keys_are_exact_only_at_the_end():
    timeline = unspool.open(CHATS / "anthropic.json").timeline()
    assert [timeline.at(n).trust for n in range(5)] == ["partial"] * 4 + ["exact"]


def test_pieces_of_one_reply_count_its_tokens_once(tmp_path):
    piece = {**HELLO[1], "id": "m1", "usage": {"input_tokens": 10, "output_tokens": 1}}
    assert end_of(write_lines(tmp_path / "a.jsonl", [piece] * 2)).run.total_tokens == 11


def test_a_new_system_prompt_takes_the_place_of_the_old(tmp_path):
    out = tmp_path / "f.json"
    run_cli(
        "fork", CHATS / "anthropic.json", "--to", "chat", "--system-prompt", "New", "--out", out
    )
    assert (json.loads(out.read_text())["system"], out.read_text().count("New")) == ("New", 1)


def test_a_chat_can_still_be_read_as_plain_json():
    assert unspool.open(CHATS / "openai.json", format="jsonl").timeline().format == "jsonl"


@pytest.mark.parametrize("before", ["```json", "// saved by hand"])
def test_text_before_a_list_is_named(tmp_path, before):
    (path := tmp_path / "run.json").write_text(f"{before}\n{json.dumps(HELLO, indent=1)}")
    with pytest.raises(unspool.UnspoolError, match="line 1: other text stands before the JSON"):
        unspool.open(path)


def test_a_cut_list_keeps_its_whole_messages_and_names_the_line(tmp_path):
    (path := tmp_path / "cut.json").write_text(json.dumps(HELLO * 2, indent=1)[:-12])
    log = unspool.open(path)
    assert len(log.timeline().at("end").messages) == 3
    assert [each.line for each in log.problems] == [16]


def test_a_rewritten_list_is_followed_in_the_same_thread(tmp_path, follow):
    (path := tmp_path / "run.json").write_text(json.dumps({"n": 1, "messages": HELLO}))
    following = follow(path)
    timeline = following.log.timeline()
    replace_by_rename(path, json.dumps({"n": 2, "messages": HELLO * 2}))
    following.until(lambda: timeline.last_step == 4)
    replace_by_rename(path, json.dumps({"n": 2, "messages": [HELLO[0], HELLO[0]]}))
    following.until(lambda: timeline.last_step == 2)
    frame = timeline.at("end")
    assert (frame.state, [each.role for each in frame.messages]) == ({"n": 2}, ["user", "user"])
    assert (list(following.log.timelines), frame.trust, timeline.at(1).trust) == (
        ["run"],
        "exact",
        "partial",
    )


@pytest.mark.parametrize("name", NAMES)
def test_an_unedited_fork_is_the_same_items(tmp_path, name):
    done = run_cli("fork", CHATS / name, "--at", "3", "--to", "chat", "--out", tmp_path / "f.json")
    assert done.returncode == 0, done.stderr
    source, fork = unspool.open(CHATS / name).timeline(), end_of(tmp_path / "f.json")
    assert (fork.messages, fork.state) == (source.at(3).messages, source.at(3).state)


@pytest.mark.parametrize("name", NAMES)
def test_an_edited_fork_keeps_calls_and_signatures(tmp_path, name):
    out = tmp_path / "f.json"
    done = run_cli("fork", CHATS / name, "--message", "And hive 5?", "--to", "chat", "--out", out)
    assert done.returncode == 0, done.stderr
    messages = end_of(out).messages
    assert messages[-1].content == "And hive 5?"
    assert calls_and_results(messages) == calls_and_results(end_of(CHATS / name).messages)
    kept = {"anthropic.json": "c2lnbmVk", "responses.jsonl": "c2VhbGVk", "openai.json": "iVBOR"}
    assert kept.get(name, "weigh") in out.read_text()


@pytest.mark.parametrize("name", [each for each in FORMAT_NAMES if each != "jsonl"])
def test_every_format_forks_to_a_chat(tmp_path, name):
    threads = unspool.open(FIXTURES / name).timelines.values()
    source = max(threads, key=lambda each: len(each.at("end").messages))
    options = ("--thread", source.id, "--to", "chat", "--out", tmp_path / "f.json", "--json")
    done = run_cli("fork", FIXTURES / name, *options)
    assert [row["id"] for row in json_rows(done)] == ["f"], done.stderr
    ours, theirs = (
        calls_and_results(each.messages) for each in (end_of(tmp_path / "f.json"), source.at("end"))
    )
    assert ([call[:2] for call in ours[0]], ours[1]) == ([c[:2] for c in theirs[0]], theirs[1])


def test_a_fork_with_no_messages_is_refused():
    done = run_cli("fork", CHATS / "openai.json", "--at", "0", "--to", "chat")
    assert (done.returncode, "there are none" in done.stderr) == (2, True)


# Writing for a provider


@pytest.mark.parametrize("provider", ["openai", "responses", "anthropic"])
@pytest.mark.parametrize("name", NAMES)
def test_any_dialect_can_be_written_as_any_provider(tmp_path, name, provider):
    messages = end_of(CHATS / name).messages
    (path := tmp_path / "out.json").write_text(json.dumps(to_provider(messages, provider)))
    assert calls_and_results(end_of(path).messages) == calls_and_results(messages)
    assert ("iVBORw0KGgo=" in path.read_text()) == (name == "openai.json")
    is_own = name.startswith(provider)
    for dialect, signature in (("anthropic", "c2lnbmVk"), ("responses", "c2VhbGVk")):
        assert (signature in path.read_text()) == (is_own and provider == dialect)


def test_the_shapes_that_each_api_takes():
    messages = [
        Message("system", "Be brief."),
        Message("assistant", "", [ToolCall("c1", "rain", {"day": 1})]),
        Message("tool", "0 mm", tool_call_id="c1"),
        Message("custom", "not for the model"),
    ]
    function = {"name": "rain", "arguments": '{"day":1}'}
    call = {"id": "c1", "type": "function", "function": function}
    assert to_provider(messages, "openai") == [
        {"role": "system", "content": "Be brief."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "0 mm"},
    ]
    assert to_provider(messages, "responses")[1:] == [
        {"type": "function_call", "call_id": "c1", **function},
        {"type": "function_call_output", "call_id": "c1", "output": "0 mm"},
    ]
    assert [each["content"] for each in to_provider(messages, "anthropic")] == [
        [{"type": "text", "text": "Be brief."}],
        [{"type": "tool_use", "id": "c1", "name": "rain", "input": {"day": 1}}],
        [{"type": "tool_result", "tool_use_id": "c1", "content": "0 mm"}],
    ]
    with pytest.raises(unspool.UnspoolError, match="no provider 'gemini'"):
        to_provider(messages, "gemini")


@pytest.mark.parametrize("provider", ["openai", "responses", "anthropic"])
@pytest.mark.parametrize("given", ["", "functions.f:0"])
def test_ids_that_an_api_would_refuse_are_renamed_with_their_results(tmp_path, provider, given):
    messages = [
        Message("assistant", "", [ToolCall(given, "f", {"n": n}) for n in (1, 2)]),
        Message("assistant", "One moment."),
        *(Message("tool", text, tool_call_id=given) for text in "12"),
    ]
    written = to_provider(messages, provider)
    (path := tmp_path / "out.json").write_text(json.dumps(written))
    calls, results = calls_and_results(end_of(path).messages)
    assert results == [call[0] for call in calls]
    assert len(set(filter(None, results))) == 2
    assert provider != "anthropic" or ":" not in "".join(results)
    assert provider != "openai" or [each["role"] for each in written] == [
        "assistant",
        "tool",
        "tool",
    ]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"type": "tool", "content": "42", "tool_call_id": "c"}, ("tool", "42", [], "c")),
        (
            {"role": "ai", "content": ["Hm", {"type": "tool_use", "name": "f"}]},
            ("assistant", "Hm", ["f"], None),
        ),
        (
            {"type": "ai", "content": [{"type": "tool_use", "id": "a", "name": "f"}]},
            ("assistant", "", ["f"], None),
        ),
        ({"type": "function_call", "name": "f"}, ("assistant", "", ["f"], None)),
        ({"choices": [{"message": {"content": "Hi"}}]}, ("assistant", "Hi", [], None)),
        (
            {
                "role": "assistant",
                "content": [{"type": "output_text", "text": "Hi"}],
                "tool_calls": [{"id": "c", "name": "f"}],
            },
            ("assistant", "Hi", ["f"], None),
        ),
        (
            {"role": "user", "content": "Hi", "native": {}, "type": "state"},
            ("user", "Hi", [], None),
        ),
    ],
)
def test_the_recorder_takes_hand_made_and_mixed_shapes(tmp_path, given, expected):
    with unspool.Recorder(tmp_path / "run.jsonl") as recorder:
        recorder.message(given)
    [read] = end_of(tmp_path / "run.jsonl").messages
    assert (
        read.role,
        read.content,
        [c.name for c in read.tool_calls],
        read.tool_call_id,
    ) == expected


def test_a_new_system_prompt_leaves_later_system_messages(tmp_path):
    opening, reminder = ({"role": "system", "content": text} for text in ("Old", "Be kind."))
    source = write_lines(tmp_path / "a.jsonl", [opening, HELLO[0], reminder, HELLO[1]])
    out = tmp_path / "f.json"
    run_cli("fork", source, "--to", "chat", "--system-prompt", "New", "--out", out)
    assert json.loads(out.read_text()) == [
        opening | {"content": "New"},
        HELLO[0],
        reminder,
        HELLO[1],
    ]


def test_a_new_model_goes_into_a_request_that_names_one(tmp_path):
    source, out = tmp_path / "request.json", tmp_path / "f.json"
    source.write_text(json.dumps({"model": "small", "messages": HELLO}))
    done = run_cli("fork", source, "--to", "chat", "--model", "large", "--out", out)
    assert json.loads(out.read_text()) == {"model": "large", "messages": HELLO}
    assert "names no model" not in done.stderr


def test_a_fork_that_is_one_object_is_not_written_under_a_name_for_lines(tmp_path):
    done = run_cli("fork", CHATS / "anthropic.json", "--to", "chat", "--out", tmp_path / "f.jsonl")
    assert (done.returncode, "name it *.json" in done.stderr) == (2, True)
    assert not (tmp_path / "f.jsonl").exists()
