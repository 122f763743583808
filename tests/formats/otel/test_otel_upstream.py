"""Traces that real instrumentors wrote, against what their scripted model was sent and served."""

import json

import pytest

import unspool
from formats.otel.otel_spans import everything

ENDINGS = pytest.mark.parametrize("ending", [".jsonl", ".pb"])


def cases(upstream, name, ending):
    """Each trace's threads, the top one first, and what is expected of it."""
    if ending == ".pb":
        pytest.importorskip("opentelemetry.proto")
    folder = upstream / "otel" / "samples"
    expected = json.loads((folder / name).read_text())
    files = sorted(folder.glob(f"*{ending}"))
    assert files
    for path in files:
        log = unspool.open(path)
        threads = log.timelines.values()
        assert {each.id for each in threads if not each.parent} == set(expected[path.name])
        assert not log.problems and {each.at("end").trust for each in threads} == {"exact"}
        for trace, wanted in expected[path.name].items():
            yield [log.timeline(trace), *(each for each in threads if each.parent == trace)], wanted


def tokens(frame, key):
    return (frame.run.total_usage or {}).get(key) or 0


@ENDINGS
def test_final_conversations_and_totals(upstream, ending):
    for threads, wanted in cases(upstream, "expected.json", ending):
        messages = threads[0].at("end").messages
        assert wanted == {
            "state": threads[0].at("end").state or None,
            "user_texts": [m.content for m in messages if m.role == "user"],
            "assistant_texts": [m.content for m in messages if m.role == "assistant" and m.content],
            "tool_calls": [call.name for m in messages for call in m.tool_calls],
            **{
                key: sum(tokens(each.at("end"), key) for each in threads)
                for key in ("input_tokens", "output_tokens")
            },
        }


def call_at(thread, step):
    frame, failed = thread.at(step), thread.step(step).kind == "error"
    answer = frame.messages[-1]
    return {
        "agent": thread.title.partition(":")[0],
        "failed": failed,
        "text": None if failed else answer.content or None,
        "tool_calls": [] if failed else [call.name for call in answer.tool_calls],
        **{
            key: tokens(frame, key) - tokens(thread.at(step - 1), key) or None
            for key in ("input_tokens", "output_tokens")
        },
    }


@ENDINGS
def test_every_model_call(upstream, ending):
    for threads, wanted in cases(upstream, "expected-calls.json", ending):
        calls = [(each, call.step) for each in threads for call in each.history.index.model_calls]
        calls.sort(key=lambda call: call[0].history.hints[call[1]].time)
        assert [call_at(*each) for each in calls] == wanted


def test_both_encodings_give_the_same_steps(upstream):
    pytest.importorskip("opentelemetry.proto")
    files = list((upstream / "otel" / "samples").glob("*.pb"))
    assert files
    for path in files:
        assert everything(unspool.open(path)) == everything(
            unspool.open(path.with_suffix(".jsonl"))
        )
