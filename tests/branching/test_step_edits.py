"""`fork --result` and `--arguments`, in every format that can hold such a fork."""

import json

import pytest

import unspool
from piloting import debugger
from support import FIXTURES, call, header, json_rows, run_cli, say, write_lines

TARGETS = [
    *((name, "unspool") for name in ("ag-ui", "otel", "claude-stream", "behest")),
    *((name, name) for name in ("unspool", "tirea", "swink", "langgraph", "claude-code", "codex")),
    *((name, name) for name in ("chat", "adk", "openai-agents", "pydantic-ai")),
]


@pytest.mark.parametrize(("source", "target"), TARGETS)
def test_a_result_and_a_call_are_edited(tmp_path, source, target):
    threads = (it for it in unspool.open(FIXTURES / source).timelines.values() if not it.parent)
    thread = next(it for it in threads if it.history.index.answers and it.history.index.calls)
    answer = thread.history.index.answers[0]
    made = [
        it
        for it in thread.history.index.calls
        if it.id == answer.call_id and it.step <= answer.step
    ]

    def forked(step, *edit):
        where = ("--thread", thread.id, "--at", step, "--call", answer.call_id)
        result = run_cli("fork", FIXTURES / source, *where, *edit, "--to", target, "--json")
        assert result.returncode == 0, result.stderr
        (row,) = json_rows(result)
        return unspool.open(row["path"]).timeline(row["id"]).at().messages

    results = forked(answer.step, "--result", '{"total": 49.99}')
    edited = next(it for it in results if it.tool_call_id == answer.call_id)
    assert json.loads(edited.content) == {"total": 49.99}
    calls = (
        each for it in forked(made[-1].step, "--arguments", '{"a": 1}') for each in it.tool_calls
    )
    assert next(each.arguments for each in calls if each.id == answer.call_id) == {"a": 1}


@pytest.fixture
def order(tmp_path):
    def write(result):
        lines = [
            say("user", "Go"),
            call("c", "get", order="A"),
            say("tool", result, tool_call_id="c"),
        ]
        return write_lines(tmp_path / "run.jsonl", [header(state={"raw": result}), *lines])

    return write


@pytest.mark.parametrize(
    ("old", "edit", "new"),
    [
        ('{"a": {"total": 4999}, "b": 1}', "/a/total=49.99", '{"a": {"total": 49.99}, "b": 1}'),
        ('{"total":4999,"é":"a b"}', "/total=5", '{"total":5,"é":"a b"}'),
        ('{\n    "total": 4999\n}', "/total=5", '{\n    "total": 5\n}'),
        ('{"in": "{\\"n\\":1}"}', "/in/n=2", '{"in": "{\\"n\\":2}"}'),
        ("plain text", "/tmp/x=1", "/tmp/x=1"),
    ],
)
def test_a_pointer_changes_only_what_it_names(order, tmp_path, old, edit, new):
    run_cli("fork", order(old), "--result", edit, "--out", tmp_path / "fork.jsonl")
    assert unspool.open(tmp_path / "fork.jsonl").timeline().at().messages[-1].content == new


def test_set_leads_into_text_that_spells_json(order, tmp_path):
    run_cli("fork", order('{"n": 1}'), "--set", "/raw/n=2", "--out", tmp_path / "fork.jsonl")
    assert unspool.open(tmp_path / "fork.jsonl").timeline().at().state == {"raw": '{"n": 2}'}


async def test_the_dialog_offers_the_values_inside_a_result(order):
    async with debugger(order('{"total": 4999, "currency": "EUR"}')) as user:
        await user.press("f")
        await user.choose("/total")
        await user.press("ctrl+u", *"49.99", "enter", "ctrl+s")
        await user.sees("Saved")
        end = user.app.debugger.session.cursor.timeline.at()
    assert end.messages[-1].content == '{"total": 49.99, "currency": "EUR"}'
