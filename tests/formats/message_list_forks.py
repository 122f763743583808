"""What the tests of formats that are lists of messages share."""

import json
from itertools import count

import unspool
from support import FIXTURES
from unspool.branching.edits import Edits
from unspool.branching.fork import ForkRequest, plan_fork

# Formats whose fixtures have a conversation to fork.
CONVERSATIONS = [
    *("unspool", "tirea", "swink", "ahp", "langgraph"),
    *("ag-ui", "claude-code", "codex", "chat"),
]


def forker(folder, to):
    """A function that saves a fork in `folder`, under a name that needs quoting."""
    numbers = count()

    def fork(timeline, at="end", request=None, **edits):
        out = folder / f"it's fork {next(numbers)}.{to}"
        asked = ForkRequest(at, edits=Edits(**edits), to=to, out=out, **(request or {}))
        plan = plan_fork(timeline, asked)
        plan.save()
        return plan

    return fork


def marked_edits(timeline, step):
    """Edits to every prompt, reply, result and call at a step, and the words that mark them.

    A call with no result keeps its arguments, since a runtime may drop it.
    """
    messages = timeline.at(step).messages
    answered = {each.tool_call_id for each in messages}
    texts = {
        at: f"edited-text-{at}."
        for at, each in enumerate(messages)
        if each.role in ("user", "assistant", "tool") and each.content
    }
    arguments = {
        (at, call.id): {"note": f"edited-call-{at}-{number}."}
        for at, each in enumerate(messages)
        for number, call in enumerate(each.tool_calls)
        if call.id in answered
    }
    added = [] if texts else ["edited-start."]
    marks = [*texts.values(), *(each["note"] for each in arguments.values()), *added]
    return {"message_texts": texts, "arguments": arguments, "new_messages": added}, marks


def missing(marks, sent):
    assert marks
    return [mark for mark in marks if mark not in json.dumps(sent)]


def longest_conversation(format):
    threads = unspool.open(FIXTURES / format).timelines.values()
    return max(threads, key=lambda each: len(each.at("end").messages))


def as_expected(timeline):
    """A thread's end in the form of the samples' expected results, which leave media out."""
    frame = timeline.at("end")
    usage = frame.run.total_usage or {}

    def texts(role):
        spoken = (each.content for each in frame.messages if each.role == role and each.content)
        return [text.removesuffix("\n[image]") for text in spoken]

    assert (frame.state, frame.trust) == ({}, "exact")
    return {
        "state": None,
        "user_texts": texts("user"),
        "assistant_texts": texts("assistant"),
        "tool_calls": [call.name for each in frame.messages for call in each.tool_calls],
        "input_tokens": usage.get("input_tokens"),
        "output_tokens": usage.get("output_tokens"),
    }
