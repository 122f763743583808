import json
import shutil
import time

import pytest

import unspool
from formats.swink.swink_files import (
    checkpoint,
    conversation,
    custom,
    kinds_of,
    reply,
    result,
    save,
    text,
    turn,
    user,
)
from support import FIXTURES, call, header, json_rows, put, run_cli, say, write_lines
from unspool.branching.edits import Edits
from unspool.branching.fork import ForkRequest, plan_fork
from unspool.branching.restore import plan_restore, plan_undo
from unspool.errors import Refusal
from unspool.formats import FORMAT_NAMES
from unspool.model.swink import CHECKPOINT, LOOP_CHECKPOINT, message_faults
from unspool.values.schema import validate
from unspool.workspace.registry import format_named


def forked(source, out, **request):
    timeline = source if isinstance(source, unspool.Timeline) else unspool.open(source).timeline()
    plan = plan_fork(timeline, ForkRequest(to="swink", out=out, **request))
    return loadable(plan.save()), plan


def loadable(path, shape=CHECKPOINT):
    data = json.loads(path.read_bytes(), parse_constant=pytest.fail)
    validate(data, shape)
    assert not [fault for message in data["messages"] for fault in message_faults(message)]
    slots = sorted((slot["kind"], slot["index"]) for slot in data.get("message_order", ()))
    customs = [("Custom", n) for n in range(len(data.get("custom_messages", ())))]
    assert slots == customs + [("Llm", n) for n in range(len(data["messages"]))]
    assert isinstance(data["state"], dict)
    return data


def restored(path, at, **edits):
    log = unspool.open(path)
    return plan_restore(log, log.timeline(), at, Edits(**edits))


def test_a_fork_keeps_its_own_messages_as_they_are(tmp_path):
    source, started = FIXTURES / "swink" / "turns", int(time.time())
    edits = Edits(sets=[("/bays/2/valve", "shut")], new_messages=["Try again."], model="scripted-2")
    at = "checkpoint:greenhouse-turn-1"
    data, plan = forked(source, tmp_path / "retry.json", at=at, edits=edits)
    original = json.loads((source / "greenhouse-turn-1.json").read_bytes())
    for key in ("custom_messages", "system_prompt", "usage"):
        assert data[key] == original[key]
    assert data["messages"][:-1] == original["messages"]
    assert data["messages"][-1]["content"] == text("Try again.")
    assert (data["id"], data["model_id"]) == ("retry", "scripted-2")
    assert data["state"]["bays"]["2"]["valve"] == "shut" and data["created_at"] >= started
    assert 'load_and_restore_checkpoint("retry"), and continue' in plan.written.resume
    origin = unspool.open(plan.path).timeline().origin
    assert (origin.thread, origin.step, origin.kind) == ("greenhouse", 8, "fork")


@pytest.mark.parametrize("name", FORMAT_NAMES)
def test_every_thread_of_every_format_forks_to_a_loadable_checkpoint(tmp_path, name):
    log = unspool.open(shutil.copytree(FIXTURES / name, tmp_path / name))
    for number, timeline in enumerate(log.timelines.values()):
        for step in {0, timeline.last_step // 2, timeline.last_step}:
            frame = timeline.at(step)
            if isinstance(frame.state, dict):
                data, plan = forked(timeline, tmp_path / f"f{number}-{step}.json", at=step)
                assert data["state"] == frame.state
                read = unspool.open(plan.path).timeline().at("end").messages
                assert spoken(read) == spoken([*timeline.context, *frame.messages])
    assert list(tmp_path.glob("f*.json"))


def spoken(messages):
    return [
        (each.role, each.content, [call.id for call in each.tool_calls])
        for each in messages
        if each.role in ("user", "assistant") or (each.role == "tool" and each.tool_call_id)
    ]


def test_a_conversion_says_what_it_cannot_carry(tmp_path):
    lines = [header(), say("system", "Be brief."), say("user", "Hi"), say("system", "Hurry.")]
    source = write_lines(tmp_path / "run.jsonl", [*lines, call("c1", "wave")])
    data, plan = forked(source, tmp_path / "f.json", pending_calls="stand-in")
    assert data["system_prompt"] == "Be brief."
    assert data["custom_messages"] == [{"type": "system", "data": "Hurry."}]
    roles = [message["role"] for message in data["messages"]]
    assert roles == ["user", "assistant", "tool_result"]
    assert "continue the run" in plan.written.resume
    ends_with_reply = forked(source, tmp_path / "g.json")[1]
    assert "give it a new prompt" in ends_with_reply.written.resume
    warnings = " ".join(plan.warnings)
    assert "no role for 1 message" in warnings and "does not name the model" in warnings


def test_calls_and_results_that_lack_their_partner_are_named(tmp_path):
    messages = [*conversation(1)[:2], user("Never mind."), result("c9", "late")]
    _, plan = forked(save(tmp_path, checkpoint("a", messages)), tmp_path / "f.json")
    warnings = " ".join(plan.warnings)
    assert "no result for 1 earlier tool call" in warnings
    assert "no call for 1 tool result" in warnings


def test_a_result_that_stands_before_its_call_has_none(tmp_path):
    question, asking, answer = conversation(1)
    source = save(tmp_path, checkpoint("a", [question, answer, asking]))
    assert "no call for 1 tool result" in " ".join(forked(source, tmp_path / "f.json")[1].warnings)


def test_a_fork_of_a_paused_loop_names_the_queues(tmp_path):
    data, plan = forked(FIXTURES / "swink" / "paused.json", tmp_path / "f.json")
    assert "pending_messages" not in data and "queued" in plan.warnings[0]


def test_a_side_chat_carries_its_context(tmp_path):
    edits = Edits(new_messages=["Why?"])
    data, _ = forked(save(tmp_path, turn(0)), tmp_path / "f.json", side_chat=True, edits=edits)
    assert data["messages"][:3] == conversation(1) and len(data["messages"]) == 4


def test_what_swink_would_refuse_is_repaired(tmp_path):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
    odd = reply("Listen", thought, {"type": "audio"}, stop_reason="bored", usage=None)
    source = save(tmp_path, checkpoint("a", [odd, {"role": "critic"}, {"type": "x"}]))
    data, plan = forked(source, tmp_path / "f.json")
    extension = {"type": "extension", "type_name": "audio", "data": {"type": "audio"}}
    assert data["messages"][0]["content"][1:] == [thought, extension]
    assert data["messages"][0]["cost"] == odd["cost"]
    assert data["custom_messages"] == [custom("critic", {"role": "critic"}), {"type": "x"}]
    assert any("replaced in 1 message" in warning for warning in plan.warnings)


@pytest.mark.parametrize(
    ("name", "state", "rule"),
    [
        ("f.txt", {}, "must end in .json"),
        (".json", {}, "must not be empty"),
        ("a:b.json", {}, "must not be empty or hold"),
        ("a..b.json", {}, "must not be empty or hold"),
        ("a-turn-3.json", {}, "policies overwrite"),
        ("rolling.json", {}, "policies overwrite"),
        ("f.json", [1], "only a state that is an object"),
        ("f.json", {"x": [float("inf")]}, "Infinity, as at /state/x/0"),
    ],
)
def test_a_refusal_names_its_rule(tmp_path, name, state, rule):
    source = write_lines(tmp_path / "run.jsonl", [header(), put("", state)])
    with pytest.raises(Refusal, match=rule):
        forked(source, tmp_path / name)
    assert not (tmp_path / name).exists()


def test_a_checkpoint_is_restored_in_place(tmp_path):
    data = checkpoint("mine", [*conversation(2), custom("x", 1)], metadata={"a": 1}, later=True)
    path = save(tmp_path, data)
    outcome = run_cli("restore", path, "--at", 3, "--set", "/n=5", "--yes")
    assert outcome.returncode == 0, outcome.stderr
    now = loadable(path)
    assert (now["id"], now["messages"], now["state"]) == ("mine", conversation(1), {"n": 5})
    assert (now["metadata"], now["later"], "custom_messages" in now) == ({"a": 1}, True, False)


def test_a_folder_is_restored_in_its_newest_file_and_undone(tmp_path, follow):
    paths = [save(tmp_path, turn(n, at=10**9)) for n in range(3)]
    before = [path.read_bytes() for path in paths]
    following = follow(tmp_path)
    timeline = following.log.timeline()
    plan = restored(tmp_path, "checkpoint:run-turn-0", sets=[("/weighed", 9)])
    assert any("policy overwrites this file" in note for note in plan.notes)
    plan.commit()
    assert [path.read_bytes() for path in paths[:2]] == before[:2]
    assert loadable(paths[2])["id"] == "run-turn-2"
    following.until(lambda: "restore" in kinds_of(timeline))
    for end in (timeline.at("end"), unspool.open(tmp_path).timeline().at("end")):
        assert (end.state, len(end.messages)) == ({"weighed": 9}, 3)
    plan_undo(following.log, timeline).commit()
    following.until(lambda: timeline.at("end").state == {"weighed": 3})
    assert (len(timeline.at("end").messages), timeline.at("end").run.total_tokens) == (7, 330)


def test_a_loop_checkpoint_keeps_its_shape_and_queues(tmp_path):
    path = shutil.copy(FIXTURES / "swink" / "paused.json", tmp_path / "paused.json")
    before = json.loads(path.read_bytes())
    with pytest.raises(Refusal, match="no messages"):
        restored(path, 0)
    restored(path, 1).commit()
    now = loadable(path, LOOP_CHECKPOINT)
    assert (now.keys(), now["messages"]) == (before.keys(), before["messages"][:1])
    assert all(now[key] == before[key] for key in before if key.startswith("pending"))


@pytest.mark.parametrize("name", ["frost.jsonl", "frost.interrupt.json"])
def test_sessions_and_interrupts_offer_a_fork(tmp_path, name):
    path = shutil.copy(FIXTURES / "swink" / name, tmp_path)
    with pytest.raises(Refusal, match="fork it instead, with --to swink"):
        restored(path, 1)


def test_joined_checkpoints_are_not_replaced_by_one(tmp_path):
    with pytest.raises(Refusal, match="several checkpoints"):
        restored(write_lines(tmp_path / "all.json", [turn(0), turn(1)]), 1)


def test_a_fork_is_listed_under_its_origin_on_reopening(tmp_path):
    save(tmp_path, turn(0))
    (fork,) = json_rows(run_cli("fork", tmp_path, "--at", "end", "--to", "swink", "--json"))
    threads = json_rows(run_cli("threads", tmp_path, "--json"))
    origin = {"thread": "run", "step": 4, "kind": "fork"}
    assert [(each["id"], each["origin"]) for each in threads] == [
        ("run", None),
        (fork["id"], origin),
    ]


def test_the_usual_folders_are_in_the_config_folder(private_home):
    folders = list(format_named("swink").usual_folders())
    assert [folder.parts[-2:] for folder in folders] == [
        ("swink-agent", "sessions"),
        ("swink-agent", "checkpoints"),
    ]
    assert all(folder.is_relative_to(private_home) for folder in folders)


@pytest.mark.parametrize(
    ("name", "chosen", "rule"),
    [("", "a/b", "or hold"), ("", "a:b", "or hold"), ("f.json", "g", "save this fork as g.json")],
)
def test_a_chosen_id_is_kept_or_refused(tmp_path, name, chosen, rule):
    source = save(tmp_path, checkpoint("a", [user("Hello")]))
    with pytest.raises(Refusal, match=rule):
        forked(source, tmp_path / name, id=chosen)
    assert forked(source, tmp_path, id="g")[0]["id"] == "g"


def test_undo_does_not_pass_over_an_overwritten_restore_to_an_earlier_file(tmp_path):
    for number in range(2):
        save(tmp_path, turn(number, at=10**9))
    restored(tmp_path, "checkpoint:run-turn-0").commit()
    save(tmp_path, turn(2, at=4 * 10**9))
    restored(tmp_path, "checkpoint:run-turn-0").commit()
    save(tmp_path, turn(2, at=5 * 10**9))
    log = unspool.open(tmp_path)
    with pytest.raises(unspool.UnspoolError, match=r"run-turn-2\.json: it has changed since"):
        plan_undo(log, log.timeline())
