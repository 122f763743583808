"""Files that ADK wrote give what its own session services read from them."""

import json

import pytest

import unspool
from formats.adk.adk_files import frames
from support import canonical


def summary(timeline, messages, tokens):
    def said(role):
        return [each.content for each in messages if each.role == role and each.content]

    return {
        "state": timeline.at("end").state,
        "user_texts": said("user"),
        "assistant_texts": said("assistant"),
        "tool_calls": [call.name for each in messages for call in each.tool_calls],
        "input_tokens": tokens("input_tokens"),
        "output_tokens": tokens("output_tokens"),
    }


def spent(frame, key):
    return (frame.run.total_usage or {}).get(key)


def expectations(folder, name):
    listed = json.loads((folder / name).read_text())
    assert listed
    for file, sessions in listed.items():
        log = unspool.open(folder / file)
        assert not log.problems
        assert name != "expected.json" or set(log.timelines) == set(sessions)
        yield from ((log.timeline(id), expected) for id, expected in sessions.items())


@pytest.mark.parametrize("folder", ["samples", "more"])
def test_every_stored_event_is_on_the_timeline(upstream, folder):
    for timeline, expected in expectations(upstream / "adk" / folder, "expected.json"):
        ever = {each.id: each for frame in frames(timeline) for each in frame.messages}
        end = timeline.at("end")
        found = summary(timeline, ever.values(), lambda key, end=end: spent(end, key))
        assert canonical(found) == canonical(expected), timeline.file
        assert (timeline.format, end.trust) == ("adk", "exact")


def test_the_conversation_is_what_survives_the_rewind(upstream):
    for timeline, expected in expectations(upstream / "adk/samples", "expected-after-rewind.json"):
        (rewind,) = timeline.history.index.rewinds

        def not_abandoned(key, at=timeline.at, rewind=rewind):
            return (
                spent(at("end"), key) - spent(at(rewind.step), key) + spent(at(rewind.target), key)
            )

        found = summary(timeline, timeline.at("end").messages, not_abandoned)
        assert canonical(found) == canonical(expected), timeline.file
