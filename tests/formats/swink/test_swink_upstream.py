"""Against files that swink wrote, and what its own code restored from them."""

import json

import pytest

import unspool
from support import canonical


@pytest.fixture
def samples(upstream):
    return upstream / "swink" / "samples"


def cases(samples, *kinds):
    for path in sorted(samples.rglob("*.expected.json")):
        expected = json.loads(path.read_bytes())
        if kinds.count(expected["kind"]):
            ending = ".jsonl" if expected["kind"] == "session" else ".json"
            yield path.with_name(path.name.replace(".expected.json", ending)), expected


def assert_restores_as(messages, expected, registry):
    """The debugger shows every custom message; a restore has those that decode."""
    listed = [
        {"kind": "custom", "message": {"type": each.name, "data": each.native}}
        if each.role == "custom"
        else {"kind": "llm", "message": each.native}
        for each in messages
        if each.role != "custom"
        or (each.name in registry and each.dialect is None and isinstance(each.native, dict))
    ]
    assert canonical(listed) == canonical(expected["with_registry"])
    spoken = [each for each in listed if each["kind"] == "llm"]
    assert canonical(spoken) == canonical(expected["without_registry"])


def test_each_checkpoint_alone_and_in_its_folder(samples):
    found = list(cases(samples, "checkpoint"))
    assert len(found) == 12
    for path, expected in found:
        saved, alone = json.loads(path.read_bytes()), unspool.open(path).timeline()
        grouped = unspool.open(path.parent).timeline(alone.id)
        for frame in (alone.at("end"), grouped.at(f"checkpoint:{saved['id']}")):
            assert_restores_as(frame.messages, expected, expected["registry"])
            assert canonical(frame.state) == canonical(saved.get("state", {}))
            assert (frame.trust, frame.run.system_prompt) == ("exact", saved["system_prompt"])


def test_the_loop_checkpoint_and_its_queues(samples):
    expected = json.loads((samples / "paused-loop.expected.json").read_bytes())
    timeline = unspool.open(samples / "paused-loop.json").timeline()
    assert_restores_as(timeline.at("end").messages, expected, expected["registry"])
    for key, label in (("pending", "queued follow-up"), ("steering", "queued steering")):
        queued = [step.record for step in timeline.steps() if step.summary.startswith(label)]
        wanted = [each["message"] for each in expected[key]["with_registry"]]
        assert canonical(queued) == canonical(wanted)


def test_sessions(samples):
    found = list(cases(samples, "session"))
    assert len(found) == 2
    for path, expected in found:
        timeline = unspool.open(path).timeline()
        end = timeline.at("end")
        assert_restores_as(end.messages, expected, expected["registry"])
        assert canonical([end.state, timeline.metadata]) == canonical(
            [expected["state"], expected["meta"]]
        )
        records = [s.record for s in timeline.steps() if not s.summary.startswith("never commit")]
        entries = [
            {"entry_type": "message", "data": record} if "role" in record else record
            for record in records
            if "role" in record or "entry_type" in record
        ]
        assert canonical(entries) == canonical(expected["entries"])


def test_the_folder_lists_each_run_once_and_no_expected_file(samples):
    log = unspool.open(samples)
    assert len(log.timelines) == 8
    assert [
        (p.file.endswith("torn-append.jsonl"), p.line)
        for p in log.problems
        if p.severity == "error"
    ] == [(True, 25)]
    last = json.loads((samples / "per-turn" / "flaky-test-turn-5.json").read_bytes())
    checkpoint = log.timeline("flaky-test").at("end").checkpoint()
    assert canonical([checkpoint.usage, checkpoint.cost]) == canonical(
        [last["usage"], last["cost"]]
    )
    assert log.timeline("trip").at("end").run.total_usage["total_tokens"] == 1234 + 514
