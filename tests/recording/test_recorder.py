import asyncio
import dataclasses
import datetime
import json
import os
import pathlib
import resource
import stat
import subprocess
import sys
import threading
import warnings

import pydantic
import pytest

import unspool
from support import as_lines, run_cli
from unspool import Recorder


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jsonl"


def end_of(path, thread=None):
    log = unspool.open(path)
    assert log.problems == []
    return log.timeline(thread).at("end")


def test_it_writes_only_what_changed(path):
    state = {"budget": 900, "stays": [], "n": 1}
    with Recorder(path, thread="trip", state=state) as rec:
        rec.state(state)
        state["stays"].append("Ribeira")
        rec.state(state, source="planner")
        rec.patch([{"op": "replace", "path": "/budget", "value": 540}])
        rec.state(state | {"budget": 540, "n": True})
    ops = [
        step.record["ops"] for step in unspool.open(path).timeline().steps() if step.kind == "patch"
    ]
    assert ops == [
        [{"op": "add", "path": "/stays/0", "value": "Ribeira"}],
        [{"op": "replace", "path": "/budget", "value": 540}],
        [{"op": "replace", "path": "/n", "value": True}],
    ]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_usage_checkpoints_sub_agents_and_an_escaping_exception(path):
    with pytest.raises(ValueError, match="boom"), Recorder(path, "main", model="m") as rec:
        rec.usage(100, 20, cost=0.5, cache_read_input_tokens=7)
        rec.usage(
            {
                "prompt_tokens": 10,
                "completion_tokens": 1,
                "prompt_tokens_details": {"cached_tokens": 4},
            }
        )
        rec.checkpoint("here")
        with rec.sub_agent("helper", {"n": 0}) as helper:
            helper.state({"n": 1})
        raise ValueError("boom")
    run = end_of(path).run
    assert (run.status, run.last_error, run.model) == ("Failed", "ValueError: boom", "m")
    assert (run.prompt_tokens, run.total_usage["output_tokens"], run.cost) == (117, 21, 0.5)
    assert end_of(path).timeline.at("checkpoint:here").step == 3
    helper = end_of(path, "helper")
    assert (helper.timeline.parent, helper.state, helper.run.status) == (
        "main",
        {"n": 1},
        "Completed",
    )


def test_openai_and_anthropic_shapes(path):
    function = {"name": "f", "arguments": '{"a": 1}'}
    blocks = [
        {"type": "thinking", "thinking": "hm", "signature": "s"},
        {"type": "text", "text": "ok"},
    ]
    blocks += [{"type": "tool_use", "id": "t1", "name": "g", "input": {"b": 2}}]
    failed = {"type": "tool_result", "tool_use_id": "t1", "content": "no", "is_error": True}
    with Recorder(path) as rec:
        rec.message(
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": "c1", "function": function}],
            }
        )
        rec.message({"role": "tool", "tool_call_id": "c1", "content": "1"})
        rec.message({"role": "assistant", "content": blocks})
        rec.message({"role": "user", "content": [failed, {"type": "text", "text": "retry"}]})
    messages = end_of(path).messages
    assert [(each.role, each.content, each.tool_call_id) for each in messages] == [
        ("assistant", "", None),
        ("tool", "1", "c1"),
        ("assistant", "ok", None),
        ("tool", "no", "t1"),
        ("user", "retry", None),
    ]
    assert [call.arguments for each in messages for call in each.tool_calls] == [{"a": 1}, {"b": 2}]
    assert (messages[2].thinking, messages[2].native["content"], messages[3].is_error) == (
        "hm",
        blocks,
        True,
    )


def test_objects_become_their_fields_and_the_rest_is_labelled(path):
    @dataclasses.dataclass
    class Plan:
        goal: str

    class Model(pydantic.BaseModel):
        plan: list[int]

    class Hostile:
        def __repr__(self):
            raise RuntimeError

    loop = []
    loop.append(loop)
    odd = {"day": datetime.date(2026, 5, 4), "nan": float("nan"), "bad": Hostile(), "loop": loop}
    with Recorder(path) as rec:
        rec.state({"plan": Plan("x"), "model": Model(plan=[1]), 1: (2, 3), **odd})
        rec.patch([{"op": "add", "path": "/set", "value": {1}}])
    state = end_of(path).state
    assert (state["plan"], state["model"], state["1"]) == ({"goal": "x"}, {"plan": [1]}, [2, 3])
    assert state["day"] == "2026-05-04"
    labels = [state["nan"], state["bad"], state["loop"][0], state["set"]]
    assert [each["$python"].rpartition(".")[2] for each in labels] == [
        "float",
        "Hostile",
        "list",
        "set",
    ]


def test_loose_arguments_never_make_a_damaged_line(path):
    with Recorder(path, 7, owner=3) as rec, pytest.warns(RuntimeWarning, match="recorded as text"):
        rec.checkpoint(3)
        rec.event("oops", error=KeyError("k"), status="running")
        rec.message("assistant", {"a": 1}, cost=float("nan"), source=5)
        rec.tool_result(9, None)
    assert (end_of(path).trust, len(end_of(path).messages)) == ("exact", 2)


def test_masked_values_are_written_nowhere(path):
    state = {"auth": {"Token": {"v": "SECRET"}}, "tags": {"a"}, "name": "SECRET"}
    with (
        pytest.raises(OSError),
        Recorder(path, state=state, mask=["token", "name", "value"]) as rec,
    ):
        rec.patch(
            [{"op": "remove", "path": "/auth/Token/v"}, {"op": "add", "path": "/n", "value": 1}]
        )
        rec.patch([{"op": "replace", "path": "/auth/Token", "value": "SECRET"}])
        call = rec.tool_call("login", {"token": "SECRET"})
        rec.tool_result(call, '{"a": 1}\n{"token": "SECRET"}')
        rec.message(
            {
                "role": "assistant",
                "tool_calls": [
                    {"id": "c", "function": {"name": "f", "arguments": '{"token": "SECRET"}'}}
                ],
            }
        )
        state["tags"].add("b")
        rec.state(state | {"n": 1})
        raise OSError(f"401: {state['auth']} token={state['name']}")
    end = end_of(path)
    assert "SECRET" not in path.read_text()
    assert (end.trust, end.state["n"], end.messages[0].tool_calls[0].name) == ("exact", 1, "login")
    assert end.state["tags"] != end.timeline.at(0).state["tags"]


def test_threads_and_tasks_share_one_recorder(path):
    def speak(rec, name):
        for number in range(200):
            rec.message("user", f"{name} {number}")

    async def tasks(rec):
        await asyncio.gather(*(asyncio.to_thread(speak, rec, f"task{n}") for n in range(3)))

    with Recorder(path) as rec:
        threads = [threading.Thread(target=speak, args=(rec, n)) for n in range(3)]
        [each.start() for each in threads]
        asyncio.run(tasks(rec))
        [each.join() for each in threads]
    assert len({message.content for message in end_of(path).messages}) == 1200


PROCESS = """
import sys, unspool
with unspool.Recorder(sys.argv[1], sys.argv[2], {}) as rec:
    for n in range(300):
        rec.message("user", f"{sys.argv[3]} {n} " + "x" * 9000)
assert not {"textual", "rich", "click"} & set(sys.modules)
"""


@pytest.mark.parametrize("threads", ["abcd", "aaaa"])
def test_several_processes_share_one_file_and_none_loads_the_interface(path, threads):
    commands = (
        [sys.executable, "-c", PROCESS, path, name, str(n)] for n, name in enumerate(threads)
    )
    assert [each.wait() for each in list(map(subprocess.Popen, commands))] == [0] * 4
    said = [each.content for name in set(threads) for each in end_of(path, name).messages]
    assert len(set(said)) == len(said) == 1200


def test_running_a_thread_again_starts_from_its_new_state_even_beside_another_recorder(path):
    with Recorder(path, "other"):
        for state in ({"n": 5, "stale": True}, {"n": 0}):
            with Recorder(path, "main", state) as rec:
                rec.message("user", "hi")
                rec.state(state | {"x": 1})
    assert (end_of(path, "main").state, len(end_of(path, "main").messages)) == ({"n": 0, "x": 1}, 1)


def test_a_failed_write_warns_and_is_made_good_later(path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    with Recorder(path, state={}) as rec:
        resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 20, hard))
        try:
            with pytest.warns(RuntimeWarning, match="cannot be written"):
                rec.state({"a": 1})
                rec.state({"a": 2})
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
    assert (end_of(path).state, end_of(path).step) == ({"a": 2}, 3)


def test_a_deleted_log_warns_once(path):
    with Recorder(path, state={}) as rec:
        path.unlink()
        with pytest.warns(RuntimeWarning, match="it was deleted") as caught:
            rec.state({"a": 1})
            rec.state({"a": 2})
    assert len(caught) == 1


def test_a_path_that_cannot_be_written_never_crashes_the_agent(tmp_path):
    (tmp_path / "file").touch()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with Recorder(tmp_path / "file" / "run.jsonl") as rec:
            rec.state({"a": 1})
            assert rec.sync() is None


@pytest.mark.parametrize(
    "content",
    [
        '\n{"name": "unspool"}\n',
        "import unspool\n",
        '{"type": "message", "content": []}',
        '{\n  "name": "app"\n}\n',
        '{"unspool": 2}\n',
    ],
)
def test_it_appends_to_no_other_file(path, content):
    path.write_text(content)
    with pytest.raises(unspool.UnspoolError, match="left alone"):
        Recorder(path)
    assert path.read_text() == content


def test_resume_after_a_torn_last_line(path):
    with Recorder(path, "trip", {"n": 0}) as rec:
        rec.message("user", "hi")
        rec.state({"n": 1})
    with path.open("a") as file:
        file.write('{"type":"patch","ops":[{"op":"repl')
    rec, messages, state = Recorder.resume(path)
    with rec:
        assert ([each.content for each in messages], state) == (["hi"], {"n": 1})
        rec.state({"n": 2})
    end = unspool.open(path).timeline().at("end")
    assert (end.state, end.trust) == ({"n": 2}, "exact")
    assert [
        json.loads(row)["line"] for row in run_cli("check", path, "--json").stdout.splitlines()
    ] == [5]


def test_openai_response_items_become_calls_and_results(path):
    asked = {
        "type": "function_call",
        "call_id": "z1",
        "name": "weather",
        "arguments": '{"in":"Oslo"}',
    }
    reply = {"role": "assistant", "content": None, "function_call": {"name": "f", "arguments": "1"}}
    with Recorder(path) as rec:
        rec.message({"type": "reasoning", "summary": [{"type": "summary_text", "text": "Look."}]})
        rec.message(asked)
        rec.message({"type": "function_call_output", "call_id": "z1", "output": "rain"})
        rec.message({"role": "assistant", "content": None, "refusal": "No."})
        rec.message({"choices": [{"message": reply}], "usage": {"prompt_tokens": 7}})
    frame = end_of(path)
    thought, call, result, refusal, whole = frame.messages
    assert (thought.thinking, refusal.content, whole.tool_calls[0].name) == ("Look.", "No.", "f")
    assert call.tool_calls == (unspool.ToolCall("z1", "weather", {"in": "Oslo"}),)
    assert (call.native, result.tool_call_id, result.content) == (asked, "z1", "rain")
    assert frame.run.prompt_tokens == 7


def test_a_message_of_an_unknown_shape_is_kept_whole(path):
    given = {"role": "model", "parts": [{"text": "Hello"}]}
    with Recorder(path) as rec:
        rec.message(given)
        with pytest.warns(RuntimeWarning, match="a role and then the text"):
            rec.message("Plan a trip")
    odd, bare = end_of(path).messages
    assert (odd.native, bare.role, bare.content) == (given, "user", "Plan a trip")


def test_keys_that_spell_the_same_lose_no_value(path):
    Recorder(path, state={1: "number", "1": "text"}).close()
    assert end_of(path).state == {"1 (int)": "number", "1": "text"}


def test_a_tracked_patch_is_recorded_and_what_is_no_patch_fails_only_in_the_log(path):
    with Recorder(path, state={}) as rec:
        rec.patch(unspool.TrackedPatch([{"op": "add", "path": "/a", "value": 1}], source="tool"))
        rec.patch(None)
    timeline = unspool.open(path).timeline()
    assert (timeline.at(1).state, timeline.step(1).actor) == ({"a": 1}, "tool")
    assert "patch does not apply" in timeline.step(2).error


SET_KEY = {"op": "add", "path": "/api_key", "value": "hunter2"}
SET_KEY_BY_LIST = {"op": "set", "path": ["api_key"], "value": "hunter2"}
SPELLED = {"type": "output_text", "text": "api_key=hunter2", "logprobs": [{"token": "hunter2"}]}


@pytest.mark.parametrize(
    "record",
    [
        lambda rec: rec.patch(unspool.TrackedPatch([SET_KEY_BY_LIST])),
        lambda rec: rec.patch([unspool.TrackedPatch([SET_KEY])]),
        lambda rec: rec.patch([SET_KEY_BY_LIST]),
        lambda rec: rec.patch(json.dumps([SET_KEY])),
        lambda rec: rec.patch([[SET_KEY]]),
        lambda rec: rec.message({"role": "assistant", "content": [SPELLED]}),
        lambda rec: rec.state({pathlib.PurePath("api_key"): "hunter2", "api_key": "hunter2"}),
    ],
)
def test_a_mask_holds_whatever_shape_the_secret_comes_in(path, record):
    with Recorder(path, state={}, mask=["api_key"], system_prompt="Use api_key=hunter2") as rec:
        record(rec)
    assert "hunter2" not in path.read_text() and path.read_text().count("\n") == 3


@pytest.mark.parametrize("secret", ["hunter2", 'a "hunter2\\', {"old": ["hunter2"]}])
@pytest.mark.parametrize("quotings", [1, 2, 3])
def test_a_mask_holds_in_json_that_prose_quotes(path, secret, quotings):
    def complaint(value):
        text = json.dumps({"api_key": value, "city": "Porto\n"})
        for _ in range(quotings):
            text = f'A 5" pipe was refused: {json.dumps(text)}\nTry again.'
        return text

    with Recorder(path, mask=["api_key"]) as rec:
        rec.message("user", complaint(secret))
        rec.message("user", r"""No escape: {\'api_key\': \'hunter2\'}""")
    first, second = unspool.open(path).timeline().at("end").messages
    assert (first.content, "hunter2" in second.content) == (complaint("[masked]"), False)


def test_tracked_patches_of_either_dialect_are_recorded_in_order(path):
    first = unspool.TrackedPatch([{"op": "add", "path": "/n", "value": 1}])
    second = unspool.TrackedPatch([{"op": "increment", "path": ["n"], "amount": 2}])
    with Recorder(path, state={}) as rec:
        rec.patch([first, second])
        with pytest.warns(RuntimeWarning, match="a patch was left out"):
            rec.patch(unspool.TrackedPatch([{"op": "increment", "path": ["x"], "amount": 1}]))
    assert (end_of(path).state, end_of(path).trust) == ({"n": 3}, "exact")


def test_what_is_passed_beside_a_whole_message_holds_for_any_shape(path):
    asked = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
    failed = {"type": "function_call_output", "call_id": "c", "output": "no"}
    with Recorder(path) as rec:
        rec.message({"object": "response", "output": [asked], "usage": {"input_tokens": 3}})
        rec.message(failed, is_error=True, usage={"input_tokens": 4})
        rec.message({"role": "user"}, "hello")
    frame = end_of(path)
    call, result, greeting = frame.messages
    assert (call.native, result.native, result.is_error) == (asked, failed, True)
    assert (greeting.content, frame.run.prompt_tokens) == ("hello", 7)


HEADER = {"unspool": 1, "type": "thread", "id": "run", "state": {"kept": 1}}
SAID = {"type": "message", "role": "user", "content": "one"}
KEPT = {"type": "patch", "ops": [{"op": "add", "path": "/kept", "value": 1}]}


@pytest.mark.parametrize(
    "text",
    [
        f"{json.dumps(HEADER, indent=2)}\n{json.dumps(SAID, indent=2)}\n",
        f"{json.dumps(KEPT)}\n{json.dumps(SAID)}\n",
        f"{json.dumps(HEADER | {'id': 'a'})}\n{json.dumps(HEADER)}{json.dumps(SAID)}\n",
        as_lines([HEADER | {"id": "a"}, KEPT | {"thread": "run"}, SAID | {"thread": "run"}]),
    ],
    ids=["pretty-printed", "no header", "two on a line", "only named"],
)
def test_a_recorder_goes_on_in_a_thread_whose_header_has_no_line_of_its_own(path, text):
    path.write_text(text)
    with Recorder(path) as rec:
        rec.message("user", "two")
    end = unspool.open(path).timeline("run").at("end")
    assert (end.state, [each.content for each in end.messages]) == ({"kept": 1}, ["one", "two"])


def test_ctrl_c_just_after_a_write_does_not_repeat_its_record(path, monkeypatch):
    write = os.write

    def interrupted(*given):
        monkeypatch.setattr(os, "write", write)
        write(*given)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), Recorder(path, state={"items": []}) as rec:
        monkeypatch.setattr(os, "write", interrupted)
        rec.patch([{"op": "add", "path": "/items/-", "value": 1}])
    assert unspool.open(path).timeline().at("end").state == {"items": [1]}


def test_a_dict_that_grows_while_it_is_recorded_is_no_label(path):
    class Key:
        def __str__(self):
            state["late"] = 2
            return "key"

    state = {Key(): 1, "other": 1}
    Recorder(path, state=state).close()
    assert unspool.open(path).timeline().at("end").state == {"key": 1, "other": 1}


def test_a_forked_child_does_not_end_its_parent_s_run(path):
    script = """
import os, sys, unspool
with unspool.Recorder(sys.argv[1]) as rec:
    if not os.fork():
        sys.exit()
    os.wait()
"""
    subprocess.run([sys.executable, "-c", script, path], check=True)
    assert path.read_text().count("run ended") == 1


def test_a_mask_holds_in_the_repr_of_quoted_json(path):
    def complaint(value):
        return f"400 - {[json.dumps({'body': json.dumps({'api_key': value, 'n': 1})})]}"

    with Recorder(path, mask=["api_key"]) as rec:
        rec.message("user", complaint("hunter2"))
    assert unspool.open(path).timeline().at("end").messages[0].content == complaint("[masked]")


def test_a_fork_that_is_resumed_through_its_origin_s_path_grows_in_its_own_file(path):
    Recorder(path, state={"n": 1}).close()
    before = path.read_bytes()
    assert run_cli("fork", path, "--id", "retry", "--set", "/n=5").returncode == 0
    rec, _, state = Recorder.resume(path, "retry")
    with rec:
        rec.state({"n": state["n"] + 1})
    assert path.read_bytes() == before
    assert unspool.open(path).timeline("retry").at("end").state == {"n": 6}


def test_a_child_that_is_forked_while_another_thread_records_can_record(path):
    script = """
import os, sys, threading, unspool
inside, forked = threading.Event(), threading.Event()
class Slow:
    def __repr__(self):
        inside.set()
        forked.wait()
        return "slow"
rec = unspool.Recorder(sys.argv[1])
threading.Thread(target=rec.state, args=({"a": Slow()},)).start()
inside.wait()
if not os.fork():
    rec.event("from the child")
    os._exit(0)
forked.set()
os.wait()
"""
    subprocess.run([sys.executable, "-c", script, path], check=True)
    assert "from the child" in path.read_text()


@pytest.mark.parametrize("value", [float("nan"), float("-inf"), 2**70, 1e22, "\ud800", [None, 1.0]])
def test_a_patch_records_awkward_values_as_a_state_does(tmp_path, value):
    with unspool.Recorder(tmp_path / "run.jsonl", state={"given": value}) as recorder:
        recorder.patch([{"op": "add", "path": "/patched", "value": value}])
    state = unspool.open(tmp_path / "run.jsonl").timeline().at("end").state
    assert repr(state["patched"]) == repr(state["given"]) != "None"
