"""The recorder among interrupts, forgotten recorders, truncation and other writers."""

import json
import os
import random
import sys
import warnings
from collections import OrderedDict, namedtuple
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pydantic
import pytest

import unspool
from support import canonical, header, write_lines
from unspool import Recorder

RECORDER_CODE = os.path.dirname(sys.modules[Recorder.__module__].__file__)
quietly = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jsonl"


def frames(path):
    for timeline in unspool.open(path).timelines.values():
        yield from map(timeline.at, range(timeline.last_step + 1))


def end_of(path, thread=None):
    return unspool.open(path).timeline(thread).at("end")


def interrupted(call, line_number):
    """Press Ctrl+C at the nth line that the recorder runs. Returns whether it got that far."""
    left = [line_number]

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(RECORDER_CODE):
            return None
        # The public method's first line is no different from the caller's own.
        if event == "line" and frame.f_back.f_code.co_filename.startswith(RECORDER_CODE):
            left[0] -= 1
            if left[0] < 0:
                raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


def in_child(work):
    if not (child := os.fork()):
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def in_another_process(path, start, *states):
    from subprocess import run

    code = (
        "import json, sys, unspool\n"
        "start, *states = json.loads(sys.argv[2])\n"
        "rec = unspool.Recorder(sys.argv[1], state=start)\n"
        "for state in states: rec.state(state)"
    )
    run([sys.executable, "-c", code, path, json.dumps([start, *states])], check=True)


@quietly
@pytest.mark.parametrize("seed", range(int(os.environ.get("UNSPOOL_FUZZ_ROUNDS", "40"))))
@pytest.mark.thorough
def test_an_exact_frame_is_a_state_that_an_agent_had(path, seed):
    chance, had, agents = random.Random(seed), set(), []

    def change(state):
        """Every change is to one array, so that any two writers collide."""
        item = chance.randrange(10**9)
        state["items"].append(item)
        had.add(canonical(state))
        return [{"op": "add", "path": "/items/-", "value": item}]

    def start():
        state = {"items": [chance.randrange(10**9)]} if chance.random() < 0.6 else {"items": []}
        had.add(canonical(state))
        agents.append((Recorder(path, state=state), state))

    start()
    for _ in range(40):
        (rec, state), roll = chance.choice(agents), chance.random()
        if roll < 0.1:
            start()
        elif roll < 0.15 and len(agents) > 1:
            agents.remove((rec, state))
            rec.close() if chance.random() < 0.5 else None
        elif roll < 0.22:
            os.truncate(path, chance.choice([0, 0, chance.randrange(path.stat().st_size + 1)]))
            rec.message("user", "still here")
        elif roll < 0.27:
            own = json.loads(json.dumps(state))
            change(own)
            in_child(lambda rec=rec, own=own: rec.state(own))
        else:
            ops, whole = change(state), chance.random() < 0.7
            record = (lambda: rec.state(state)) if whole else (lambda: rec.patch(ops))  # noqa: B023
            interrupted(record, chance.randrange(200))
        false = [f for f in frames(path) if f.trust == "exact" and canonical(f.state) not in had]
        assert not false, path.read_text()


def test_the_call_after_ctrl_c_writes_what_is_missing(path):
    state, line = {"items": {}}, 0
    with Recorder(path, state=state) as rec:
        while True:
            state["items"] = {str(line): line}
            was_cut = interrupted(lambda: rec.state(state), line)
            rec.state(state)
            assert (end_of(path).state, end_of(path).trust) == (state, "exact")
            if not was_cut:
                break
            line += 1
    assert line > 50


def test_a_notebook_cell_that_is_run_again_starts_a_new_run(path):
    first = Recorder(path, state={"n": 0})
    first.state({"n": 3, "left": True})
    second = Recorder(path, state={"n": 0})
    second.state({"n": 1})
    assert (end_of(path).state, end_of(path).trust) == ({"n": 1}, "exact")
    with pytest.warns(RuntimeWarning, match="a new run took its thread"):
        first.state({"n": 4, "left": True})
    assert end_of(path).state == {"n": 1}
    assert end_of(path, first.thread).state == {"n": 4, "left": True}


def test_processes_share_a_thread_on_different_keys(path):
    with Recorder(path, state={"a": 0}) as first:
        first.state({"a": 1})
        in_another_process(path, {"a": 0, "b": 0}, {"a": 0, "b": 1})
        first.state({"a": 2})
    assert end_of(path).state == {"a": 2, "b": 1}
    assert {frame.trust for frame in frames(path)} == {"exact"}


@pytest.mark.parametrize("other", [[{"a": 0}, {"a": 7}], [{"a": 9}]])
def test_processes_that_write_one_key_leave_no_exact_frame(path, other):
    with Recorder(path, state={"a": 0}) as first:
        first.state({"a": 1})
        in_another_process(path, *other)
    assert end_of(path).trust == "uncertain"
    assert "two recorders wrote /a" in end_of(path).reason


def test_resuming_from_a_doubtful_state_warns_with_the_reason(path):
    write_lines(path, [header(state={"paid": []})])
    with path.open("a") as file:
        file.write('{"type":"patch","ops":[{"op"\n{"type":"checkpoint","id":"c"}\n')
    with pytest.warns(RuntimeWarning, match="uncertain: the record at step 1 is damaged"):
        Recorder.resume(path)[0].close()


def test_a_truncated_log_gets_a_new_header_and_snapshot(path):
    with Recorder(path, state={"items": [1]}, model="m") as rec:
        path.write_bytes(b"")
        with pytest.warns(RuntimeWarning, match="truncated"):
            rec.state({"items": [1, 2]})
    end = end_of(path)
    assert (end.state, end.trust, end.run.model) == ({"items": [1, 2]}, "exact", "m")
    assert unspool.open(path).problems == []


Login = namedtuple("Login", "user api_key")


class Settings(pydantic.BaseModel):
    login: Login


@pytest.mark.parametrize(
    "secret",
    [
        Login("me", "sk-SECRET"),
        Settings(login=Login("me", "sk-SECRET")),
        repr(Login("me", "sk-SECRET")),
        repr(OrderedDict(api_key="sk-SECRET")),
        "failed: authorization=Bearer sk-SECRET",
        "GET /\r\nAuthorization: Bearer sk-SECRET\r\nHost: x",
        "api_key: sk-SECRET",
        "api_key: 12-SECRET",
        "api_key: |\n  sk-SECRET",
        'api_key = "sk SECRET"',
        'env["api_key"] = "sk-SECRET"',
        [("Authorization", "Bearer sk-SECRET")],
        [{"name": "Authorization", "value": "Bearer sk-SECRET"}],
        repr([(b"authorization", b"Bearer sk-SECRET")]),
        json.dumps({"error": 'sent [["authorization", "Bearer sk-SECRET"]]'}),
    ],
)
def test_a_mask_holds_for_fields_headers_and_assignments(path, secret):
    with Recorder(path, state={"first": secret}, mask=["api_key", "authorization"]) as rec:
        rec.state({"second": secret, "kept": "visible"})
        rec.tool_result(rec.tool_call("send", {"with": secret}), secret)
    assert "SECRET" not in path.read_text()
    assert end_of(path).state["kept"] == "visible"


class Order(pydantic.BaseModel):
    at: datetime
    id: UUID
    price: Decimal


def test_times_uuids_and_decimals_are_recorded_as_pydantic_reads_them(path):
    order = Order(at=datetime(2026, 5, 4, 9, tzinfo=UTC), id=UUID(int=7), price=Decimal("4.90"))
    Recorder(path, state={"model": order, "bare": dict(order)}).close()
    state = end_of(path).state
    assert state["model"] == state["bare"] == order.model_dump(mode="json")
    assert Order.model_validate(state["bare"]) == order


def test_an_sdk_s_object_is_kept_in_its_wire_form(path):
    class Reply(pydantic.BaseModel):
        role: str = "assistant"
        content: str | None
        refusal: str | None = None
        schema_: str = pydantic.Field(alias="schema")

    with Recorder(path) as rec:
        rec.message(Reply(content=None, schema="s"))
    assert end_of(path).messages[0].native == {"role": "assistant", "content": None, "schema": "s"}


def test_an_unknown_shape_is_kept_whole_with_one_warning(path):
    odd = {"speaker": "bot", "said": ["radishes"]}
    with warnings.catch_warnings(record=True) as caught, Recorder(path) as rec:
        warnings.simplefilter("always")
        rec.message(odd)
        rec.message(odd)
    assert len(caught) == 1
    assert [(each.native, "radishes" in each.content) for each in end_of(path).messages] == [
        (odd, True)
    ] * 2


def test_the_pieces_of_one_reply_are_one_iteration(path):
    with Recorder(path) as rec:
        rec.message({"type": "reasoning", "summary": [{"text": "hm"}]})
        rec.message({"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"})
        rec.tool_result("c", "ok")
        rec.message({"type": "reasoning", "summary": []})
        rec.message("assistant", "Done")
    assert end_of(path).run.iteration == 2
