import json
import warnings

import pytest

import unspool
from support import call, canonical, header, put, say, write_lines
from unspool import Checkpoint, CustomMessage, CustomMessageRegistry, Message, ToolCall
from unspool.model.swink import message_faults

QUESTION = {"role": "user", "content": [{"type": "text", "text": "Is it ripe?"}], "timestamp": 7}


def mixed():
    messages = [
        CustomMessage("banner", {"text": "orchard 4"}),
        QUESTION,
        Message("assistant", "Measuring.", [ToolCall("c1", "brix", {"row": 2})], thinking="Sugar."),
        CustomMessage("ping", 12),
        Message("tool", "sensor offline", tool_call_id="c1", is_error=True),
    ]
    return Checkpoint.new("ripeness", "You judge fruit.", "acme", "acme-1", messages)


def echoing(*names):
    registry = CustomMessageRegistry()
    for name in names:
        registry.register(name, lambda data, name=name: CustomMessage(name, data))
    return registry


def outline(messages):
    return [each.role if isinstance(each, Message) else each.type_name for each in messages]


def test_new_keeps_the_order_of_mixed_messages_through_json():
    checkpoint = Checkpoint.from_json(json.dumps(mixed().to_json()))
    restored = checkpoint.restore_messages(echoing("banner", "ping"))
    assert outline(restored) == ["banner", "user", "assistant", "ping", "tool"]
    assert restored[0] == CustomMessage("banner", {"text": "orchard 4"})
    assert restored[1].native == QUESTION
    assert (restored[2].content, restored[2].thinking) == ("Measuring.", "Sugar.")
    assert restored[2].tool_calls == (ToolCall("c1", "brix", {"row": 2}),)
    assert (restored[4].tool_call_id, restored[4].is_error) == ("c1", True)
    assert outline(checkpoint.messages) == ["user", "assistant", "tool"]
    assert checkpoint.custom_messages[1] == {"type": "ping", "data": 12}


def test_new_writes_every_key_that_swink_requires():
    saved = mixed().to_json()
    assert [message_faults(message) for message in saved["messages"]] == [[], [], []]
    reply = saved["messages"][1]
    assert (reply["provider"], reply["model_id"]) == ("acme", "acme-1")
    assert (reply["stop_reason"], reply["timestamp"]) == ("tool_use", saved["created_at"])
    assert saved["message_order"][3] == {"kind": "Custom", "index": 1}
    assert not {"state", "metadata"} & saved.keys()


def test_new_completes_dicts_that_lack_keys():
    given = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": []}]
    saved = Checkpoint.new("c", "", "p", "m", [*given, {"type": "ping", "data": None}]).to_json()
    assert [message_faults(message) for message in saved["messages"]] == [[], []]
    assert saved["messages"][0]["content"] == [{"type": "text", "text": "hi"}]
    assert saved["custom_messages"] == [{"type": "ping", "data": None}]


def circular():
    data = []
    data.append(data)
    return data


@pytest.mark.parametrize("data", [object(), {1, 2}, float("nan"), circular()])
def test_a_custom_message_that_json_cannot_hold_is_skipped_with_a_warning(data):
    given = [CustomMessage("bad", data), QUESTION, CustomMessage("good", 1)]
    with pytest.warns(UserWarning, match="message 0 cannot be serialised"):
        saved = Checkpoint.new("c", "", "p", "m", given).to_json()
    assert saved["custom_messages"] == [{"type": "good", "data": 1}]
    assert saved["message_order"] == [{"kind": "Llm", "index": 0}, {"kind": "Custom", "index": 0}]


@pytest.mark.filterwarnings("error")
def test_without_a_registry_custom_messages_are_skipped_silently():
    assert outline(mixed().restore_messages()) == ["user", "assistant", "tool"]


def test_a_message_that_does_not_decode_warns_and_the_rest_is_restored():
    registry = CustomMessageRegistry().register("banner", lambda data: data["missing"])
    with pytest.warns(UserWarning) as caught:
        assert outline(mixed().restore_messages(registry)) == ["user", "assistant", "tool"]
    assert "KeyError('missing')" in str(caught[0].message)
    assert 'no decoder is registered for "ping"' in str(caught[1].message)


@pytest.mark.parametrize("order", [{}, {"message_order": []}])
def test_with_no_order_model_messages_come_first(order):
    saved = mixed().to_json()
    del saved["message_order"]
    restored = Checkpoint.from_json(saved | order).restore_messages(echoing("banner", "ping"))
    assert outline(restored) == ["user", "assistant", "tool", "banner", "ping"]


@pytest.mark.filterwarnings("error")
def test_slots_are_followed_as_they_stand():
    slots = [("Llm", 2), ("Llm", 9), ("Custom", 9), ("Custom", 1), ("Llm", 2)]
    order = [{"kind": kind, "index": index} for kind, index in slots]
    checkpoint = Checkpoint.from_json(mixed().to_json() | {"message_order": order})
    assert outline(checkpoint.restore_messages(echoing("ping"))) == ["tool", "ping", "tool"]


def test_with_methods_give_new_checkpoints():
    first = mixed()
    second = (
        first.with_state({"ripe": False})
        .with_turn_count(3)
        .with_usage({"input": 10, "output": 2, "cache_read": 5})
        .with_cost(0.25)
        .with_metadata("row", 2)
        .with_metadata({"tree": 9})
    )
    assert (second.state, second.turn_count) == ({"ripe": False}, 3)
    assert (second.usage["total"], second.usage["cache_write"]) == (17, 0)
    assert (second.cost["total"], second.metadata) == (0.25, {"row": 2, "tree": 9})
    assert second.with_usage({"input": 10, "total": 4}).usage["total"] == 4
    assert (first.state, first.turn_count, first.metadata) == (None, 0, {})
    assert first != second == Checkpoint.from_json(second.to_json())


def test_nothing_a_caller_does_changes_a_checkpoint():
    state, saved = {"rows": [1]}, mixed().to_json()
    checkpoint = Checkpoint.from_json(saved).with_state(state)
    before = canonical(checkpoint.to_json())
    checkpoint.restore_messages(
        CustomMessageRegistry().register("banner", dict.clear).register("ping", int)
    )
    given = [state["rows"], saved["messages"], checkpoint.state, checkpoint.usage]
    for value in [*given, checkpoint.custom_messages, checkpoint.messages[0].native]:
        value.clear()
    with pytest.raises(AttributeError):
        checkpoint.id = "other"
    assert canonical(checkpoint.to_json()) == before


def test_json_round_trips_without_loss():
    saved = mixed().to_json() | {"metadata": {}, "state": None, "later": [2**70, 1.0]}
    saved["messages"][0]["content"].append({"type": "audio", "seconds": 3})
    saved["messages"].append({"role": "developer", "content": "be brief"})
    saved["custom_messages"].append("no envelope")
    checkpoint = Checkpoint.from_json(json.dumps(saved).encode())
    assert json.dumps(checkpoint.to_json()) == json.dumps(saved)
    assert checkpoint.messages[0].content == "Is it ripe?\n[audio]"
    assert (checkpoint.messages[3].name, checkpoint.messages[3].content) == (
        "developer",
        "be brief",
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"turn_count": 1.0}, "'turn_count' must be a whole number"),
        ({"metadata": None}, "'metadata' must be an object"),
        ({"custom_messages": None}, "'custom_messages' must be an array"),
        ({"message_order": [{"kind": "Llm", "index": -1}]}, "'index' must be from 0"),
        ({"message_order": [{"kind": "llm", "index": 0}]}, "not one of Llm, Custom"),
        ({"usage": {"input": 1}}, "in 'usage', 'output' is missing"),
        ({"messages": [{"role": "user", "content": "x"}]}, "in message 0, 'content' must be"),
    ],
)
def test_a_bad_field_is_named(change, cause):
    with pytest.raises(unspool.UnspoolError, match=cause):
        Checkpoint.from_json(mixed().to_json() | change)


def test_a_frame_of_another_format_is_a_checkpoint(tmp_path):
    usage = {"input_tokens": 100, "output_tokens": 7, "cached_input_tokens": 60}
    lines = [
        header("t", {"n": 0}, provider="acme", model="acme-1"),
        say("system", "Count things."),
        say("user", "How many?"),
        call("c1", "count", what="pears") | {"usage": usage, "cost": 0.5},
        {"type": "custom", "name": "ping", "data": {"ms": 3}},
        say("system", "Hurry."),
        say("tool", "4", tool_call_id="c1"),
        put("/n", 4),
    ]
    timeline = unspool.open(write_lines(tmp_path / "run.jsonl", lines)).timeline()
    checkpoint = timeline.at("end").checkpoint()
    assert (checkpoint.id, checkpoint.system_prompt) == ("t-step-7", "Count things.")
    assert (checkpoint.provider, checkpoint.model_id) == ("acme", "acme-1")
    assert (checkpoint.state, checkpoint.turn_count, checkpoint.cost["total"]) == ({"n": 4}, 1, 0.5)
    expected = {"input": 40, "output": 7, "cache_read": 60, "cache_write": 0, "total": 107}
    assert checkpoint.usage == expected
    restored = checkpoint.restore_messages(echoing("ping", "system"))
    assert outline(restored) == ["user", "assistant", "ping", "system", "tool"]


def test_upstream_checkpoints_restore_as_upstream_restores_them(upstream):
    def decoder(name):
        return lambda data: {"type": name, "data": {**data}}

    def listed(restored):
        return [
            {"kind": "llm", "message": each.native}
            if isinstance(each, Message)
            else {"kind": "custom", "message": each}
            for each in restored
        ]

    checked = 0
    for path in (upstream / "swink" / "samples").rglob("*.expected.json"):
        expected = json.loads(path.read_bytes())
        if expected["kind"] != "checkpoint":
            continue
        data = path.with_name(path.name.replace(".expected", "")).read_bytes()
        checkpoint, registry = Checkpoint.from_json(data), CustomMessageRegistry()
        for name in expected["registry"]:
            registry.register(name, decoder(name))
        with warnings.catch_warnings(action="ignore"):
            restored = checkpoint.restore_messages(registry)
        assert canonical(listed(restored)) == canonical(expected["with_registry"]), path
        without = listed(checkpoint.restore_messages())
        assert canonical(without) == canonical(expected["without_registry"]), path
        assert canonical(checkpoint.to_json()) == canonical(json.loads(data))
        checked += 1
    assert checked == 12


def test_with_usage_takes_the_totals_of_a_run():
    totals = {"input_tokens": 100, "output_tokens": 5, "cache_read_input_tokens": 40}
    usage = mixed().with_usage(totals).usage
    assert usage == {"input": 100, "output": 5, "cache_read": 40, "cache_write": 0, "total": 145}
